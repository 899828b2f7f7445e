"""MPI implementations, UCX and hwloc: how each is told, and what makes it GPU-aware.

Sources: open-mpi/ompi at v4.1.6 and v5.0.10 (VERSION, opal/mca/base/mca_base_var.c, ompi/runtime/ompi_mpi_params.c);
openucx/ucx at v1.9.0 to v1.22.0 (src/ucp/core/ucp_context.c, src/ucs/sys/module.c, src/uct/ib/); the binaries of
Debian 12, conda-forge and PyPI for Open MPI, MPICH, Intel MPI 2021, MVAPICH 4.1 and hwloc. The rows for Cray MPICH
and MVAPICH2 come from site guides and job scripts. Read on 2026-12-25.
"""

from __future__ import annotations

import posixpath
import re
from typing import Iterable, NamedTuple

from envcheck.core.components.spec import Call, ComponentSpec
from envcheck.core.facts.mpi import Family
from envcheck.core.frameworks.registry import RANK_LAUNCHERS
from envcheck.core.kinds import Stack

_HIDING = ("libraries", "mpi")

COMPONENTS: tuple[ComponentSpec, ...] = (
    ComponentSpec("mpi", "MPI", "subject", names=_HIDING),
    ComponentSpec("openmpi", "Open MPI", "subject", ("ompi", "open-mpi"), _HIDING),
    ComponentSpec("mpich", "MPICH", "subject", names=_HIDING),
    ComponentSpec("intelmpi", "Intel MPI", "subject", ("impi", "intel-mpi"), _HIDING),
    ComponentSpec("mvapich", "MVAPICH", "subject", ("mvapich2",), _HIDING),
    ComponentSpec("cray-mpich", "Cray MPICH", "subject", names=_HIDING),
    ComponentSpec(
        "hwloc",
        "hwloc",
        names=("libhwloc",),
        embedded=rb"(?<![\w.%-])([12]\.\d+\.\d+)(?:rc\d+)?\0",
        release_in_name=False,
        headers=("hwloc/autogen/config.h",),
        macros=("HWLOC_VERSION_MAJOR", "HWLOC_VERSION_MINOR", "HWLOC_VERSION_RELEASE"),
        packages=r"(lib)?hwloc\d*",
    ),
    ComponentSpec(
        "ucx",
        "UCX",
        names=("libucp",),
        parts=("libuct", "libucs", "libucm"),
        call=Call("ucp_get_version_string", "text"),
        embedded=rb"(?<![\d.-])(1\.(?:[5-9]|\d\d)\.\d+)\0",  # 1.2 and 1.3 would be a zlib inside
        release_in_name=False,
        headers=("ucp/api/ucp_version.h",),
        macros=("UCP_API_MAJOR", "UCP_API_MINOR"),
        packages=r"ucx|libucx\d*(-cu\d+)?",
    ),
)

VERSION = r"(\d+(?:\.\d+)+(?:(?:rc|a|b)\d+)?)"


class Implementation(NamedTuple):
    """Every pattern's group 1 is the version."""

    name: str  # of its component
    family: Family
    marker: str  # text that its library, its answers and its launcher hold, and those of later rows do not
    banner: str  # in the answer of MPI_Get_library_version or `mpirun --version`
    macros: tuple[str, ...]  # of mpi.h; the first is its own, unless it shares it with a later row
    packages: str
    folder: str  # a prefix that is named after its release
    symbols: tuple[str, ...] = ()  # exported strings that hold the version
    bare: str = ""  # a string that is the version and nothing else, where no other looks like one


_MPICH_SYMBOLS = ("MPII_Version_string", "MPIR_Version_string")

# MPICH comes last, since its derivatives keep its strings and macros.
IMPLEMENTATIONS = (
    Implementation(
        "openmpi",
        "openmpi",
        r"Open(?: MPI|RTE)",
        rf"Open(?: MPI|RTE)(?: v|\) |: ){VERSION}",
        ("OMPI_MAJOR_VERSION",),
        r"(lib)?openmpi[\dt-]*(-bin)?",
        rf"/openmpi[-/]{VERSION}",
        ("ompi_version_string",),
    ),
    Implementation(
        "cray-mpich",
        "mpich",
        r"CRAY MPICH",
        rf"CRAY MPICH version {VERSION}",
        ("CRAY_MPICH_VERSION",),
        r"cray-mpich",
        rf"/(?:cray/(?:pe/)?(?:mpich|mpt)/|cray-mpich[-/]){VERSION}",
    ),
    Implementation(
        "intelmpi",
        "mpich",
        r"Intel\(R\) MPI Library",
        r"Intel\(R\) MPI Library (?:for Linux\* OS, Version )?(20\d\d(?:\.\d+| Update \d+)*)",
        ("I_MPI_VERSION",),
        r"impi-rt|intel-oneapi-mpi[\d-]*",
        rf"/(?:oneapi/mpi|impi)/{VERSION}",
        bare=r"(20[12]\d\.\d+(?:\.\d+)?)",
    ),
    Implementation(
        "mvapich",
        "mpich",
        r"MVAPICH[\w-]* [Vv]ersion",
        rf"MVAPICH[\w-]* [Vv]ersion\s*:?\s*{VERSION}",
        ("MVAPICH2_VERSION", "MVAPICH_VERSION", "MPICH_VERSION"),
        r"mvapich2?(-\w+)?",
        rf"/mvapich2?[-/]{VERSION}",
        _MPICH_SYMBOLS,
    ),
    Implementation(
        "mpich",
        "mpich",
        r"MPICH Version|HYDRA build details",
        rf"(?:MPICH Version|HYDRA build details:\s*Version):\s*{VERSION}",
        ("MPICH_VERSION",),
        r"(lib)?mpich\d*",
        rf"/mpich[-/]{VERSION}",
        _MPICH_SYMBOLS,
        r"([3-9]\.\d\.\d+)",
    ),
)
BY_IMPLEMENTATION = {row.name: row for row in IMPLEMENTATIONS}

