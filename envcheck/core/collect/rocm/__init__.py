"""ROCm: its installations, its Tensile files, the amdsmi binding, and the GPUs of a node."""

from __future__ import annotations

from envcheck.core.collect.rocm.amdsmi import read_binding
from envcheck.core.collect.rocm.installations import find_installations
from envcheck.core.collect.rocm.node import read_nodes
from envcheck.core.collect.rocm.tensile import read_tensile
from envcheck.core.collect.scene import Scene
from envcheck.core.facts.rocm import Rocm


def collect_rocm(scene: Scene) -> Rocm:
    binding = read_binding(scene)
    scene.installations.update(find_installations(scene, binding))
    nodes = read_nodes(scene.survey) if scene.survey.launch.on_hardware else {}
    return Rocm(read_tensile(scene), binding, tuple(dict.fromkeys(nodes.values())), nodes)
