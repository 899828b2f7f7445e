"""A library of MPI, UCX or hwloc in a simulated process, in which its plugins can be tried."""

from __future__ import annotations

from envcheck.core.facts.mpi import Plugin, Setting
from envcheck.core.formats.sonames import stem
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.process import MappedFile
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.subjects.context import CollectorContext


class LoadedLibrary:
    """A library that was opened in a fork of a simulated process.

    That process is `parent` if it is given. Otherwise it is that of the first entry point that
    loads the library, or else the job's Python.
    """

    def __init__(
        self, collector: CollectorContext, binary: Binary, parent: LoadSimulation | None = None
    ) -> None:
        if parent is None:
            parent = _find_simulation(collector, binary)

        self.binary = binary
        self.simulation = parent.fork()
        self.simulation.open(binary.path, share=True)
        self.mapped = self.simulation.process.by_name.get(binary.path)

    def find_dependency(self, name: str) -> MappedFile | None:
        """Return the library of this stem that it loads, directly or not."""
        if self.mapped is None:
            return None

        for mapped in self.mapped.closure():
            if stem(mapped.binary.path) == name:
                return mapped
        return None

    def try_plugin(self, path: str, excluded_by: Setting | None = None) -> Plugin:
        """Return a plugin with the problems that opening it would meet."""
        attempt = self.simulation.fork()
        attempt.open(path)
        return Plugin(path, problems=tuple(attempt.problems), excluded=excluded_by)


def _find_simulation(collector: CollectorContext, binary: Binary) -> LoadSimulation:
    for use in collector.find_library_uses(stem(binary.path)):
        if use.library.binary is binary:
            return use.simulation
    return collector.default_simulation