# File names up to ".so". Cray's name the compiler and its version.
CRAY_COMPILER = r"_(amd|aocc|cray|crayclang|gnu|intel|nvhpc|nvidia|pgi)(_\d+)?"
CRAY_LIBRARY = rf"libmpi(ch)?{CRAY_COMPILER}"
LIBRARY = rf"libmpi(ch|_abi)?|{CRAY_LIBRARY}"
# The first two numbers after ".so", where they tell the release. 12.0 is Open MPI 1.10, MPICH 3.1 or Intel MPI.
FILE_RELEASES = {
    ("20", "0"): ("openmpi", "2.0"),
    ("20", "10"): ("openmpi", "2.1"),
    ("40", "0"): ("openmpi", "3.0"),
    ("40", "10"): ("openmpi", "3.1"),
    ("40", "20"): ("openmpi", "4.0"),
    ("40", "30"): ("openmpi", "4.1"),
    ("40", "40"): ("openmpi", "5.0"),
    ("12", "1"): ("mpich", "3"),
    ("12", "2"): ("mpich", "4"),
    ("12", "3"): ("mpich", "4.1"),
    ("12", "4"): ("mpich", "4.2"),
    ("12", "5"): ("mpich", "4.3"),
    ("12", "6"): ("mpich", "5.0"),
}
LAUNCHER = r"(?:mpirun|mpiexec|orterun|prterun)(?:[._]\w+)?"

STACKS: dict[Stack, str] = {"cuda": "CUDA", "rocm": "ROCm"}
# What a library of MPICH's family links, or names as a string, only if it was built for the stack
RUNTIMES = {"cuda": ("libcuda", "libcudart"), "rocm": ("libamdhip64",)}
RUNTIME_CALLS = {"cuda": rb"cu(?:da)?PointerGetAttribute", "rocm": rb"hipPointerGetAttribute"}


class Switch(NamedTuple):
    """Integer variables that turn GPU support on. The first that is set counts."""

    names: tuple[str, ...]
    default: bool | None


_CVARS = ("MPIR_CVAR_ENABLE_GPU", "MPIR_PARAM_ENABLE_GPU", "MPICH_ENABLE_GPU")
SWITCHES = {
    "mpich": Switch(_CVARS, True),
    "intelmpi": Switch(("I_MPI_OFFLOAD",), False),
    "mvapich": Switch(("MVP_ENABLE_GPU", *_CVARS), None),
    "cray-mpich": Switch(("MPICH_GPU_SUPPORT_ENABLED",), False),
}
MVAPICH2_SWITCHES = {
    "cuda": Switch(("MV2_USE_CUDA",), False),
    "rocm": Switch(("MV2_USE_ROCM",), False),
}

# A UCX module serves a feature only through one of these transports.
UCX_TRANSPORTS = {
    "cuda": ("cuda_copy",),
    "rocm": ("rocm_copy",),
    "ib": ("rc_verbs", "ud_verbs", "rc_mlx5", "ud_mlx5", "dc_mlx5"),
}
UCX_ALIASES = {
    "cuda": ("cuda_copy", "cuda_ipc", "gdr_copy"),
    "rocm": ("rocm_copy", "rocm_ipc", "rocm_gdr"),
    "ib": UCX_TRANSPORTS["ib"],
    "rc": ("rc_verbs", "rc_mlx5"),
    "rc_v": ("rc_verbs",),
    "rc_x": ("rc_mlx5",),
    "ud": ("ud_verbs", "ud_mlx5"),
    "ud_v": ("ud_verbs",),
    "ud_x": ("ud_mlx5",),
    "dc": ("dc_mlx5",),
    "dc_x": ("dc_mlx5",),
}
# What libuct itself links, in a release that has no modules
UCX_BUILT_IN = {"cuda": RUNTIMES["cuda"], "rocm": ("libhsa-runtime64",), "ib": ("libibverbs",)}
UCX_MLX5_SINCE = (1, 18)  # the mlx5 transports are a module of their own, libuct_ib_mlx5
UCX_LISTS_SINCE = (1, 11)  # "^" in a list, and ucx.conf


class Backend(NamedTuple):
    """A part of hwloc that finds GPUs."""

    stack: Stack
    links: tuple[str, ...]
    text: bytes = b""  # for where its runtime is linked statically


HWLOC_BACKENDS = {
    "cuda": Backend("cuda", RUNTIMES["cuda"], rb"CUDAGlobalMemorySize"),
    "nvml": Backend("cuda", ("libnvidia-ml",)),
    "rsmi": Backend("rocm", ("librocm_smi64", "libamd_smi")),
}


def launchers_among(commands: Iterable[str]) -> list[str]:
    """The MPI launchers that these commands are, or that a framework's own launcher starts."""
    of_frameworks = [launcher.name for launcher in RANK_LAUNCHERS.values()]
    names = ("mpirun" if name in of_frameworks else name for name in commands)
    return [name for name in names if re.fullmatch(LAUNCHER, posixpath.basename(name))]
