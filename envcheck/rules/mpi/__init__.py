"""MPI, and the UCX and hwloc beneath it."""

from envcheck.rules.mpi import agreement, allreduce, gpu, hwloc, ucx  # noqa: F401 (each registers its rules)
from envcheck.rules.mpi.usage import summary

__all__ = ["summary"]
