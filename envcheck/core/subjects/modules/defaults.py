"""Libraries that come from the Cray PE's default release, although another's module is loaded.

A module puts its directory on CRAY_LD_LIBRARY_PATH, which the loader ignores. It finds the links in
/opt/cray/pe/lib64 instead, and those move when the site changes its default.
"""

from __future__ import annotations

import posixpath
from dataclasses import replace
from typing import Iterator

from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import Copy, EntryPoint, Library, Problem
from envcheck.core.facts.modules import Substitute
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.modules.data import DEFAULT_RELEASE_DIRECTORIES
from envcheck.core.subjects.modules.system import split_list


class DefaultReleaseChecker:
    """Compares the libraries that entry points load with those of the loaded modules."""

    def __init__(self, collector: CollectorContext) -> None:
        self._collector = collector
        self._context = collector.context
        self.has_compared = False  # whether a module has a copy of any library that loads

        self.module_directories: list[str] = []
        for written in split_list(self._context.env.get("CRAY_LD_LIBRARY_PATH", "")):
            directory = posixpath.normpath(written)
            if directory.startswith("/") and directory not in DEFAULT_RELEASE_DIRECTORIES:
                self.module_directories.append(directory)

    def find_substitutes(self) -> tuple[Substitute, ...]:
        """Return the libraries of the default release that load in place of a module's."""
        if not self.module_directories:
            return ()

        substitutes: list[Substitute] = []
        for entry in self._collector.entries:
            substitutes += self._find_substitutes_in(entry)
        return tuple(substitutes)

    def recommend_module_copies(self) -> None:
        """Put the loaded module's copy first among those that could supply a missing library.

        Many releases have one. This changes the collector's entry points.
        """
        if not self.module_directories:
            return

        entries = self._collector.entries
        for index, entry in enumerate(entries):
            problems = tuple(map(self._with_module_copy_first, entry.problems))
            entries[index] = replace(entry, problems=problems)

    def _find_substitutes_in(self, entry: EntryPoint) -> Iterator[Substitute]:
        substituted = []
        for library in entry.libraries:
            module_copy = self._find_module_copy(library.name)
            if module_copy:
                self.has_compared = True
                if self._is_substitute(library, module_copy):
                    substituted.append((library, module_copy))

        fixable = []
        if substituted and entry.problems:
            fixable = self._find_problems_fixed_by_modules(entry)

        for library, module_copy in substituted:
            path = library.copy.path
            yield Substitute(
                entry=entry.label,
                name=posixpath.basename(library.name),
                loads=library.copy,
                wanted=module_copy.path,
                breaks=tuple(problem for problem in fixable if _is_caused_by(entry, problem, path)),
            )

    def _with_module_copy_first(self, problem: Problem) -> Problem:
        if problem.kind != "missing":
            return problem

        module_copy = self._find_module_copy(problem.name)
        if module_copy is None:
            return problem

        others = [copy for copy in problem.better if copy.path != module_copy.path]
        return replace(problem, better=(module_copy, *others))

    def _find_module_copy(self, name: str) -> Copy | None:
        for directory in self.module_directories:
            binary = self._find_library_in(directory, name)
            if binary:
                return Copy(binary.path, "elsewhere", directory)
        return None

    def _find_library_in(self, directory: str, name: str) -> Binary | None:
        return self._context.binaries.get(posixpath.join(directory, posixpath.basename(name)))

    def _find_default_copies(self, name: str) -> Iterator[Binary]:
        for directory in DEFAULT_RELEASE_DIRECTORIES:
            binary = self._find_library_in(directory, name)
            if binary:
                yield binary

    def _is_substitute(self, library: Library, module_copy: Copy) -> bool:
        """Return whether a library is not the module's, and came through the default's links.

        A program whose RPATH names one release has chosen it, even if that is the default.
        """
        copy = library.copy
        loaded = self._context.binaries.load(copy.path)
        if loaded.identity == self._context.binaries.load(module_copy.path).identity:
            return False

        # In these two cases the directory through which it was found is not known.
        default_copies = self._find_default_copies(library.name)
        if copy.via == "observed":
            return any(binary.path == copy.path for binary in default_copies)
        if copy.via == "preload" and "/" not in copy.folder:
            return any(binary is loaded for binary in default_copies)

        directory = posixpath.dirname(copy.folder) if copy.via == "preload" else copy.folder
        return posixpath.normpath(directory) in DEFAULT_RELEASE_DIRECTORIES

    def _find_problems_fixed_by_modules(self, entry: EntryPoint) -> list[Problem]:
        """Return the problems that go away once the modules' directories are searched first."""
        simulation = self._collector.simulation_of(entry)
        if simulation is None or simulation.process.program is None:
            return []

        program = simulation.process.program.binary
        retry = LoadSimulation(
            self._context_with_modules_first(), self._collector.analyzer, program
        )
        for file in entry.files:
            retry.open(file)

        remaining = {(problem.kind, problem.name) for problem in retry.problems}
        return [
            self._with_module_copy_first(problem)
            for problem in entry.problems
            if (problem.kind, problem.name) not in remaining
        ]

    def _context_with_modules_first(self) -> TargetContext:
        context = self._context
        directories = list(self.module_directories)
        if context.env.get("LD_LIBRARY_PATH"):
            directories.append(context.env["LD_LIBRARY_PATH"])

        env = {**context.env, "LD_LIBRARY_PATH": ":".join(directories)}
        launch = replace(context.launch, env=env)
        new_context = TargetContext(context.tree, launch, context.plan, context.progress)
        new_context.binaries = context.binaries
        return new_context


def _is_caused_by(entry: EntryPoint, problem: Problem, path: str) -> bool:
    """Return whether a file lacks what is needed, or needs it, directly or through others."""
    if problem.provider and problem.provider.path == path:
        return True

    needed_by = {library.copy.path: library.needed_by for library in entry.libraries}
    consumer = problem.consumer
    while consumer and consumer != path:
        consumer = needed_by.pop(consumer, "")  # popped, so that a cycle ends
    return consumer == path
