"""ROCm."""

from __future__ import annotations

from envcheck.core.collect.scene import Scene
from envcheck.core.facts.rocm import Rocm


def collect_rocm(scene: Scene) -> Rocm:
    return Rocm()
