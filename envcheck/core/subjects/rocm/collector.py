"""ROCm: its installations, its Tensile files, the amdsmi binding, and the GPUs of a node."""

from __future__ import annotations

import re

from envcheck.core.facts.loading import EntryPoint
from envcheck.core.facts.rocm import Rocm
from envcheck.core.formats.sonames import stem
from envcheck.core.subjects.context import Scene
from envcheck.core.subjects.rocm.amdsmi import read_binding
from envcheck.core.subjects.rocm.data import MATH_LIBRARIES, PATCHED_HIP, TENSILE
from envcheck.core.subjects.rocm.installations import find_installations
from envcheck.core.subjects.rocm.node import read_nodes
from envcheck.core.subjects.rocm.tensile import read_tensile
from envcheck.core.version import numbers


def collect_rocm(scene: Scene) -> Rocm:
    binding = read_binding(scene)
    scene.installations.update(find_installations(scene, binding))
    nodes = read_nodes(scene.survey) if scene.survey.launch.on_hardware else {}
    _add_idle_libraries(scene)
    return Rocm(read_tensile(scene), binding, tuple(dict.fromkeys(nodes.values())), nodes, _is_patched(scene))


def _is_patched(scene: Scene) -> bool:
    name, since = PATCHED_HIP
    with scene.survey.looking("rocm"):
        owners = [scene.packages.owner(use.library.binary.path, name) for use in scene.uses("libamdhip64")]
        return bool(owners) and all(owner and numbers(owner.version) >= since for owner in owners)
    return False


def _add_idle_libraries(scene: Scene) -> None:
    """In a base image nothing loads ROCm yet, and its math libraries decide which GPUs a job could use."""
    has_framework = scene.site is not None and any(build.accelerator for build in scene.site.builds.values())
    if has_framework or next(scene.uses("libamdhip64", *TENSILE), None):
        return
    replay = scene.default.fork()
    paths = [path for path in scene.inventory.paths if re.fullmatch(MATH_LIBRARIES, stem(path))]
    for binary in filter(None, map(scene.survey.binaries.get, paths)):
        name = binary.soname
        if name not in replay.process.by_name:
            replay.open(name if replay.finds(name) else binary.path)
    replay.problems.clear()  # no job is known to meet them
    if replay.libraries:
        scene.entries.append(replay.entry(EntryPoint("ROCm", "installed", "discovered")))
