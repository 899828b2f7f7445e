"""MPI and UCX."""

from __future__ import annotations

from envcheck.core.knowledge.spec import Call, Spec

_HIDING = ("libraries", "mpi")

COMPONENTS: tuple[Spec, ...] = (
    Spec("mpi", "MPI", "subject", names=_HIDING),
    Spec("openmpi", "Open MPI", "subject", ("ompi", "open-mpi"), _HIDING),
    Spec("mpich", "MPICH", "subject", names=_HIDING),
    Spec("intelmpi", "Intel MPI", "subject", ("impi", "intel-mpi"), _HIDING),
    Spec("mvapich", "MVAPICH", "subject", ("mvapich2",), _HIDING),
    Spec("cray-mpich", "Cray MPICH", "subject", names=_HIDING),
    Spec(
        "hwloc",
        "hwloc",
        names=("libhwloc",),
        embedded=rb"(?<![\w.%-])([12]\.\d+\.\d+)(?:rc\d+)?\0",
        release_in_name=False,
        headers=("hwloc/autogen/config.h",),
        macros=("HWLOC_VERSION_MAJOR", "HWLOC_VERSION_MINOR", "HWLOC_VERSION_RELEASE"),
        packages=r"(lib)?hwloc\d*",
    ),
    Spec(
        "ucx",
        "UCX",
        names=("libucp",),
        parts=("libuct", "libucs", "libucm"),
        call=Call("ucp_get_version_string", "text"),
        release_in_name=False,
        headers=("ucp/api/ucp_version.h",),
        macros=("UCP_API_MAJOR", "UCP_API_MINOR"),
        packages=r"ucx|libucx\d*(-cu\d+)?",
    ),
)
