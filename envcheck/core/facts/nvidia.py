"""NVIDIA's driver files, and the driver of a live node."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Nvidia:
    """NVIDIA's driver files, and the driver of a live node."""
