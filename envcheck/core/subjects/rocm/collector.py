"""ROCm: its installations, its Tensile files, the amdsmi binding, and the GPUs of a node."""

from __future__ import annotations

import re

from envcheck.core.facts.loading import EntryPoint
from envcheck.core.facts.rocm import Rocm
from envcheck.core.formats.sonames import stem
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.rocm.amdsmi import read_binding
from envcheck.core.subjects.rocm.data import MATH_LIBRARIES, PATCHED_HIP, TENSILE
from envcheck.core.subjects.rocm.installations import find_installations
from envcheck.core.subjects.rocm.node import read_nodes
from envcheck.core.subjects.rocm.tensile import read_tensile
from envcheck.core.version import numbers


def collect_rocm(collector: CollectorContext) -> Rocm:
    binding = read_binding(collector)
    collector.installations.update(find_installations(collector, binding))
    nodes = read_nodes(collector.context) if collector.context.launch.on_hardware else {}
    _add_idle_libraries(collector)
    return Rocm(
        read_tensile(collector),
        binding,
        tuple(dict.fromkeys(nodes.values())),
        nodes,
        _is_patched(collector),
    )


def _is_patched(collector: CollectorContext) -> bool:
    name, since = PATCHED_HIP
    with collector.context.looking("rocm"):
        owners = [
            collector.packages.owner(use.library.binary.path, name)
            for use in collector.uses("libamdhip64")
        ]
        return bool(owners) and all(owner and numbers(owner.version) >= since for owner in owners)
    return False


def _add_idle_libraries(collector: CollectorContext) -> None:
    """In a base image nothing loads ROCm yet, and its math libraries decide which GPUs a job could use."""
    has_framework = collector.site is not None and any(
        build.accelerator for build in collector.site.builds.values()
    )
    if has_framework or next(collector.uses("libamdhip64", *TENSILE), None):
        return
    replay = collector.default.fork()
    paths = [path for path in collector.inventory.paths if re.fullmatch(MATH_LIBRARIES, stem(path))]
    for binary in filter(None, map(collector.context.binaries.get, paths)):
        name = binary.soname
        if name not in replay.process.by_name:
            replay.open(name if replay.finds(name) else binary.path)
    replay.problems.clear()  # no job is known to meet them
    if replay.libraries:
        collector.entries.append(replay.entry(EntryPoint("ROCm", "installed", "discovered")))
