"""Verbs and network plugins."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Rdma:
    """Verbs and network plugins."""
