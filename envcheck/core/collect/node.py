"""The devices and launch settings of the machine on which the job runs."""

from __future__ import annotations

from envcheck.core.collect.scene import Scene
from envcheck.core.facts.node import Node


def collect_node(scene: Scene) -> Node:
    return Node()
