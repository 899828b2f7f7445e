"""The installations of a component."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Installation:
    """One copy of a component, or of one of its parts."""

    path: str
    version: str | None
    evidence: tuple[str, ...] = ()
    soname: str = ""
    loaded_by: tuple[str, ...] = ()  # labels of entry points
    default: bool = False  # the default search finds it
    built_for: str = ""  # the CUDA major, where its package says


@dataclass(frozen=True)
class Component:
    """The installations of one component, such as CUDA or NCCL."""

    installations: tuple[Installation, ...] = ()
    parts: tuple[Installation, ...] = ()  # further libraries that must be of the same release
    unseen: tuple[str, ...] = ()  # why there may be more installations than these
