"""Environment modules and the Cray PE."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Modules:
    """Environment modules and the Cray PE."""
