"""Doubles of NCCL and MPI.

DOUBLE_FAULT steers them as it does libcuda's, with the rank in place of the GPU.
"""

from tests.support import mpi
from tests.support.doubles import HERE, build, headers

NCCL = "nvidia-nccl-cu12==2.21.5"
# As real launchers do, it gives each rank a session of its own.
LAUNCHER = """#!/bin/sh
[ "$1" = --version ] && echo "HYDRA build details:" && exit
shift 2
PMI_RANK=0 PMI_SIZE=2 setsid "$@" & first=$!
PMI_RANK=1 PMI_SIZE=2 setsid "$@" &
wait $first && wait $!
"""


def libnccl(folder, soname="libnccl.so.2", source="libnccl.c"):
    """RCCL has the same interface, as librccl.so.1."""
    return build(
        folder, soname, source, "-O3", "-isystem", HERE / "without_cuda", "-isystem", headers(NCCL)
    )


def mpich(files, prefix, *, cuda=False):
    """An MPICH whose launcher starts two ranks."""
    mpi.mpich(files, prefix, "4.2.3")
    include = headers("mpich==5.0.2")
    files.library(
        f"{prefix}/lib/libmpi.so.12.4.3",
        source=(HERE / "libmpi.c").read_text(),
        flags=["-isystem", include, "-I", HERE],
        needs={"libcuda.so.1": ["cuInit"]} if cuda else {},
    )
    files.write(f"{prefix}/bin/mpiexec.hydra", LAUNCHER)
