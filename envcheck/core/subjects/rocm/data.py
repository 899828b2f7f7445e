"""ROCm's components, gfx targets and drivers.

Sources: ROCm/rocm-install-on-linux, docs/reference/user-kernel-space-compat-matrix.rst; ROCm/ROCR-Runtime,
libhsakmt; ROCm/rocBLAS and ROCm/hipBLASLt, tensile_host.cpp; ROCm/rccl; ROCm/amdsmi; LLVM's AMDGPUUsage and
GCNProcessors.td; the packages of Debian 12 and 13 and of conda-forge; debian/patches of Debian 13's rocm-hipamd,
rocr-runtime and rocblas. Read on 2026-12-25.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from envcheck.core.components.spec import ComponentSpec
from envcheck.core.frameworks.registry import FRAMEWORKS


class RocmLibrary(NamedTuple):
    """Where one of ROCm's libraries says its own version, which is not ROCm's."""

    name: str
    title: str
    stem: str
    packages: str  # AMD's, Debian's and conda-forge's
    header: str
    macros: tuple[str, ...]  # alternatives, each with a name for every part
    embedded: bytes = b""
    named_from: tuple[
        int, ...
    ] = ()  # from this version on, the file name begins with its major and minor


def _parts(prefix: str, parts: str = "MAJOR MINOR PATCH") -> str:
    return " ".join(prefix + part for part in parts.split())


LIBRARIES = (
    RocmLibrary(
        "hip",
        "HIP",
        "libamdhip64",
        r"hip-runtime-amd|libamdhip64",
        "hip/hip_version.h",
        (_parts("HIP_VERSION_"),),
        named_from=(3,),
    ),
    RocmLibrary(
        "rccl",
        "RCCL",
        "librccl",
        r"(lib)?rccl",
        "rccl/rccl.h",
        (_parts("NCCL_"),),
        embedded=rb"[NR]CCL version (?:: )?(\d+\.\d+\.\d+)",
    ),
    RocmLibrary(
        "rocblas",
        "rocBLAS",
        "librocblas",
        r"(lib)?rocblas",
        "rocblas/internal/rocblas-version.h",
        (_parts("ROCBLAS_VERSION_"),),
        embedded=rb"/rocblas/(\d+\.\d+\.\d+)/library",  # in Debian's builds, whose file name says nothing
        named_from=(3,),
    ),
    RocmLibrary(
        "hipblaslt",
        "hipBLASLt",
        "libhipblaslt",
        r"(lib)?hipblaslt",
        "hipblaslt/hipblaslt-version.h",
        (_parts("HIPBLASLT_VERSION_"),),
        named_from=(0, 6),
    ),
    RocmLibrary(
        "miopen",
        "MIOpen",
        "libMIOpen",
        r"(lib)?miopen(-hip)?",
        "miopen/version.h",
        (_parts("MIOPEN_VERSION_"),),
    ),
    RocmLibrary(
        "amd-smi",
        "AMD SMI",
        "libamd_smi",
        r"amd-smi-lib|(lib)?amd-?smi",
        "amd_smi/amdsmi.h",
        (
            _parts("AMDSMI_LIB_VERSION_", "YEAR MAJOR MINOR"),
            _parts("AMDSMI_LIB_VERSION_", "MAJOR MINOR RELEASE"),
        ),
        named_from=(23,),
    ),
)
_GAPS = ("libraries", "rocm")
COMPONENTS: tuple[ComponentSpec, ...] = (
    ComponentSpec("rocm", "ROCm", "subject", names=_GAPS),
    *(
        ComponentSpec(
            row.name, row.title, "subject", ("amdsmi",) if row.name == "amd-smi" else (), _GAPS
        )
        for row in LIBRARIES
    ),
    ComponentSpec("rocm-cmake", "rocm-cmake", "subject", names=_GAPS),
)

# By the library that reads them: the variable that names the folder, and the folder's usual parent.
TENSILE = {
    "librocblas": ("ROCBLAS_TENSILE_LIBPATH", "rocblas"),
    "libhipblaslt": ("HIPBLASLT_TENSILE_LIBPATH", "hipblaslt"),
}
# The files that hold a framework's own kernels
MAIN_LIBRARIES = "|".join(
    framework.rocm_kernels for framework in FRAMEWORKS if framework.rocm_kernels
)
MATH_LIBRARIES = r"lib((roc|hip)(blas|fft|rand|solver|sparse)|rccl|MIOpen)"
# These are built for few GPUs by design. Frameworks, rocBLAS and MIOpen link them, and call them only on those.
SELECTIVE_LIBRARIES = {"libhipblaslt": ("gfx90a", "gfx942", "gfx950"), "libhipsparselt": ()}

PROCESSOR = r"gfx\d{1,2}[0-9a-f]{2}"
GENERIC = {
    name: tuple(f"gfx{number}" for number in members.split())
    for name, members in (
        ("gfx9-generic", "900 902 904 906 909 90c"),
        ("gfx9-4-generic", "940 941 942 950"),
        ("gfx10-1-generic", "1010 1011 1012 1013"),
        ("gfx10-3-generic", "1030 1031 1032 1033 1034 1035 1036"),
        ("gfx11-generic", "1100 1101 1102 1103 1150 1151 1152 1153 1154"),
        ("gfx11-7-generic", "1170 1171 1172"),
        ("gfx12-generic", "1200 1201"),
        ("gfx12-5-generic", "1250 1251"),
        ("gfx13-generic", "1310"),
    )
}
# Debian patches HIP 5.7, its runtime and rocBLAS to run one processor's code on others. 5.2.3-8 and 6.4 do not.
PATCHED_HIP = ("libamdhip64-5", (5, 7))
TENSILE_SUBSTITUTES = {
    "gfx900": ("gfx902", "gfx909", "gfx90c"),
    "gfx1010": GENERIC["gfx10-1-generic"],
    "gfx1030": GENERIC["gfx10-3-generic"],
}
HIP_SUBSTITUTES = {
    **dict.fromkeys(
        ("gfx900", "gfx902", "gfx909", "gfx90c"), ("gfx900", "gfx902", "gfx906", "gfx909", "gfx90c")
    ),
    "gfx1010": GENERIC["gfx10-1-generic"],
    **dict.fromkeys(GENERIC["gfx10-3-generic"], GENERIC["gfx10-3-generic"]),
}
XNACK_PER_PROCESS = ("gfx90a", *GENERIC["gfx9-4-generic"])  # HSA_XNACK=1 switches it on
WITH_SRAMECC = ("gfx906", "gfx908", *XNACK_PER_PROCESS)
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"

# The releases that AMD's table of drivers covers. It leaves out the previews from 7.9 to 7.13.
ROCM_RELEASES = (
    *(f"5.{n}" for n in range(1, 8)),
    *(f"6.{n}" for n in range(5)),
    "7.0",
    "7.1",
    "7.2",
    "7.14",
    "10.0",
)
# The package version of the amdgpu driver, and the first and last release that AMD supports on it
DRIVERS = {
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


def processor(major: int, minor: int, stepping: int) -> str:
    """9.0.10 is gfx90a."""
    return f"gfx{major}{minor:x}{stepping:x}"


def overridden_processor(value: str) -> str | None:
    """What HSA_OVERRIDE_GFX_VERSION names; None where the runtime's `sscanf("%u.%u.%u%c")` refuses it."""
    found = re.fullmatch(r"\.".join([r"\s*\+?([0-9]{1,9})"] * 3), value)
    major, minor, stepping = map(int, found.groups()) if found else (0, 0, 0)
    return (
        processor(major, minor, stepping)
        if found and major < 64 and max(minor, stepping) < 256
        else None
    )
