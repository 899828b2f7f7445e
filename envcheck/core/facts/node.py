"""The devices and launch settings of the machine on which the job runs."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Node:
    """The devices and launch settings of the machine on which the job runs."""
