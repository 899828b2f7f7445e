"""Verbs and network plugins."""

from __future__ import annotations

from envcheck.core.collect.rdma.releases import find_ofed, find_rdma_core
from envcheck.core.collect.scene import Scene
from envcheck.core.facts.rdma import Rdma


def collect_rdma(scene: Scene) -> Rdma:
    scene.installations["ofed"] = find_ofed(scene)
    scene.installations["rdma-core"] = find_rdma_core(scene)
    return Rdma()
