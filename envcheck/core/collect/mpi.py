"""MPI and UCX."""

from __future__ import annotations

from envcheck.core.collect.scene import Scene
from envcheck.core.facts.mpi import Mpi


def collect_mpi(scene: Scene) -> Mpi:
    return Mpi()
