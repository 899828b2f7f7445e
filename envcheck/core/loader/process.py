"""A replay of glibc's loader for one process: which files it maps, in which order, and where it would stop.

Unlike the real one it goes on after a failure, so that one run names every fault. `binding` then checks the
symbols and versions of what each step mapped.
"""

from __future__ import annotations

import contextlib
import copy
import posixpath
import re
from dataclasses import dataclass, field, replace
from typing import Callable, Iterator, Optional

from envcheck.core.facts.loading import Copy, Library, PassedOver, Problem, ProblemKind, Route
from envcheck.core.filesystem import Unreadable
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.host_libraries import is_host_provided
from envcheck.core.loader.search import Hit, HitState, Requester, Search, SearchDirectory

PRELOAD_FILE = "/etc/ld.so.preload"
# Given a library's name, it returns the file that Python code would have loaded beforehand.
Resolver = Callable[[str], Optional[str]]

TAKEN = ("usable", "empty", "invalid")
_FATAL: dict[HitState, ProblemKind] = {"empty": "empty", "invalid": "invalid"}
_PASSED_OVER: dict[HitState, PassedOver] = {
    "dangling": "dangling",
    "loop": "dangling",
    "denied": "denied",
    "foreign": "foreign",
    "stale": "stale",
}


@dataclass(eq=False)
class Mapped:
    """A file in a process."""

    requester: Requester
    library: Library
    needs: list[Mapped] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)  # needed, and left to the host or not loadable

    @property
    def binary(self) -> Binary:
        return self.requester.binary

    def closure(self) -> list[Mapped]:
        """Itself and all that it loads, breadth first."""
        order = [self]
        for mapped in order:
            order.extend(need for need in dict.fromkeys(mapped.needs) if need not in order)
        return order


@dataclass
class Load:
    """What the start of a program, or one dlopen, did."""

    mapped: list[Mapped] = field(default_factory=list)  # newly
    scope: list[Mapped] = field(default_factory=list)  # where their symbols are looked up
    problems: list[Problem] = field(default_factory=list)
    host_provided: list[str] = field(default_factory=list)
    ignored_preloads: dict[str, str] = field(default_factory=dict)


