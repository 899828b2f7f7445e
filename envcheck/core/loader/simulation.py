"""The process of one entry point, built up load by load, with what went wrong on the way."""

from __future__ import annotations

import copy
import posixpath
import re
from dataclasses import replace
from functools import partial
from typing import Dict, Tuple

from envcheck.core.components.table import BY_LIBRARY, BY_NAME
from envcheck.core.components.versions import find_embedded_versions
from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import EntryPoint, Library, Problem, ProblemKind, Route
from envcheck.core.filesystem import Unreadable
from envcheck.core.formats.elf import ElfError
from envcheck.core.formats.sonames import stem
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.binding import Binder, DamagedFileError
from envcheck.core.loader.diagnosis import LoadErrorAnalyzer
from envcheck.core.loader.parts import PartOpener
from envcheck.core.loader.process import LoadResult, MappedFile, Process
from envcheck.core.version import version_numbers

# From this glibc on, dlopen no longer makes the stack executable, unless the tunable forces it.
_GLIBC_REFUSING_EXECSTACK = (2, 41)
_FORCES_EXECSTACK = re.compile(r"(^|:)glibc\.rtld\.execstack=2(:|$)")

# The process of each entry point, by its kind and name
FinishedSimulations = Dict[Tuple[str, str], "LoadSimulation"]


