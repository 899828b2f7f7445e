"""Kernels that were really run."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Kernels:
    """Kernels that were really run."""
