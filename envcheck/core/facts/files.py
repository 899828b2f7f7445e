"""The files that a matrix requires or forbids."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class FileSearch:
    """What one path or pattern matches."""

    matches: tuple[str, ...] = ()  # the first few
    unseen: str = ""  # where the search could not look, and why
    is_hidden: bool = False  # the matches lie in a closed directory, or under a mount
