"""A framework's build. It stands apart so that `health` can import the frameworks quickly."""

from __future__ import annotations

from dataclasses import dataclass, field

from envcheck.core.kinds import Accelerator


@dataclass(frozen=True)
class Build:
    """What a framework was built for."""

    framework: str
    accelerator: Accelerator | None  # None if that cannot be told
    accelerator_version: str = ""
    evidence: tuple[str, ...] = ()
    # Versions of distributions that it was built with
    stamps: dict[str, str] = field(default_factory=dict)
    # Releases of components that it must not be below
    libraries: dict[str, str] = field(default_factory=dict)
    opens: tuple[str, ...] = ()  # the libraries that it opens once it uses a GPU
