"""The process of one entry point, built up load by load, with what went wrong on the way."""

from __future__ import annotations

import copy
import posixpath
import re
from dataclasses import replace
from typing import Dict, Iterator, Tuple

from envcheck.core.components.table import BY_LIBRARY, BY_NAME, ESSENTIAL_PARTS
from envcheck.core.components.versions import from_bytes
from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import EntryPoint, Library, Problem, Route
from envcheck.core.filesystem import Unreadable
from envcheck.core.formats.elf import ElfError
from envcheck.core.formats.sonames import library_name, stem
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.binding import Binder, Damaged
from envcheck.core.loader.diagnosis import LoadErrorAnalyzer
from envcheck.core.loader.process import Load, Mapped, Process
from envcheck.core.version import numbers

REFUSES_EXECSTACK = (2, 41)  # from this glibc on, dlopen no longer makes the stack executable

Finished = Dict[Tuple[str, str], "LoadSimulation"]


class LoadSimulation:
    def __init__(
        self,
        context: TargetContext,
        analyzer: LoadErrorAnalyzer,
        program: Binary | None,
        finished: Finished | None = None,
    ) -> None:
        """`program` is None if it is not known, and then nothing is loaded to begin with."""
        self._context = context
        self._analyzer = analyzer
        self._binder = Binder()
        # The process of each entry point, by its kind and name. All of a target's replays share it.
        self.finished = {} if finished is None else finished
        self.process = Process(context.search_for(program))
        self.libraries: list[Library] = []
        self.problems: list[Problem] = []
        self.host_provided: list[str] = []
        self.host_provided_at_start: dict[str, str] = {}
        self.files: list[str] = []
        self.seen: frozenset[str] | None = None
        self.ignored_preloads: dict[str, str] = {}
        self.unknown = ""
        self._refuses_execstack = False
        if program is not None:
            self._start(program)

    def fork(self) -> LoadSimulation:
        """The same process, with nothing recorded yet."""
        twin = copy.copy(self)
        twin.process = self.process.fork()
        twin.libraries, twin.problems, twin.host_provided, twin.files = [], [], [], []
        twin.host_provided_at_start = {}
        return twin

    def another(self, program: Binary) -> LoadSimulation:
        """A new process on the same target."""
        return LoadSimulation(self._context, self._analyzer, program, self.finished)

    def observe(self, maps: tuple[str, ...]) -> None:
        """From here on, what was seen in the real process overrules the search."""
        self.seen = frozenset(maps)
        binaries = filter(None, map(self._context.binaries.get, maps))
        self.process.observed = {binary.soname: binary.path for binary in binaries}

    def open(
        self,
        name: str,
        *,
        caller: Mapped | None = None,
        share: bool = False,
        via: Route | None = None,
        late: bool = False,
        by: str = "",
    ) -> None:
        """`by` is the package whose Python code asks for it, where no library does."""
        if self.unknown:
            return
        load = self.process.dlopen(name, caller=caller, share=share, via=via)
        self._record(load, late)
        if self.seen is not None and load.mapped and load.mapped[0].binary.path in self.seen:
            return  # it did load
        problems = self._diagnose(load, now=True) or list(self._executable_stacks(load))
        for problem in problems:
            consumer = by if problem.name == name and caller is None else problem.consumer
            self.fail(replace(problem, consumer=consumer, lazy=late))

    def open_own(self, path: str, *, share: bool = False, late: bool = False) -> None:
        """A native file of the package itself."""
        self.files.append(self._context.tree.real(path) or path)
        self.open(path, share=share, via="path", late=late, by=posixpath.dirname(path))

    def finds(self, name: str, caller: Mapped | None = None) -> bool:
        program = self.process.program
        hits = self.process.search.hits(name, caller.requester if caller else program, program)
        return name in self.process.by_name or any(hit.binary for hit in hits)

    def would_load(self, name: str) -> bool:
        attempt = self.fork()
        attempt.open(name)
        return not attempt.problems

    def fail(self, *problems: Problem) -> None:
        for problem in problems:
            twin = replace(problem, lazy=not problem.lazy)
            if not problem.lazy and twin in self.problems:
                self.problems.remove(twin)
            if problem not in self.problems and twin not in self.problems:
                self.problems.append(problem)

    def add_what_was_seen(self) -> None:
        """The libraries of the real process that nothing here predicted."""
        for path in sorted(self.seen or ()):
            if posixpath.basename(path).startswith("lib") and stem(path) and not self.unknown:
                self._record(self.process.dlopen(path, via="observed"), late=False)

    def open_parts(self) -> None:
        """cuDNN opens the rest of itself at first use: by its exact release, or else by soname."""
        for library in list(self.libraries):
            spec, name = BY_LIBRARY.get(stem(library.copy.path)), library_name(library.copy.path)
            main = self.process.by_name.get(library.name)
            if not (spec and spec.opens_parts and name and name.stem in spec.names and main):
                continue
            for part in spec.parts:
                names = [
                    f"{part}.so.{suffix}" for suffix in (name.suffix, name.suffix.partition(".")[0])
                ]
                found = next((n for n in names if self.finds(n, main)), None)
                if found or (
                    part in ESSENTIAL_PARTS
                    and main.binary.search(re.escape(part).encode() + rb"\.so")
                ):
                    before = len(self.problems)
                    self.open(found or names[1], caller=main, late=True)
                    if part not in ESSENTIAL_PARTS:
                        self.problems[before:] = [
                            p for p in self.problems[before:] if p.kind != "missing"
                        ]

    def entry(self, entry: EntryPoint) -> EntryPoint:
        self.finished[entry.kind, entry.name] = self
        return replace(
            entry,
            files=tuple(dict.fromkeys(self.files)),
            libraries=tuple(self.libraries),
            problems=tuple(self.problems),
            host_provided=tuple(dict.fromkeys(self.host_provided)),
            host_provided_at_start=dict(self.host_provided_at_start),
            observed=self.seen is not None and entry.probe is not None,
            unknown=entry.unknown or self.unknown,
        )

    def _start(self, program: Binary) -> None:
        loader = program.elf.interpreter
        if loader and "ld-musl" in loader and self._context.tree.is_file(loader):
            self.unknown = "it uses musl, and only glibc's loader is replayed"
        elif loader and self.process.search.loader is None:
            self.fail(Problem("missing", program.path, loader))
        elif loader:
            load = self.process.start(program)
            self._record(load, late=False)
            self.ignored_preloads = load.ignored_preloads
            self.fail(*self._diagnose(load, now=False))
            with self._context.looking("libraries", loader):
                self._refuses_execstack = self._stack_is_fixed(load)

    def _record(self, load: Load, late: bool) -> None:
        self.libraries += [replace(mapped.library, late=late) for mapped in load.mapped]
        self.host_provided += load.host_provided
        if late:
            return

        for name in load.host_provided:
            consumers = (mapped.binary.path for mapped in load.mapped if name in mapped.absent)
            self.host_provided_at_start.setdefault(name, next(consumers, ""))

    def _diagnose(self, load: Load, now: bool) -> list[Problem]:
        problems = [self._analyzer.of_file(self.process, problem) for problem in load.problems]
        try:
            for unbound in self._binder.unbound(self.process, load, now):
                problems += self._analyzer.of_symbols(self.process, unbound, load.scope)
            if problems and all(
                problem.kind == "missing" and not problem.others for problem in problems
            ):
                problems += self._analyzer.of_framework(self.process, load)
        except Damaged as error:
            library = error.mapped.library
            problems.append(
                Problem(
                    "unreadable", library.needed_by, library.name, library.copy, detail=str(error)
                )
            )
        except (ElfError, Unreadable) as error:
            problems.append(
                Problem("unreadable", "", load.mapped[0].library.name, detail=str(error))
            )
        return problems

    def _stack_is_fixed(self, start: Load) -> bool:
        libc = self.process.by_name.get("libc.so.6")
        release = (
            next((numbers(version) for version, _ in from_bytes(BY_NAME["glibc"], libc.binary)), ())
            if libc
            else ()
        )
        forced = re.search(
            r"(^|:)glibc\.rtld\.execstack=2(:|$)", self._context.env.get("GLIBC_TUNABLES", "")
        )
        return (
            release >= REFUSES_EXECSTACK
            and not forced
            and not any(_wants_execstack(m.binary) for m in start.mapped)
        )

    def _executable_stacks(self, load: Load) -> Iterator[Problem]:
        for mapped in load.mapped if self._refuses_execstack else ():
            if _wants_execstack(mapped.binary):
                library = mapped.library
                detail = "marked" if mapped.binary.elf.executable_stack else "unmarked"
                yield Problem(
                    "execstack", library.needed_by, library.name, library.copy, detail=detail
                )


def _wants_execstack(binary: Binary) -> bool:
    marked = binary.elf.executable_stack
    return binary.machine == "x86_64" if marked is None else marked
