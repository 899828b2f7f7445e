"""Kernels that were really run: envcheck's own on every GPU, then each framework's."""

from __future__ import annotations

from envcheck.core.collect.kernels.drivers import try_drivers
from envcheck.core.collect.kernels.frameworks import try_frameworks
from envcheck.core.collect.scene import Scene
from envcheck.core.facts.kernels import Kernels


def collect_kernels(scene: Scene) -> Kernels:
    if scene.survey.plan.tier != "gpu":
        return Kernels()
    drivers = tuple(try_drivers(scene))
    return Kernels(drivers, tuple(try_frameworks(scene, drivers)))
