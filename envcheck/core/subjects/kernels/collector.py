"""Runs kernels at tier gpu: envcheck's own on every GPU, and then each framework's."""

from __future__ import annotations

from envcheck.core.facts.kernels import Kernels
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.kernels.drivers import try_drivers
from envcheck.core.subjects.kernels.frameworks import try_frameworks


def collect_kernels(collector: CollectorContext) -> Kernels:
    if collector.context.plan.tier != "gpu":
        return Kernels()

    drivers = tuple(try_drivers(collector))
    frameworks = tuple(try_frameworks(collector, drivers))
    return Kernels(drivers, frameworks)
