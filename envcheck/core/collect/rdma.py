"""Verbs and network plugins."""

from __future__ import annotations

from envcheck.core.collect.scene import Scene
from envcheck.core.facts.rdma import Rdma


def collect_rdma(scene: Scene) -> Rdma:
    return Rdma()
