"""What the collector of one subject is given, once the entry points' loading has been simulated.

A collector is a function from a `CollectorContext` to its subject's record in
`envcheck.core.facts`. The record of another subject that it needs is a further parameter. It
runs regardless of what the matrix asks for, since facts may later be checked against another
matrix. If it raises `Unreadable` or `ElfError`, its record is None and a gap says why.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Iterator, NamedTuple

from envcheck.core.components.packages import Packages
from envcheck.core.components.versions import VersionReader
from envcheck.core.context import TargetContext
from envcheck.core.facts.components import Installation
from envcheck.core.facts.files import FileSearch
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.facts.target import Measurement
from envcheck.core.formats.sonames import stem
from envcheck.core.loader.diagnosis import LoadErrorAnalyzer
from envcheck.core.loader.inventory import Inventory
from envcheck.core.loader.process import MappedFile
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.python.environment import PythonEnvironment
from envcheck.core.reach.packages import PackageReach


class LibraryUse(NamedTuple):
    """A library in the process of an entry point."""

    entry: EntryPoint
    simulation: LoadSimulation  # fork it before opening more
    library: MappedFile


@dataclass
class CollectorContext:
    """What is known of a target so far. Every collector is given the same one."""

    context: TargetContext
    inventory: Inventory
    packages: Packages
    analyzer: LoadErrorAnalyzer
    versions: VersionReader
    # The interpreter's process, or else an empty one with the system's loader
    default_simulation: LoadSimulation
    python_environment: PythonEnvironment | None
    entries: list[EntryPoint]
    files: dict[str, FileSearch]  # what each pattern of the matrix's [files] matches
    package_reach: PackageReach | None = None

    # Collectors fill these two. The installations are of components whose source is "subject".
    installations: dict[str, list[Installation]] = field(default_factory=dict)
    measurements: list[Measurement] = field(default_factory=list)

    def simulation_of(self, entry: EntryPoint) -> LoadSimulation | None:
        """Return an entry point's process, with all that was loaded before it, if it has one."""
        return self.default_simulation.finished.get((entry.kind, entry.name))

    def find_library_uses(self, *stems: str) -> Iterator[LibraryUse]:
        """Yield each library of these names, such as "libnccl", that an entry point brings in."""
        for entry in self.entries:
            simulation = self.simulation_of(entry)
            paths = {
                library.copy.path for library in entry.libraries if stem(library.copy.path) in stems
            }
            if simulation is None or not paths:
                continue

            for mapped in simulation.process.mapped:
                if mapped.binary.path in paths:
                    yield LibraryUse(entry, simulation, mapped)
