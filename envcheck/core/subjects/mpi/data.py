"""How to recognise each MPI implementation, UCX and hwloc, and what makes each GPU-aware.

Sources, read on 2026-12-25:

- open-mpi/ompi at v4.1.6 and v5.0.10 (VERSION, opal/mca/base/mca_base_var.c,
  ompi/runtime/ompi_mpi_params.c)
- openucx/ucx at v1.9.0 to v1.22.0 (src/ucp/core/ucp_context.c, src/ucs/sys/module.c, src/uct/ib/)
- the binaries of Debian 12, conda-forge and PyPI for Open MPI, MPICH, Intel MPI 2021, MVAPICH 4.1
  and hwloc
- site guides and job scripts, for the rows of Cray MPICH and MVAPICH2
"""

from __future__ import annotations

import posixpath
import re
from typing import Iterable, NamedTuple

from envcheck.core.components.spec import ComponentSpec, VersionCall
from envcheck.core.facts.mpi import Family
from envcheck.core.frameworks.registry import RANK_LAUNCHERS
from envcheck.core.kinds import Stack


def _mpi_component(name: str, title: str, aliases: tuple[str, ...] = ()) -> ComponentSpec:
    gap_topics = ("libraries", "mpi")  # a gap in one of these could hide an MPI
    return ComponentSpec(
        name=name, title=title, source="subject", aliases=aliases, names=gap_topics
    )


COMPONENTS: tuple[ComponentSpec, ...] = (
    _mpi_component(name="mpi", title="MPI"),
    _mpi_component(name="openmpi", title="Open MPI", aliases=("ompi", "open-mpi")),
    _mpi_component(name="mpich", title="MPICH"),
    _mpi_component(name="intelmpi", title="Intel MPI", aliases=("impi", "intel-mpi")),
    _mpi_component(name="mvapich", title="MVAPICH", aliases=("mvapich2",)),
    _mpi_component(name="cray-mpich", title="Cray MPICH"),
    ComponentSpec(
        name="hwloc",
        title="hwloc",
        names=("libhwloc",),
        embedded=rb"(?<![\w.%-])([12]\.\d+\.\d+)(?:rc\d+)?\0",
        release_in_name=False,
        headers=("hwloc/autogen/config.h",),
        macros=("HWLOC_VERSION_MAJOR", "HWLOC_VERSION_MINOR", "HWLOC_VERSION_RELEASE"),
        packages=r"(lib)?hwloc\d*",
    ),
    ComponentSpec(
        name="ucx",
        title="UCX",
        names=("libucp",),
        parts=("libuct", "libucs", "libucm"),
        call=VersionCall(function="ucp_get_version_string", style="text"),
        embedded=rb"(?<![\d.-])(1\.(?:[5-9]|\d\d)\.\d+)\0",  # 1.2 and 1.3 would be a zlib inside
        release_in_name=False,
        headers=("ucp/api/ucp_version.h",),
        macros=("UCP_API_MAJOR", "UCP_API_MINOR"),
        packages=r"ucx|libucx\d*(-cu\d+)?",
    ),
)

VERSION = r"(\d+(?:\.\d+)+(?:(?:rc|a|b)\d+)?)"  # such as 4.1.6 or 5.0.0rc3


class Implementation(NamedTuple):
    """How to recognise an MPI and read its version. A pattern's group 1 is the version."""

    name: str  # of its component
    family: Family
    # A pattern for text that its library, its output and its launcher hold, and that those of the
    # later rows do not
    marker: str
    banner: str  # a pattern for the output of MPI_Get_library_version or `mpirun --version`
    macros: tuple[str, ...]  # of mpi.h; the first is its own, unless it shares it with a later row
    packages: str  # a pattern for the names of its packages
    directory: str  # a pattern for a prefix that is named after its release
    version_symbols: tuple[str, ...] = ()  # exported strings that hold the version
    # A pattern for a string that is the version and nothing else, where no other looks like one
    bare_version: str = ""


_MPICH_VERSION_SYMBOLS = ("MPII_Version_string", "MPIR_Version_string")

# MPICH comes last, since its derivatives keep its strings and macros.
IMPLEMENTATIONS = (
    Implementation(
        name="openmpi",
        family="openmpi",
        marker=r"Open(?: MPI|RTE)",
        banner=rf"Open(?: MPI|RTE)(?: v|\) |: ){VERSION}",
        macros=("OMPI_MAJOR_VERSION",),
        packages=r"(lib)?openmpi[\dt-]*(-bin)?",
        directory=rf"/openmpi[-/]{VERSION}",
        version_symbols=("ompi_version_string",),
    ),
    Implementation(
        name="cray-mpich",
        family="mpich",
        marker=r"CRAY MPICH",
        banner=rf"CRAY MPICH version {VERSION}",
        macros=("CRAY_MPICH_VERSION",),
        packages=r"cray-mpich",
        directory=rf"/(?:cray/(?:pe/)?(?:mpich|mpt)/|cray-mpich[-/]){VERSION}",
    ),
    Implementation(
        name="intelmpi",
        family="mpich",
        marker=r"Intel\(R\) MPI Library",
        banner=(
            r"Intel\(R\) MPI Library (?:for Linux\* OS, Version )?(20\d\d(?:\.\d+| Update \d+)*)"
        ),
        macros=("I_MPI_VERSION",),
        packages=r"impi-rt|intel-oneapi-mpi[\d-]*",
        directory=rf"/(?:oneapi/mpi|impi)/{VERSION}",
        bare_version=r"(20[12]\d\.\d+(?:\.\d+)?)",
    ),
    Implementation(
        name="mvapich",
        family="mpich",
        marker=r"MVAPICH[\w-]* [Vv]ersion",
        banner=rf"MVAPICH[\w-]* [Vv]ersion\s*:?\s*{VERSION}",
        macros=("MVAPICH2_VERSION", "MVAPICH_VERSION", "MPICH_VERSION"),
        packages=r"mvapich2?(-\w+)?",
        directory=rf"/mvapich2?[-/]{VERSION}",
        version_symbols=_MPICH_VERSION_SYMBOLS,
    ),
    Implementation(
        name="mpich",
        family="mpich",
        marker=r"MPICH Version|HYDRA build details",
        banner=rf"(?:MPICH Version|HYDRA build details:\s*Version):\s*{VERSION}",
        macros=("MPICH_VERSION",),
        packages=r"(lib)?mpich\d*",
        directory=rf"/mpich[-/]{VERSION}",
        version_symbols=_MPICH_VERSION_SYMBOLS,
        bare_version=r"([3-9]\.\d\.\d+)",
    ),
)
IMPLEMENTATIONS_BY_NAME = {
    implementation.name: implementation for implementation in IMPLEMENTATIONS
}

