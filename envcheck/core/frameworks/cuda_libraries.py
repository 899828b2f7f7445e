"""The file names of CUDA's libraries, for frameworks that open them by name.

Sources: NVIDIA's wheels for CUDA 11 to 13. Read on 2026-12-25.
"""

from __future__ import annotations

import posixpath
import re
from typing import TYPE_CHECKING, Iterable, Mapping

from envcheck.core.version import version_numbers

if TYPE_CHECKING:
    from envcheck.core.filesystem import FileSystem


# The soname numbers of each CUDA major. 11.0's cuSOLVER is 10, and no supported framework is built
# for it.
CUDA_SONAMES = {
    11: {
        "cudart": "11.0",
        "cublas": "11",
        "cufft": "10",
        "cusolver": "11",
        "cusparse": "11",
        "nvrtc": "11.2",
    },
    12: {
        "cudart": "12",
        "cublas": "12",
        "cufft": "11",
        "cusolver": "11",
        "cusparse": "12",
        "nvrtc": "12",
        "cupti": "12",
    },
    13: {
        "cudart": "13",
        "cublas": "13",
        "cufft": "12",
        "cusolver": "12",
        "cusparse": "12",
        "nvrtc": "13",
        "cupti": "13",
    },
}


def cuda_sonames(
    libraries: Iterable[str], cuda: str, stated: Mapping[str, str] | None = None
) -> tuple[str, ...]:
    """Return the sonames of libraries such as "cublas" in a CUDA release.

    Those that are not known are left out. `stated` has the numbers that the framework itself gives.
    """
    release = version_numbers(cuda)
    known = CUDA_SONAMES.get(release[0], {}) if release else {}

    sonames = []
    for library in libraries:
        number = (stated or {}).get(library) or known.get(library)
        if number:
            sonames.append(f"lib{library}.so.{number}")

    return tuple(sonames)


def read_cudnn_floor(tree: FileSystem, directory: str, distribution: str) -> dict[str, str]:
    """Return the oldest cuDNN that a wheel's CUDA extra would install, as `Build.libraries`."""
    paths = tree.glob(posixpath.dirname(directory), f"{distribution}-*.dist-info/METADATA")
    metadata = tree.text(paths[0]) if paths else None

    floor = re.search(
        r"(?m)^Requires-Dist: nvidia-cudnn-cu\d+[^;\n]*?[>=]=(\d+\.\d+)", metadata or ""
    )
    return {"cudnn": floor.group(1)} if floor else {}
