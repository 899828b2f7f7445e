"""Compilers and headers that frameworks use at run time."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Tools:
    """Compilers and headers that frameworks use at run time."""
