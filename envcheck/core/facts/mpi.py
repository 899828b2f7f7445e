"""MPI and UCX."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Mpi:
    """MPI and UCX."""
