"""Traces the loads that failed in a rehearsal to their causes, with the loader's replay."""

from __future__ import annotations

import posixpath
import re
from dataclasses import replace
from typing import Iterator, Sequence

from envcheck.core.facts.loading import EntryPoint, Problem, Route
from envcheck.core.facts.rehearsal import FailedAttempt
from envcheck.core.frameworks.ecosystem import NON_EXTENSION_DIRECTORIES
from envcheck.core.loader.host_libraries import is_host_provided
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.python.entry_points import PythonEntryPoints
from envcheck.core.python.environment import PythonEnvironment
from envcheck.core.python.extensions import ExtensionFile
from envcheck.core.python.variants import mask_tags
from envcheck.core.rehearsal.run_probe import ProbeAnswer

MAX_TRACED = 50  # loads of one process
MAX_LISTED_VARIANTS = 8

_CUDA_TAG = re.compile(r"(cuda|cu)[-_]?\d+")
_CHOOSING_VARIABLE = re.compile(r"""["']([A-Z]\w*_CUDA_VERSION)["']""")


class LoadTracer:
    """Traces the failures of one process."""

    def __init__(
        self,
        environment: PythonEnvironment,
        entry_points: PythonEntryPoints,
        entries: Sequence[EntryPoint],
        answer: ProbeAnswer,
    ) -> None:
        """`entries` are the entry points as they were found without the stand-in."""
        self._tree = environment.tree
        self._selection = entry_points.selection
        self._extensions = entry_points.extensions
        self._entry_points = entry_points
        self._answer = answer

        self._imports = {entry.name: entry for entry in entries if entry.kind == "import"}
        self._late = {entry.path: entry for entry in entries if entry.kind == "extension"}
        self._loaded_kinds = set(map(_mask, answer.files))
        self._process: LoadSimulation | None = None

    def trace_fatal_loads(self) -> Iterator[EntryPoint]:
        """Yield each import that a load has ended, with the problems of that load."""
        for rehearsed in self._answer.imports:
            cause = rehearsed.cause
            if cause is None or cause.kind != "library" or self.find_absent_build(cause):
                continue

            if is_host_provided(posixpath.basename(cause.name)) or self._fails_anyway(cause.by):
                continue

            problems = self._replay(cause)
            if problems:
                entry = self._imports[rehearsed.module]
                yield replace(entry, probe=rehearsed.probe, problems=problems)

    def trace_hidden_loads(self, attempts: Sequence[FailedAttempt]) -> Iterator[EntryPoint]:
        """Yield each file that an import tried and did without, as a late extension."""
        # Of variants, one has been judged from its files already.
        seen = {_mask(path) for path, entry in self._late.items() if path and entry.problems}
        failed_names = {posixpath.basename(attempt.name) for attempt in attempts}

        for attempt in list(filter(self._is_of_shipped_file, attempts))[:MAX_TRACED]:
            path = self._tree.realpath(attempt.name) or attempt.name
            if self._fails_anyway(attempt.by):
                continue
            if _mask(path) in seen or _mask(path) in self._loaded_kinds:
                continue
            seen.add(_mask(path))

            problems = self._replay(attempt)
            if problems and not any(
                _needs_failed_neighbour(item, failed_names) for item in problems
            ):
                yield replace(self._describe_file(path, attempt.by), problems=problems)

    def find_absent_build(self, attempt: FailedAttempt) -> FailedAttempt | None:
        """Return an attempt as a build, if a package has that file only for other CUDAs."""
        name = posixpath.basename(attempt.name)
        if not posixpath.isabs(attempt.name) or not _CUDA_TAG.search(name):
            return None

        directory = self._tree.realpath(posixpath.dirname(attempt.name))
        if directory is None or self._tree.lstat(attempt.name):
            return None

        kind = _mask(f"{directory}/{name}")
        variants = [file for file in self._list_files() if _mask(file.path) == kind]
        if not variants or kind in self._loaded_kinds:
            return None

        shipped = sorted(posixpath.basename(file.path) for file in variants)
        code = self._selection.read_import_time_code(variants[0].package)
        return replace(
            attempt,
            kind="build",
            package=variants[0].package,
            shipped=tuple(shipped[-MAX_LISTED_VARIANTS:]),
            variable=next(iter(_CHOOSING_VARIABLE.findall(code)), ""),
        )

    def _fails_anyway(self, module: str) -> bool:
        """Return whether an import fails without the stand-in too, and has been traced there."""
        probe = self._imports[module].probe
        return probe is not None and probe.result not in ("ok", "driver")

    def _is_of_shipped_file(self, attempt: FailedAttempt) -> bool:
        """Return whether an attempt is for a file that is there, and is no plugin of MPI."""
        if attempt.kind != "library" or not posixpath.isabs(attempt.name):
            return False

        is_checked_apart = not set(attempt.name.split("/")).isdisjoint(NON_EXTENSION_DIRECTORIES)
        return not is_checked_apart and self._tree.is_file(attempt.name)

    def _replay(self, attempt: FailedAttempt) -> tuple[Problem, ...]:
        """Return the problems of a load, or none if the replay does not show what was seen."""
        if self._process is None:
            self._process = self._entry_points.fork_after(())
            self._process.observe(self._answer.files)
            self._process.add_observed_libraries()

        simulation = self._process.fork()
        via: Route | None = "path" if "/" in attempt.name else None
        simulation.open(attempt.name, via=via, by=attempt.by.partition(".")[0])

        problems = tuple(simulation.problems)
        return problems if any(_was_seen(problem, attempt.error) for problem in problems) else ()

    def _describe_file(self, path: str, importer: str) -> EntryPoint:
        """Return the entry point of a file that an import has tried to load."""
        if path in self._late:
            return replace(self._late[path], is_named=True)

        outside = ExtensionFile(path, name=path, package=importer.partition(".")[0])
        file = next((file for file in self._list_files() if file.path == path), outside)
        module = importer if file is outside else self._selection.find_module(file)

        return EntryPoint(
            name=file.name,
            kind="extension",
            origin="discovered",
            path=path,
            package=file.package,
            after=self._selection.list_prerequisites(importer),
            traits=self._extensions.read_traits([path]),
            need=self._selection.find_need(module),
            uses=tuple(sorted(self._extensions.find_uses(file))),
            is_named=True,
        )

    def _list_files(self) -> Iterator[ExtensionFile]:
        for files in self._extensions.by_package.values():
            yield from files


def _needs_failed_neighbour(problem: Problem, failed_names: set[str]) -> bool:
    """Return whether a plugin builds on another in its directory, which has failed before it."""
    directories = [posixpath.dirname(copy.path) for copy in problem.better]
    is_neighbour = posixpath.dirname(problem.consumer) in directories
    return problem.kind == "missing" and is_neighbour and problem.name in failed_names


def _was_seen(problem: Problem, error: str) -> bool:
    """Return whether a real error bears a problem out. Native code's errors are not known."""
    if not error:
        return bool(problem.name)  # a symbol of no known library may come from the global scope

    names = [posixpath.basename(problem.name), *problem.lacks]
    is_one_of_many = problem.lacks_count > len(problem.lacks) and "undefined symbol" in error
    return is_one_of_many or any(name in error for name in names if name)


def _mask(path: str) -> str:
    """Return what the paths of all variants of a file have in common."""
    return re.sub(r"\d+", "#", mask_tags(path))