class Process:
    def __init__(self, search: Search) -> None:
        self.search = search
        self.program: Requester | None = None
        self.mapped: list[Mapped] = []
        self.global_scope: list[Mapped] = []
        self.by_name: dict[str, Mapped] = {}
        self._started = False
        # Files seen in the real process, by soname. They overrule the search.
        self.observed: dict[str, str] = {}
        self._fallback_resolver: Resolver | None = None

    @contextlib.contextmanager
    def falling_back_on(self, resolver: Resolver) -> Iterator[None]:
        """Ask a resolver for each library that the search does not find, until the exit."""
        previous = self._fallback_resolver
        self._fallback_resolver = resolver
        try:
            yield
        finally:
            self._fallback_resolver = previous

    def fork(self) -> Process:
        twin = copy.copy(self)
        twin._fallback_resolver = None
        twin.mapped, twin.global_scope, twin.by_name = (
            list(self.mapped),
            list(self.global_scope),
            dict(self.by_name),
        )
        return twin

    def start(self, program: Binary) -> Load:
        load = Load()
        self.program = Requester(program, posixpath.dirname(program.path), None)
        main = self._add(self.program, Library(program.name, Copy(program.path, "path")), load, ())
        loader = self.search.loader
        if loader is not None and loader is not program:
            itself = Requester(loader, posixpath.dirname(loader.path), None)
            self._add(itself, Library(loader.soname, Copy(loader.path, "path")), load, ())
        preloaded = [self._preload(name, setting, load) for name, setting in self._preloads()]
        self.global_scope = load.scope = self._close_over([main, *filter(None, preloaded)], load)
        self._started = True
        return load

    def dlopen(
        self,
        name: str,
        *,
        caller: Mapped | None = None,
        share: bool = False,
        via: Route | None = None,
    ) -> Load:
        """Open a library by name or path. `share` is RTLD_GLOBAL; `via` says why it is opened by path."""
        load = Load()
        root = self._find(
            name, caller.requester if caller else self.program, load, name, inherit=False
        )
        if root is None:
            return load
        if via and root in load.mapped:
            root.library = replace(
                root.library, name=root.binary.soname, copy=Copy(root.binary.path, via)
            )
        closure = self._close_over([root], load)
        load.scope = self.global_scope + [
            mapped for mapped in closure if mapped not in self.global_scope
        ]
        if share:
            self.global_scope = load.scope
        return load

    def would_take(self, name: str) -> Binary | None:
        """The file that the program would get under a name: one that it has already, or else the first found."""
        if name in self.by_name:
            return self.by_name[name].binary
        return next(
            (
                hit.binary
                for hit in self.search.hits(name, self.program, self.program)
                if hit.binary
            ),
            None,
        )

    def needed_name(self, mapped: Mapped, name: str) -> str:
        """The name that a DT_NEEDED goes by in the process. A preload or a dlopen keeps its tokens."""
        return self.search.expand(name, mapped.requester.origin) or name

    def _preloads(self) -> list[tuple[str, str]]:
        try:
            listed = re.sub("#.*", "", self.search.tree.text(PRELOAD_FILE) or "")
        except Unreadable:
            listed = ""
        named = [
            (name, "LD_PRELOAD") for name in re.split("[ :]", self.search.env.get("LD_PRELOAD", ""))
        ]
        named += [(name, PRELOAD_FILE) for name in re.split(r"[\s:]", listed)]
        return [pair for pair in named if pair[0]]

    def _preload(self, name: str, setting: str, load: Load) -> Mapped | None:
        attempt = Load()
        found = self._find(name, self.program, attempt, name)
        if attempt.problems:  # the loader prints a line and goes on
            load.ignored_preloads[name] = setting
        if found is not None and attempt.mapped:
            found.library = replace(
                found.library, copy=Copy(found.binary.path, "preload", name, setting)
            )
            load.mapped.append(found)
        return found

    def _close_over(self, roots: list[Mapped], load: Load) -> list[Mapped]:
        """Breadth first, as `_dl_map_object_deps` goes."""
        order = list(dict.fromkeys(roots))
        for mapped in order:
            if mapped in load.mapped:
                for name in mapped.binary.elf.needed:
                    found = self._find(name, mapped.requester, load, self.needed_name(mapped, name))
                    if found is None:
                        mapped.absent.append(name)
                    else:
                        mapped.needs.append(found)
            order.extend(need for need in dict.fromkeys(mapped.needs) if need not in order)
        return order

    def _find(
        self,
        name: str,
        requester: Requester | None,
        load: Load,
        known_as: str,
        inherit: bool = True,
    ) -> Mapped | None:
        if known_as in self.by_name:
            return self.by_name[known_as]
        hits = list(self.search.hits(name, requester, self.program))
        taken = self._choose(name, hits)
        consumer = requester.binary.path if requester else ""
        twin = self._same_file(taken.binary) if taken and taken.binary else None
        if twin is not None:
            self.by_name[known_as] = twin
            return twin
        if self._started and taken and taken.binary and taken.binary.elf.no_dlopen:
            taken = taken._replace(
                state="invalid", detail="it was linked with -z nodlopen", binary=None
            )
        if taken is None or taken.binary is None:
            self._fail(name, consumer, taken, hits, requester, load)
            return None
        library = Library(name, taken.copy, consumer, self._other_files(hits, taken))
        found = Requester(
            taken.binary, posixpath.dirname(taken.opened), requester if inherit else None
        )
        return self._add(found, library, load, (known_as,))

    def _choose(self, name: str, hits: list[Hit]) -> Hit | None:
        taken = next((hit for hit in hits if hit.state in TAKEN), None)
        seen = self.observed.get(name)
        if seen is not None and (taken is None or not self._is_same(taken.copy.path, seen)):
            return self.search.examine(seen, SearchDirectory("", "observed")) or taken
        path = self._fallback_resolver(name) if taken is None and self._fallback_resolver else None
        return taken if path is None else self.search.examine(path, SearchDirectory("", "package"))

    def _fail(
        self,
        name: str,
        consumer: str,
        taken: Hit | None,
        hits: list[Hit],
        requester: Requester | None,
        load: Load,
    ) -> None:
        if taken is not None and taken.state in _FATAL:
            better = self._other_files(hits, taken)
            load.problems.append(
                Problem(
                    _FATAL[taken.state],
                    consumer,
                    name,
                    taken.copy,
                    better=better,
                    detail=taken.detail,
                )
            )
        elif is_host_provided(name):
            load.host_provided.append(name)
        else:
            stages = [] if "/" in name else self.search.stages(name, requester, self.program)
            searched = dict.fromkeys(
                posixpath.normpath(place.folder) for stage in stages for place in stage
            )
            passed = {
                hit.opened: _PASSED_OVER[hit.state] for hit in hits if hit.state in _PASSED_OVER
            }
            load.problems.append(
                Problem("missing", consumer, name, searched=tuple(searched), passed=passed)
            )

    def _add(
        self, requester: Requester, library: Library, load: Load, names: tuple[str, ...]
    ) -> Mapped:
        mapped = Mapped(requester, library)
        soname = requester.binary.elf.soname or ""
        for name in filter(
            None, (*names, "" if "$" in soname else soname)
        ):  # no DT_NEEDED keeps its tokens
            self.by_name.setdefault(name, mapped)
        self.mapped.append(mapped)
        load.mapped.append(mapped)
        return mapped

    def _other_files(self, hits: list[Hit], taken: Hit) -> tuple[Copy, ...]:
        others: dict[str, Copy] = {}
        for hit in hits:
            if hit.state == "usable" and not self._is_same(hit.copy.path, taken.copy.path):
                others.setdefault(hit.copy.path, hit.copy)
        return tuple(others.values())

    def _same_file(self, binary: Binary) -> Mapped | None:
        return next(
            (mapped for mapped in self.mapped if mapped.binary.identity == binary.identity), None
        )

    def _is_same(self, path: str, other: str) -> bool:
        one, two = self.search.binaries.get(path), self.search.binaries.get(other)
        return path == other or (
            one is not None and two is not None and one.identity == two.identity
        )
