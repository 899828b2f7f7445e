"""The process that the job's imports share."""

from __future__ import annotations

from dataclasses import dataclass, field

from envcheck.core.facts.loading import Probe


@dataclass(frozen=True)
class Conflict:
    """An import that works alone, and goes wrong after the job's earlier imports."""

    module: str
    # What happened in the shared process. With the result "ok", it is the exit that goes wrong.
    probe: Probe
    # The earlier import from which on it goes wrong. It is empty if that is not known.
    culprit: str = ""
    works_reversed: bool = False  # nothing went wrong when `module` was imported before `culprit`
    after: tuple[str, ...] = ()  # the imports before `module` that it takes to go wrong


@dataclass(frozen=True)
class OneProcess:
    """The job's imports, taken together."""

    # In order, each after those that it imports. It is empty if there are fewer than two.
    imports: tuple[str, ...] = ()
    ended_well: bool = False  # one real process imported them all, and then exited with status 0
    conflict: Conflict | None = None


@dataclass(frozen=True)
class TlsOverflow:
    """A library for whose thread-local data the process has no static TLS left. Sizes are bytes."""

    module: str  # the import that loads it
    library: str
    size: int = 0  # 0 if the file cannot be read
    reserve: int = 0  # what glibc sets aside for all the libraries that are opened later
    holders: dict[str, int] = field(default_factory=dict)  # how much of that each library has taken
