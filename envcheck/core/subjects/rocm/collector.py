"""ROCm: its installations, its Tensile files, the amdsmi binding, and the GPUs of a node."""

from __future__ import annotations

import re

from envcheck.core.facts.loading import EntryPoint
from envcheck.core.facts.rocm import Rocm
from envcheck.core.formats.sonames import stem
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.rocm.amdsmi import read_binding
from envcheck.core.subjects.rocm.data import (
    MATH_LIBRARIES,
    PATCHED_HIP_PACKAGE,
    PATCHED_HIP_SINCE,
    TENSILE,
)
from envcheck.core.subjects.rocm.installations import find_installations
from envcheck.core.subjects.rocm.node import read_nodes
from envcheck.core.subjects.rocm.tensile import read_tensile
from envcheck.core.version import version_numbers


def collect_rocm(collector: CollectorContext) -> Rocm:
    binding = read_binding(collector)
    collector.installations.update(find_installations(collector, binding))

    nodes = read_nodes(collector.context) if collector.context.launch.on_hardware else {}
    _add_unused_math_libraries(collector)

    return Rocm(
        tensile=read_tensile(collector),
        binding=binding,
        node_targets=tuple(dict.fromkeys(nodes.values())),
        nodes=nodes,
        patched_hip=_is_hip_patched(collector),
    )


def _is_hip_patched(collector: CollectorContext) -> bool:
    """Return whether HIP is loaded, and every copy that loads is Debian's patched one."""
    with collector.context.gap_on_error("rocm"):
        packages = []
        for use in collector.find_library_uses("libamdhip64"):
            packages.append(
                collector.packages.find_owner(use.library.binary.path, PATCHED_HIP_PACKAGE)
            )

        return bool(packages) and all(
            package and version_numbers(package.version) >= PATCHED_HIP_SINCE
            for package in packages
        )
    return False


def _add_unused_math_libraries(collector: CollectorContext) -> None:
    """Add an entry point that loads ROCm's math libraries, if nothing else loads ROCm.

    That is so in a base image, where those libraries decide which GPUs a job could use.
    """
    environment = collector.python_environment
    if environment and any(build.accelerator for build in environment.builds.values()):
        return
    if any(collector.find_library_uses("libamdhip64", *TENSILE)):
        return

    simulation = collector.default_simulation.fork()
    paths = [path for path in collector.inventory.paths if re.fullmatch(MATH_LIBRARIES, stem(path))]
    for path in paths:
        binary = collector.context.binaries.get(path)
        if binary is None or binary.soname in simulation.process.by_name:
            continue
        simulation.open(binary.soname if simulation.can_find(binary.soname) else binary.path)

    simulation.problems.clear()  # no job is known to meet them
    if simulation.libraries:
        entry = EntryPoint(name="ROCm", kind="installed", origin="discovered")
        collector.entries.append(simulation.finish_entry(entry))