# Patterns for file names, up to ".so". Cray's names hold the compiler and its version.
CRAY_COMPILER = r"_(amd|aocc|cray|crayclang|gnu|intel|nvhpc|nvidia|pgi)(_\d+)?"
CRAY_LIBRARY_NAME = rf"libmpi(ch)?{CRAY_COMPILER}"
LIBRARY_NAME = rf"libmpi(ch|_abi)?|{CRAY_LIBRARY_NAME}"
LAUNCHER_NAME = r"(?:mpirun|mpiexec|orterun|prterun)(?:[._]\w+)?"

# The implementation and its release, by the first two numbers after ".so". 12.0 is left out,
# because it may be Open MPI 1.10, MPICH 3.1 or Intel MPI.
RELEASES_BY_FILE_SUFFIX = {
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

STACK_TITLES: dict[Stack, str] = {"cuda": "CUDA", "rocm": "ROCm"}  # the title of each

# A library of MPICH's family links one of these, or names one of these calls in a string, only if
# it was built for the stack.
RUNTIME_LIBRARIES = {"cuda": ("libcuda", "libcudart"), "rocm": ("libamdhip64",)}
RUNTIME_CALLS = {"cuda": rb"cu(?:da)?PointerGetAttribute", "rocm": rb"hipPointerGetAttribute"}


class GpuSwitch(NamedTuple):
    """The integer variables that turn GPU support on. The first that is set counts."""

    names: tuple[str, ...]
    default: bool | None  # None if it is not known


_MPICH_SWITCH_NAMES = ("MPIR_CVAR_ENABLE_GPU", "MPIR_PARAM_ENABLE_GPU", "MPICH_ENABLE_GPU")
GPU_SWITCHES = {
    "mpich": GpuSwitch(names=_MPICH_SWITCH_NAMES, default=True),
    "intelmpi": GpuSwitch(names=("I_MPI_OFFLOAD",), default=False),
    "mvapich": GpuSwitch(names=("MVP_ENABLE_GPU", *_MPICH_SWITCH_NAMES), default=None),
    "cray-mpich": GpuSwitch(names=("MPICH_GPU_SUPPORT_ENABLED",), default=False),
}
MVAPICH2_GPU_SWITCHES = {
    "cuda": GpuSwitch(names=("MV2_USE_CUDA",), default=False),
    "rocm": GpuSwitch(names=("MV2_USE_ROCM",), default=False),
}

# A UCX module serves a feature only through one of these transports.
UCX_TRANSPORTS = {
    "cuda": ("cuda_copy",),
    "rocm": ("rocm_copy",),
    "ib": ("rc_verbs", "ud_verbs", "rc_mlx5", "ud_mlx5", "dc_mlx5"),
}

# The transports that a word in UCX_TLS stands for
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

# What libuct itself links for each feature, in a release that has no modules
UCX_BUILT_IN = {
    "cuda": RUNTIME_LIBRARIES["cuda"],
    "rocm": ("libhsa-runtime64",),
    "ib": ("libibverbs",),
}
UCX_MLX5_SINCE = (1, 18)  # the mlx5 transports are a module of their own, libuct_ib_mlx5
UCX_LISTS_SINCE = (1, 11)  # it knows "^" in a list, and reads ucx.conf


class HwlocBackend(NamedTuple):
    """A part of hwloc that finds GPUs."""

    stack: Stack
    links: tuple[str, ...]  # libhwloc links one of these if the backend is built in
    marker: bytes = b""  # or else holds this, if the runtime is linked statically


HWLOC_BACKENDS = {
    "cuda": HwlocBackend(
        stack="cuda", links=RUNTIME_LIBRARIES["cuda"], marker=rb"CUDAGlobalMemorySize"
    ),
    "nvml": HwlocBackend(stack="cuda", links=("libnvidia-ml",)),
    "rsmi": HwlocBackend(stack="rocm", links=("librocm_smi64", "libamd_smi")),
}


def list_mpi_launchers(commands: Iterable[str]) -> list[str]:
    """Return the MPI launchers among some commands. A framework's launcher counts as mpirun."""
    framework_launchers = [launcher.name for launcher in RANK_LAUNCHERS.values()]

    launchers = []
    for command in commands:
        if command in framework_launchers:
            launchers.append("mpirun")
        elif is_launcher(command):
            launchers.append(command)
    return launchers


def is_launcher(command: str) -> bool:
    return re.fullmatch(LAUNCHER_NAME, posixpath.basename(command)) is not None
