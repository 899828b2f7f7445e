"""GPU code inside libraries."""

from __future__ import annotations

from envcheck.core.collect.scene import Scene
from envcheck.core.facts.device import Device


def collect_device(scene: Scene) -> Device:
    return Device()
