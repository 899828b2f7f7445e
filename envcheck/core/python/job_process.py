"""Replays the job's imports in one process, in the job's order.

`PythonEntryPoints` simulates each import. It tells `JobProcess` when one starts and when it ends,
and that passes the libraries of each on to those that follow. Any other import is simulated alone,
because nothing says that it shares a process with them.
"""

from __future__ import annotations

from typing import Iterable

from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import Copy, EntryPoint, Library
from envcheck.core.frameworks.registry import STANDS_FOR
from envcheck.core.loader.earlier import EarlierLoads
from envcheck.core.loader.process import MappedFile
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.python.environment import PythonEnvironment
from envcheck.core.python.import_selection import ImportSelection
from envcheck.core.python.import_statements import list_with_parents


class JobProcess:
    def __init__(self, environment: PythonEnvironment, selection: ImportSelection) -> None:
        self._importer = environment.importer
        self._selection = selection
        self._is_really_run = environment.context.plan.executes

        # The modules that the job itself imports
        job_imports = _list_job_imports(environment.context)
        self.own_imports = tuple(name for name in job_imports if name in selection.origins)

        # The libraries of the packages that each import leads to, and that are no entry points
        self.indirect_libraries: dict[str, list[Library]] = {}

        self._positions: dict[str, int] = {}
        # For each import, how many of those before it are certain to come first
        self._certain_counts: dict[str, int] = {}
        self._loads: EarlierLoads[MappedFile] = EarlierLoads()

        for name in self.own_imports:
            self._add_import(name)

    @property
    def imports(self) -> tuple[str, ...]:
        """The job's own imports, each after the entry points that it imports without condition."""
        return tuple(self._positions)

    @property
    def shared_imports(self) -> tuple[str, ...]:
        """The same, if there are several to share the process."""
        return self.imports if len(self._positions) > 1 else ()

    def sort(self, names: Iterable[str]) -> list[str]:
        """Return modules in the order in which to simulate them: the job's come first."""
        last = len(self._positions)
        return sorted(names, key=lambda name: self._positions.get(name, last))

    def start_import(self, name: str, simulation: LoadSimulation) -> None:
        """Give the process of an import what the job has loaded by then."""
        # A real import overrules a wrong guess at the order.
        counts = self._positions if self._is_really_run else self._certain_counts
        simulation.process.earlier = self._loads.before(counts.get(name, 0))

    def add_indirect_loads(self, name: str, simulation: LoadSimulation) -> None:
        """Record what an import loads in another package."""
        self.indirect_libraries.setdefault(name, []).extend(simulation.libraries)
        if name in self._positions:
            self._record_loads(name, simulation)

    def finish_import(self, name: str, simulation: LoadSimulation) -> None:
        """Record what an import has loaded. What it opens at first use meets all the imports."""
        if name in self._positions:
            self._record_loads(name, simulation)
            simulation.process.earlier = self._loads

    def is_changed_by_later_import(self, entry: EntryPoint) -> bool:
        """Return whether the first use of one of the imports meets a library of a later one.

        Ask once all are simulated, and simulate such an import again.
        """
        names = [library.name for library in entry.libraries if library.late]
        names += [problem.name for problem in entry.problems if problem.lazy]

        known_then = self._loads.before(self._positions[entry.name] + 1)
        return any(self._loads.find(name) != known_then.find(name) for name in names)

    def _record_loads(self, name: str, simulation: LoadSimulation) -> None:
        position = self._positions[name]
        process = simulation.process

        for library in simulation.libraries:
            mapped = process.by_name.get(library.name)
            if mapped is None or mapped.binary.path != library.copy.path:
                continue  # it was opened by its path, and answers to no name

            copy = Copy(library.copy.path, via="earlier", owner=name)
            for known_as in filter(None, (library.name, mapped.binary.elf.soname)):
                self._loads.add_name(position, known_as, copy)

        if simulation.problems:
            return

        paths = {library.copy.path for library in simulation.libraries}
        for mapped in process.global_scope:
            if mapped.binary.path in paths:
                self._loads.add_global_file(position, mapped.binary.path, mapped)

    def _add_import(self, name: str) -> None:
        """Add an import, after its frameworks and the other entry points that it leads to."""
        if name in self._positions:
            return

        group = self._list_reached(name)
        for module in group:
            for framework in self._selection.list_prerequisites(module):
                self._add_import(framework)

        # Files do not show in which order the libraries of one import statement are loaded.
        certain_count = len(self._positions)
        for module in reversed(group):
            if module not in self._positions:
                self._positions[module] = len(self._positions)
                self._certain_counts[module] = certain_count

    def _list_reached(self, name: str) -> list[str]:
        """Return a module, and the new entry points that it always imports, the nearest first."""
        reached = [name]
        if name in self._selection.frameworks:
            return reached

        seen = {name, *self._selection.frameworks}
        for module in reached:
            static_imports = self._importer.follow_static_imports(module)
            imported = [*static_imports.packages, *static_imports.submodules]
            for other in (*list_with_parents(module), *imported):
                is_new = other not in seen and other not in self._positions
                if is_new and other in self._selection.origins:
                    seen.add(other)
                    reached.append(other)

        return reached


def _list_job_imports(context: TargetContext) -> list[str]:
    """Return the application's imports, and then those that the matrix declares without `when`."""
    plan = context.plan
    declared = [name for name in plan.imports if name not in plan.conditional_imports]

    modules = [*context.job.imports, *context.job.native_imports]
    modules += [STANDS_FOR.get(name, name) for name in declared]
    return list(dict.fromkeys(modules))
