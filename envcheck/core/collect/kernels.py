"""Kernels that were really run."""

from __future__ import annotations

from envcheck.core.collect.scene import Scene
from envcheck.core.facts.kernels import Kernels


def collect_kernels(scene: Scene) -> Kernels:
    return Kernels()
