"""Libraries that come from the Cray PE's default release although a module of another one is loaded.

A module puts its folder on CRAY_LD_LIBRARY_PATH, which the loader ignores. It finds the links in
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
from envcheck.core.subjects.modules.data import DEFAULT_FOLDERS
from envcheck.core.subjects.modules.system import elements


class Defaults:
    def __init__(self, collector: CollectorContext) -> None:
        self._collector = collector
        self._context = collector.context
        written = elements(collector.context.env.get("CRAY_LD_LIBRARY_PATH", ""))
        self.folders = [
            f
            for f in map(posixpath.normpath, written)
            if f.startswith("/") and f not in DEFAULT_FOLDERS
        ]
        self.compared = False

    def substitutes(self) -> Iterator[Substitute]:
        for entry in self._collector.entries if self.folders else ():
            pairs = [(library, self._of_module(library.name)) for library in entry.libraries]
            self.compared |= any(wanted for _, wanted in pairs)
            taken = [
                (library, wanted)
                for library, wanted in pairs
                if wanted and self._stands_in(library, wanted)
            ]
            ended = self._ended(entry) if taken and entry.problems else []
            for library, wanted in taken:
                breaks = tuple(
                    problem for problem in ended if _stems_from(entry, problem, library.copy.path)
                )
                yield Substitute(
                    entry.label, posixpath.basename(library.name), library.copy, wanted.path, breaks
                )

    def prefer_loaded_copies(self) -> None:
        """Of the many releases that have a missing library, the one to advise is the loaded module's."""
        for index, entry in enumerate(self._collector.entries if self.folders else ()):
            self._collector.entries[index] = replace(
                entry, problems=tuple(map(self._advised, entry.problems))
            )

    def _advised(self, problem: Problem) -> Problem:
        wanted = self._of_module(problem.name) if problem.kind == "missing" else None
        if wanted is None:
            return problem
        return replace(
            problem, better=(wanted, *(copy for copy in problem.better if copy.path != wanted.path))
        )

    def _of_module(self, name: str) -> Copy | None:
        for folder in self.folders:
            binary = self._file(folder, name)
            if binary:
                return Copy(binary.path, "elsewhere", folder)
        return None

    def _file(self, folder: str, name: str) -> Binary | None:
        return self._context.binaries.get(posixpath.join(folder, posixpath.basename(name)))

    def _stands_in(self, library: Library, wanted: Copy) -> bool:
        """A program whose RPATH names one release has chosen it, even if that is the default."""
        copy, binaries = library.copy, self._context.binaries
        if binaries.load(copy.path).identity == binaries.load(wanted.path).identity:
            return False
        if copy.via == "observed":
            defaults = (self._file(folder, library.name) for folder in DEFAULT_FOLDERS)
            return any(binary and binary.path == copy.path for binary in defaults)
        if copy.via == "preload" and "/" not in copy.folder:
            return any(
                self._file(folder, library.name) is binaries.load(copy.path)
                for folder in DEFAULT_FOLDERS
            )
        folder = posixpath.dirname(copy.folder) if copy.via == "preload" else copy.folder
        return posixpath.normpath(folder) in DEFAULT_FOLDERS

    def _ended(self, entry: EntryPoint) -> list[Problem]:
        """The problems that the entry point no longer has once the modules' folders are searched first."""
        context, replay = self._context, self._collector.replay(entry)
        if replay is None or replay.process.program is None:
            return []
        path = ":".join(filter(None, (*self.folders, context.env.get("LD_LIBRARY_PATH"))))
        launch = replace(context.launch, env={**context.env, "LD_LIBRARY_PATH": path})
        other = TargetContext(context.tree, launch, context.plan, context.progress)
        other.binaries = context.binaries
        again = LoadSimulation(other, self._collector.analyzer, replay.process.program.binary)
        for file in entry.files:
            again.open(file)
        left = {(problem.kind, problem.name) for problem in again.problems}
        return [
            self._advised(problem)
            for problem in entry.problems
            if (problem.kind, problem.name) not in left
        ]


def _stems_from(entry: EntryPoint, problem: Problem, path: str) -> bool:
    """Whether a file lacks what is needed, or is what needs it, directly or through others."""
    if problem.provider and problem.provider.path == path:
        return True
    needed_by = {library.copy.path: library.needed_by for library in entry.libraries}
    consumer = problem.consumer
    while consumer and consumer != path:
        consumer = needed_by.pop(consumer, "")
    return consumer == path
