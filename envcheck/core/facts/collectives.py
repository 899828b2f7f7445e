"""All-reduces that were really run."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Collectives:
    """All-reduces that were really run."""