class LoadSimulation:
    """A simulated process, and the record of the libraries and problems of its loads."""

    def __init__(
        self,
        context: TargetContext,
        analyzer: LoadErrorAnalyzer,
        program: Binary | None,
        finished: FinishedSimulations | None = None,
    ) -> None:
        """Start a program. If it is None, for not known, nothing is loaded to begin with."""
        self._context = context
        self._analyzer = analyzer
        self._binder = Binder()
        self._refuses_execstack = False

        self.finished = {} if finished is None else finished  # shared within a target
        self.process = Process(context.search_for(program))
        self.observed_files: frozenset[str] | None = (
            None  # the files of the real process, if it was run
        )
        self.ignored_preloads: dict[str, str] = {}
        self.unknown = ""  # why it cannot be simulated

        # What has been recorded since the start or the fork. EntryPoint describes each.
        self.libraries: list[Library] = []
        self.problems: list[Problem] = []
        self.files: list[str] = []
        self.host_provided: list[str] = []
        self.host_provided_at_start: dict[str, str] = {}

        if program is not None:
            self._start(program)

    def fork(self) -> LoadSimulation:
        """Return a copy of the process, with nothing recorded yet."""
        child = copy.copy(self)
        child.process = self.process.fork()
        child.libraries = []
        child.problems = []
        child.files = []
        child.host_provided = []
        child.host_provided_at_start = {}
        return child

    def start_new_process(self, program: Binary) -> LoadSimulation:
        """Return a new process on the same target."""
        return LoadSimulation(self._context, self._analyzer, program, self.finished)

    def observe(self, maps: tuple[str, ...]) -> None:
        """Let the files that were seen in the real process overrule the search from here on."""
        self.observed_files = frozenset(maps)
        binaries = filter(None, map(self._context.binaries.get, maps))
        self.process.observed = {binary.soname: binary.path for binary in binaries}

    def open(
        self,
        name: str,
        *,
        caller: MappedFile | None = None,
        share: bool = False,
        via: Route | None = None,
        late: bool = False,
        by: str = "",
    ) -> None:
        """Open a library as `Process.dlopen` does, and record what that loads and why it fails.

        `late` means at first use, not at the start. `by` is the package whose Python code asks for
        the library, where no `caller` does.
        """
        if self.unknown:
            return

        load = self.process.dlopen(name, caller=caller, share=share, via=via)
        self._record(load, late=late)
        if self._was_seen_to_work(load):
            return

        problems = self._diagnose(load, now=True) or self._find_executable_stacks(load)
        for problem in problems:
            consumer = problem.consumer
            if problem.name == name and caller is None:
                consumer = by
            self.record_problems(replace(problem, consumer=consumer, lazy=late))

    def open_package_file(self, path: str, *, share: bool = False, late: bool = False) -> None:
        """Open a native file of the entry point's own package."""
        self.files.append(self._context.tree.realpath(path) or path)
        self.open(path, share=share, via="path", late=late, by=posixpath.dirname(path))

    def can_find(self, name: str, caller: MappedFile | None = None) -> bool:
        """Return whether a library is in the process, or the search has a usable file for it."""
        if name in self.process.by_name or self.process.earlier.find(name):
            return True

        program = self.process.program
        requester = caller.requester if caller else program
        return any(hit.binary for hit in self.process.search.find_hits(name, requester, program))

    def would_load(self, name: str) -> bool:
        """Return whether opening a library would succeed, without opening it."""
        attempt = self.fork()
        attempt.open(name)
        return not attempt.problems

    def record_problems(self, *problems: Problem) -> None:
        """Record problems, each once. One that stops the start replaces the same at first use."""
        for problem in problems:
            at_other_time = replace(problem, lazy=not problem.lazy)
            if not problem.lazy and at_other_time in self.problems:
                self.problems.remove(at_other_time)

            if problem not in self.problems and at_other_time not in self.problems:
                self.problems.append(problem)

    def add_observed_libraries(self) -> None:
        """Add the libraries of the real process that the simulation did not predict."""
        if self.unknown or self.observed_files is None:
            return

        for path in sorted(self.observed_files):
            if posixpath.basename(path).startswith("lib") and stem(path):
                load = self.process.dlopen(path, via="observed")
                self._record(load, late=False)

    def open_parts(self) -> None:
        """Open the parts that a library such as cuDNN opens by itself at first use."""
        for library in list(self.libraries):
            component = BY_LIBRARY.get(stem(library.copy.path))
            if component is None or not component.opens_parts:
                continue

            main = self.process.by_name.get(library.name)
            if main is None or stem(library.copy.path) not in component.names:
                continue

            can_find = partial(self.can_find, caller=main)
            opener = PartOpener(self._context.tree, component, main, can_find)
            for part in component.parts:
                name = opener.choose_name(part)
                if name is not None:
                    self._open_part(main, name, is_essential=part in component.essential_parts)

    def finish_entry(self, entry: EntryPoint) -> EntryPoint:
        """Return an entry point with what was recorded, and keep this as its process."""
        self.finished[entry.kind, entry.name] = self
        return replace(
            entry,
            files=tuple(dict.fromkeys(self.files)),
            libraries=tuple(self.libraries),
            problems=tuple(self.problems),
            host_provided=tuple(dict.fromkeys(self.host_provided)),
            host_provided_at_start=dict(self.host_provided_at_start),
            observed=self.observed_files is not None and entry.probe is not None,
            unknown=entry.unknown or self.unknown,
        )

    def _start(self, program: Binary) -> None:
        loader_path = program.elf.interpreter
        if not loader_path:  # it is linked statically
            return
        if "ld-musl" in loader_path and self._context.tree.is_file(loader_path):
            self.unknown = "it uses musl, and only glibc's loader is simulated"
            return
        if self.process.search.loader is None:
            self.record_problems(Problem(kind="missing", consumer=program.path, name=loader_path))
            return

        load = self.process.start(program)
        self._record(load, late=False)
        self.ignored_preloads = load.ignored_preloads
        self.record_problems(*self._diagnose(load, now=False))

        with self._context.gap_on_error("libraries", loader_path):
            self._refuses_execstack = self._is_stack_fixed(load)

    def _open_part(self, main: MappedFile, name: str, is_essential: bool) -> None:
        """Open one part. One that is not essential may lack the libraries that it needs."""
        first_new = len(self.problems)
        self.open(name, caller=main, via="package" if "/" in name else None, late=True)
        if not is_essential:
            self.problems[first_new:] = [
                problem for problem in self.problems[first_new:] if problem.kind != "missing"
            ]

    def _was_seen_to_work(self, load: LoadResult) -> bool:
        if self.observed_files is None or not load.mapped:
            return False
        return load.mapped[0].binary.path in self.observed_files

    def _record(self, load: LoadResult, late: bool) -> None:
        self.libraries += [replace(mapped.library, late=late) for mapped in load.mapped]
        self.host_provided += load.host_provided
        if late:
            return

        for name in load.host_provided:
            consumers = (mapped.binary.path for mapped in load.mapped if name in mapped.absent)
            self.host_provided_at_start.setdefault(name, next(consumers, ""))

    def _diagnose(self, load: LoadResult, now: bool) -> list[Problem]:
        """Return the problems of a load's files, versions and symbols. `now` is RTLD_NOW."""
        analyzer = self._analyzer
        process = self.process
        problems = [analyzer.explain_file_problem(process, problem) for problem in load.problems]

        try:
            for unbound in self._binder.find_unbound(process, load, now):
                problems += analyzer.explain_unbound(process, unbound, load.scope)
            if problems and all(map(_is_missing_in_every_release, problems)):
                problems += analyzer.find_missing_framework_symbols(process, load)
        except DamagedFileError as error:
            problems.append(_blame_library(error.mapped.library, "unreadable", str(error)))
        except (ElfError, Unreadable) as error:
            name = load.mapped[0].library.name
            problems.append(Problem(kind="unreadable", consumer="", name=name, detail=str(error)))

        return problems

    def _is_stack_fixed(self, start: LoadResult) -> bool:
        """Return whether the stack starts out not executable, and dlopen may not change that."""
        if self._read_glibc_release() < _GLIBC_REFUSING_EXECSTACK:
            return False
        if _FORCES_EXECSTACK.search(self._context.env.get("GLIBC_TUNABLES", "")):
            return False
        return not any(_wants_execstack(mapped.binary) for mapped in start.mapped)

    def _read_glibc_release(self) -> tuple[int, ...]:
        libc = self.process.by_name.get("libc.so.6")
        if libc is None:
            return ()

        releases = (
            version_numbers(version)
            for version, _ in find_embedded_versions(BY_NAME["glibc"], libc.binary)
        )
        return next(releases, ())

    def _find_executable_stacks(self, load: LoadResult) -> list[Problem]:
        if not self._refuses_execstack:
            return []

        problems = []
        for mapped in load.mapped:
            if _wants_execstack(mapped.binary):
                detail = "marked" if mapped.binary.elf.executable_stack else "unmarked"
                problems.append(_blame_library(mapped.library, "execstack", detail))

        return problems


def _is_missing_in_every_release(problem: Problem) -> bool:
    return problem.kind == "missing" and not problem.others


def _blame_library(library: Library, kind: ProblemKind, detail: str) -> Problem:
    return Problem(
        kind=kind,
        consumer=library.needed_by,
        name=library.name,
        provider=library.copy,
        detail=detail,
    )


def _wants_execstack(binary: Binary) -> bool:
    """Return whether a file asks for an executable stack. On x86-64, having no mark does too."""
    marked = binary.elf.executable_stack
    if marked is None:
        return binary.machine == "x86_64"
    return marked
