"""What the collector of one subject is given, once the entry points have been replayed.

A subject is a function from a `Scene` to its record in `envcheck.core.facts`. The record of another subject that it
needs is a further parameter. It looks whatever the matrix
says, since facts may be judged later against another. If it raises `Unreadable` or `ElfError`, its record is
None and a gap says why.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Iterator, NamedTuple

from envcheck.core.components.packages import Packages
from envcheck.core.components.versions import Versions
from envcheck.core.context import TargetContext
from envcheck.core.facts.components import Installation
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.facts.target import Measurement
from envcheck.core.formats.sonames import stem
from envcheck.core.loader.diagnosis import LoadErrorAnalyzer
from envcheck.core.loader.inventory import Inventory
from envcheck.core.loader.process import Mapped
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.python.environment import PythonEnvironment


class LibraryUse(NamedTuple):
    """A library in the process of an entry point."""

    entry: EntryPoint
    replay: LoadSimulation  # fork it before opening more
    library: Mapped


@dataclass
class CollectorContext:
    context: TargetContext
    inventory: Inventory
    packages: Packages
    analyzer: LoadErrorAnalyzer
    versions: Versions
    default: (
        LoadSimulation  # the interpreter's process, or else an empty one with the system's loader
    )
    site: PythonEnvironment | None
    entries: list[EntryPoint]
    # Of components whose source is "subject", by name. Collectors fill it.
    installations: dict[str, list[Installation]] = field(default_factory=dict)
    figures: list[Measurement] = field(default_factory=list)

    def replay(self, entry: EntryPoint) -> LoadSimulation | None:
        """The process of an entry point, with all that was loaded before it; None if it has none."""
        return self.default.finished.get((entry.kind, entry.name))

    def uses(self, *stems: str) -> Iterator[LibraryUse]:
        """Each entry point that itself brings in a library of one of these names, such as "libnccl"."""
        for entry in self.entries:
            replay = self.replay(entry)
            own = {
                library.copy.path for library in entry.libraries if stem(library.copy.path) in stems
            }
            if replay is not None and own:
                yield from (
                    LibraryUse(entry, replay, mapped)
                    for mapped in replay.process.mapped
                    if mapped.binary.path in own
                )
