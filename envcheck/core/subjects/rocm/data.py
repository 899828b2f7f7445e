"""ROCm's components, gfx targets and drivers.

Sources: ROCm/rocm-install-on-linux, docs/reference/user-kernel-space-compat-matrix.rst;
ROCm/ROCR-Runtime, libhsakmt; ROCm/rocBLAS and ROCm/hipBLASLt, tensile_host.cpp; ROCm/rccl;
ROCm/amdsmi; LLVM's AMDGPUUsage and GCNProcessors.td; the packages of Debian 12 and 13 and of
conda-forge; debian/patches of Debian 13's rocm-hipamd, rocr-runtime and rocblas.
Read on 2026-12-25.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from envcheck.core.components.spec import ComponentSpec
from envcheck.core.frameworks.registry import FRAMEWORKS


class RocmLibrary(NamedTuple):
    """One of ROCm's libraries, and where it states its own version, which is not ROCm's."""

    name: str
    title: str
    stem: str
    packages: str  # a pattern for the names of AMD's, Debian's and conda-forge's
    header: str
    macros: tuple[tuple[str, ...], ...]  # alternatives, each with a macro for every part
    embedded: bytes = b""  # a pattern for the version inside the file
    # From this version on, the version in the file name begins with its major and minor.
    in_name_since: tuple[int, ...] = ()
    aliases: tuple[str, ...] = ()


def _version_macros(prefix: str, parts: str = "MAJOR MINOR PATCH") -> tuple[str, ...]:
    return tuple(prefix + part for part in parts.split())


LIBRARIES = (
    RocmLibrary(
        name="hip",
        title="HIP",
        stem="libamdhip64",
        packages=r"hip-runtime-amd|libamdhip64",
        header="hip/hip_version.h",
        macros=(_version_macros("HIP_VERSION_"),),
        in_name_since=(3,),
    ),
    RocmLibrary(
        name="rccl",
        title="RCCL",
        stem="librccl",
        packages=r"(lib)?rccl",
        header="rccl/rccl.h",
        macros=(_version_macros("NCCL_"),),
        embedded=rb"[NR]CCL version (?:: )?(\d+\.\d+\.\d+)",
    ),
    RocmLibrary(
        name="rocblas",
        title="rocBLAS",
        stem="librocblas",
        packages=r"(lib)?rocblas",
        header="rocblas/internal/rocblas-version.h",
        macros=(_version_macros("ROCBLAS_VERSION_"),),
        # In Debian's builds, whose file name says nothing
        embedded=rb"/rocblas/(\d+\.\d+\.\d+)/library",
        in_name_since=(3,),
    ),
    RocmLibrary(
        name="hipblaslt",
        title="hipBLASLt",
        stem="libhipblaslt",
        packages=r"(lib)?hipblaslt",
        header="hipblaslt/hipblaslt-version.h",
        macros=(_version_macros("HIPBLASLT_VERSION_"),),
        in_name_since=(0, 6),
    ),
    RocmLibrary(
        name="miopen",
        title="MIOpen",
        stem="libMIOpen",
        packages=r"(lib)?miopen(-hip)?",
        header="miopen/version.h",
        macros=(_version_macros("MIOPEN_VERSION_"),),
    ),
    RocmLibrary(
        name="amd-smi",
        title="AMD SMI",
        stem="libamd_smi",
        packages=r"amd-smi-lib|(lib)?amd-?smi",
        header="amd_smi/amdsmi.h",
        macros=(
            _version_macros("AMDSMI_LIB_VERSION_", "YEAR MAJOR MINOR"),
            _version_macros("AMDSMI_LIB_VERSION_", "MAJOR MINOR RELEASE"),
        ),
        in_name_since=(23,),
        aliases=("amdsmi",),
    ),
)


def _component(name: str, title: str, aliases: tuple[str, ...] = ()) -> ComponentSpec:
    gap_topics = ("libraries", "rocm")
    return ComponentSpec(
        name=name, title=title, source="subject", aliases=aliases, names=gap_topics
    )


COMPONENTS: tuple[ComponentSpec, ...] = (
    _component("rocm", "ROCm"),
    *(_component(library.name, library.title, library.aliases) for library in LIBRARIES),
    _component("rocm-cmake", "rocm-cmake"),
)

# Where each library looks for its Tensile files. Columns: the variable that names the directory,
# and the directory's usual parent.
TENSILE = {
    "librocblas": ("ROCBLAS_TENSILE_LIBPATH", "rocblas"),
    "libhipblaslt": ("HIPBLASLT_TENSILE_LIBPATH", "hipblaslt"),
}

# A pattern for the files that hold a framework's own kernels
FRAMEWORK_KERNEL_LIBRARIES = "|".join(
    framework.rocm_kernels for framework in FRAMEWORKS if framework.rocm_kernels
)
MATH_LIBRARIES = r"lib((roc|hip)(blas|fft|rand|solver|sparse)|rccl|MIOpen)"
# These are built for few GPUs by design. Frameworks, rocBLAS and MIOpen link them, and call them
# only on those.
SELECTIVE_LIBRARIES = {"libhipblaslt": ("gfx90a", "gfx942", "gfx950"), "libhipsparselt": ()}

PROCESSOR_PATTERN = r"gfx\d{1,2}[0-9a-f]{2}"


def _processors(numbers: str) -> tuple[str, ...]:
    return tuple(f"gfx{number}" for number in numbers.split())


# The processors that run the code of each generic target
GENERIC_TARGETS = {
    "gfx9-generic": _processors("900 902 904 906 909 90c"),
    "gfx9-4-generic": _processors("940 941 942 950"),
    "gfx10-1-generic": _processors("1010 1011 1012 1013"),
    "gfx10-3-generic": _processors("1030 1031 1032 1033 1034 1035 1036"),
    "gfx11-generic": _processors("1100 1101 1102 1103 1150 1151 1152 1153 1154"),
    "gfx11-7-generic": _processors("1170 1171 1172"),
    "gfx12-generic": _processors("1200 1201"),
    "gfx12-5-generic": _processors("1250 1251"),
    "gfx13-generic": _processors("1310"),
}

# Debian patches HIP 5.7, its runtime and rocBLAS to run one processor's code on others. 5.2.3-8 and
# 6.4 do not. The two tables give the processors that then run each one's code.
PATCHED_HIP_PACKAGE = "libamdhip64-5"
PATCHED_HIP_SINCE = (5, 7)
TENSILE_SUBSTITUTES = {
    "gfx900": ("gfx902", "gfx909", "gfx90c"),
    "gfx1010": GENERIC_TARGETS["gfx10-1-generic"],
    "gfx1030": GENERIC_TARGETS["gfx10-3-generic"],
}
HIP_SUBSTITUTES = {
    **dict.fromkeys(_processors("900 902 909 90c"), _processors("900 902 906 909 90c")),
    "gfx1010": GENERIC_TARGETS["gfx10-1-generic"],
    **dict.fromkeys(GENERIC_TARGETS["gfx10-3-generic"], GENERIC_TARGETS["gfx10-3-generic"]),
}

XNACK_PER_PROCESS = ("gfx90a", *GENERIC_TARGETS["gfx9-4-generic"])  # HSA_XNACK=1 switches it on
WITH_SRAMECC = ("gfx906", "gfx908", *XNACK_PER_PROCESS)
OVERRIDE_VARIABLE = "HSA_OVERRIDE_GFX_VERSION"

# The releases that AMD's table of drivers covers. It leaves out the previews from 7.9 to 7.13.
ROCM_RELEASES = (
    *("5.1", "5.2", "5.3", "5.4", "5.5", "5.6", "5.7"),
    *("6.0", "6.1", "6.2", "6.3", "6.4"),
    *("7.0", "7.1", "7.2", "7.14"),
    "10.0",
)
# By package version of the amdgpu driver, the first and last release that AMD supports on it
RELEASES_BY_DRIVER = {
    "5.3": ("5.1", "5.5"),
    "5.4": ("5.2", "5.6"),
    "5.5": ("5.3", "5.7"),
    "5.6": ("5.4", "6.0"),
    "5.7": ("5.5", "6.1"),
    "6.0": ("5.6", "6.2"),
    "6.1": ("5.7", "6.4"),
    "6.2": ("6.0", "7.0"),
    "6.3": ("6.1", "7.0"),
    "6.4": ("6.1", "7.2"),
    "30.10": ("6.2", "10.0"),
    "30.20": ("6.3", "10.0"),
    "30.30": ("6.3", "10.0"),
    "31.40": ("7.0", "10.0"),
    "31.50": ("7.0", "10.0"),
}


def split_packed_version(number: int) -> tuple[int, int, int]:
    """Return the parts of a version that AMD writes as one number, such as (6, 3, 4) for 60304."""
    return number // 10000, number // 100 % 100, number % 100


def processor_name(major: int, minor: int, stepping: int) -> str:
    """Return the name of a processor, such as gfx90a for 9.0.10."""
    return f"gfx{major}{minor:x}{stepping:x}"


def parse_gfx_override(value: str) -> str | None:
    """Return the processor that a value of HSA_OVERRIDE_GFX_VERSION names.

    Return None where the runtime, which reads it with `sscanf("%u.%u.%u%c")`, refuses it.
    """
    unsigned = r"\s*\+?([0-9]{1,9})"
    match = re.fullmatch(rf"{unsigned}\.{unsigned}\.{unsigned}", value)
    if match is None:
        return None

    major, minor, stepping = map(int, match.groups())
    if major >= 64 or minor >= 256 or stepping >= 256:
        return None
    return processor_name(major, minor, stepping)
