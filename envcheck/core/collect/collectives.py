"""All-reduces that were really run."""

from __future__ import annotations

from envcheck.core.collect.scene import Scene
from envcheck.core.facts.collectives import Collectives


def collect_collectives(scene: Scene) -> Collectives:
    return Collectives()
