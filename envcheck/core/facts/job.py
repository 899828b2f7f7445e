"""The job that the target runs, as far as its command could be followed."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Job:
    """What the job's command leads to. With no command to follow, every field is empty."""

    # The installed modules that it imports without condition, in its own order
    imports: tuple[str, ...] = ()
    # The top-level names that the application imports in a function, in `try` or under `if`
    optional_imports: tuple[str, ...] = ()
    # The programs that it starts, as it names them. Its Python and the shell are not among them
    programs: tuple[str, ...] = ()
    # Whether it runs source files of its own, and all of their imports were read
    is_application_read: bool = False
