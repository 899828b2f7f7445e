"""Which CUDA a library belongs to, as far as its name tells."""

import re

from envcheck.core.formats.sonames import library_name
from envcheck.core.frameworks.cuda_libraries import CUDA_SONAMES
from envcheck.core.version import version_numbers

# From CUDA 11 on, the sonames of these start with CUDA's major.
_NAMED_FOR_CUDA = re.compile(
    r"lib(cudart|cublas(Lt)?|nvrtc(-builtins)?|nvJitLink|cupti|nvjpeg|npp[cis][a-z]*)"
)
_FIRST_MAJOR = 11


def cuda_of_library(path: str) -> str:
    """Return the oldest CUDA that has a library of this name, such as "13", or "" if not known."""
    name = library_name(path)
    numbers = version_numbers(name.suffix) if name else ()
    if name is None or not numbers:
        return ""

    major = numbers[0]
    if major < _FIRST_MAJOR:
        # The runtime's soname had the minor then. The numbers of the others span several majors.
        return ".".join(map(str, numbers[:2])) if name.stem == "libcudart" else ""
    if _NAMED_FOR_CUDA.fullmatch(name.stem):
        return str(major)

    for cuda, numbers_by_library in sorted(CUDA_SONAMES.items()):
        if numbers_by_library.get(name.stem.removeprefix("lib")) == str(major):
            return str(cuda)
    return ""
