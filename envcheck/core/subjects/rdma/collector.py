"""Verbs and network plugins: what NCCL would open, replayed in the process that loads it."""

from __future__ import annotations

from envcheck.core.facts.rdma import Rdma
from envcheck.core.formats.sonames import stem
from envcheck.core.subjects.context import Scene
from envcheck.core.subjects.rdma.consumers import find_consumers
from envcheck.core.subjects.rdma.networks import find_networks
from envcheck.core.subjects.rdma.releases import find_ofed, find_rdma_core


def collect_rdma(scene: Scene) -> Rdma:
    scene.installations["ofed"] = find_ofed(scene)
    scene.installations["rdma-core"] = find_rdma_core(scene)
    networks = find_networks(scene)
    plugins = [path for path in scene.inventory.paths if "ccl-net" in path and "ccl-net" in stem(path)]
    return Rdma(networks, tuple(find_consumers(scene, networks)), tuple(plugins))
