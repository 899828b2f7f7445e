"""Environment modules and the Cray PE."""

from __future__ import annotations

from envcheck.core.collect.scene import Scene
from envcheck.core.facts.modules import Modules


def collect_modules(scene: Scene) -> Modules:
    return Modules()
