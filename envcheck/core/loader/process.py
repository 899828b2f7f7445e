"""Simulates glibc's loader in one process: which files it maps, in which order, and where it stops.

Unlike the real one it goes on after a failure, so that one run names every fault. `binding` then
checks the symbols and versions of what each step mapped.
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
from envcheck.core.loader.earlier import EarlierLoads
from envcheck.core.loader.host_libraries import is_host_provided
from envcheck.core.loader.search import (
    ENDS_SEARCH,
    Hit,
    HitState,
    Requester,
    Search,
    SearchDirectory,
)

PRELOAD_FILE = "/etc/ld.so.preload"

# Given a library's name, it returns the file that Python code would have loaded beforehand.
Resolver = Callable[[str], Optional[str]]

_FATAL: dict[HitState, ProblemKind] = {"empty": "empty", "invalid": "invalid"}
_PASSED_OVER: dict[HitState, PassedOver] = {
    "dangling": "dangling",
    "loop": "dangling",
    "denied": "denied",
    "foreign": "foreign",
    "stale": "stale",
}


@dataclass(eq=False)
class MappedFile:
    """A file in a process."""

    requester: Requester
    library: Library
    needs: list[MappedFile] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)  # needed, and left to the host or not loadable

    @property
    def binary(self) -> Binary:
        return self.requester.binary

    def closure(self) -> list[MappedFile]:
        """Return this file and all that it loads, breadth first."""
        order = [self]
        for mapped in order:
            _append_new_needs(order, mapped)
        return order


@dataclass
class LoadResult:
    """What the start of a program, or one dlopen, did."""

    mapped: list[MappedFile] = field(default_factory=list)  # the files that are new in the process
    scope: list[MappedFile] = field(default_factory=list)  # where their symbols are looked up
    problems: list[Problem] = field(default_factory=list)
    host_provided: list[str] = field(default_factory=list)
    ignored_preloads: dict[str, str] = field(default_factory=dict)  # the setting, by library


class Process:
    """The files of one simulated process. Call `start` for its program, then `dlopen`."""

    def __init__(self, search: Search) -> None:
        self.search = search
        self.program: Requester | None = None
        self.mapped: list[MappedFile] = []
        self.global_scope: list[MappedFile] = []
        self.by_name: dict[str, MappedFile] = {}
        # The paths of the files seen in the real process, by soname. They overrule the search.
        self.observed: dict[str, str] = {}
        # What the job's other imports have put in the same process. That overrules the search too.
        self.earlier: EarlierLoads[MappedFile] = EarlierLoads()

        self._has_started = False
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
        """Return a copy, in which more can be opened without changing this process."""
        child = copy.copy(self)
        child.mapped = list(self.mapped)
        child.global_scope = list(self.global_scope)
        child.by_name = dict(self.by_name)
        child._fallback_resolver = None
        return child

    def start(self, program: Binary) -> LoadResult:
        """Map a program, its loader, the preloaded libraries, and all that they need."""
        load = LoadResult()
        main = self._map_without_search(program, program.name, load)
        self.program = main.requester

        loader = self.search.loader
        if loader is not None and loader is not program:
            self._map_without_search(loader, loader.soname, load)

        roots = [main]
        for name, setting in self._list_preloads():
            preloaded = self._preload(name, setting, load)
            if preloaded is not None:
                roots.append(preloaded)

        load.scope = self._map_dependencies(roots, load)
        self.global_scope = load.scope
        self._has_started = True
        return load

    def dlopen(
        self,
        name: str,
        *,
        caller: MappedFile | None = None,
        share: bool = False,
        via: Route | None = None,
    ) -> LoadResult:
        """Open a library by name or path.

        `share` is RTLD_GLOBAL, and `via` says why the library is opened by its path.
        """
        load = LoadResult()
        requester = caller.requester if caller else self.program
        root = self._map_library(name, requester, load, known_as=name, inherits_rpath=False)
        if root is None:
            return load

        if via and root in load.mapped:
            opened = Copy(root.binary.path, via)
            root.library = replace(root.library, name=root.binary.soname, copy=opened)

        closure = self._map_dependencies([root], load)
        load.scope = list(dict.fromkeys([*self.global_scope, *self.earlier.global_scope, *closure]))
        if share:
            self.global_scope = load.scope
        return load

    def find_library(self, name: str) -> Binary | None:
        """Return the file that the program has under a name, or else the first that it finds."""
        if name in self.by_name:
            return self.by_name[name].binary

        for hit in self.search.find_hits(name, self.program, self.program):
            if hit.binary:
                return hit.binary
        return None

    def expand_needed_name(self, consumer: MappedFile, name: str) -> str:
        """Return the name that a DT_NEEDED has in the process, which is with its tokens expanded.

        The name of a preload or a dlopen keeps its tokens.
        """
        return self.search.expand_tokens(name, consumer.requester.origin) or name

    def _map_without_search(self, binary: Binary, name: str, load: LoadResult) -> MappedFile:
        """Map the program or its loader, as the kernel does."""
        requester = Requester(binary, origin=posixpath.dirname(binary.path), parent=None)
        library = Library(name, Copy(binary.path, "path"))
        return self._register(requester, library, load)

    def _list_preloads(self) -> list[tuple[str, str]]:
        """Return each library to preload, with the setting that names it."""
        try:
            file_text = re.sub("#.*", "", self.search.tree.text(PRELOAD_FILE) or "")
        except Unreadable:
            file_text = ""

        variable = self.search.env.get("LD_PRELOAD", "")
        preloads = [(name, "LD_PRELOAD") for name in re.split("[ :]", variable) if name]
        preloads += [(name, PRELOAD_FILE) for name in re.split(r"[\s:]", file_text) if name]
        return preloads

    def _preload(self, name: str, setting: str, load: LoadResult) -> MappedFile | None:
        attempt = LoadResult()
        mapped = self._map_library(name, self.program, attempt, known_as=name)
        if attempt.problems:  # the loader prints a line and goes on
            load.ignored_preloads[name] = setting

        if mapped is not None and attempt.mapped:
            preloaded = Copy(mapped.binary.path, via="preload", folder=name, owner=setting)
            mapped.library = replace(mapped.library, copy=preloaded)
            load.mapped.append(mapped)

        return mapped

    def _map_dependencies(self, roots: list[MappedFile], load: LoadResult) -> list[MappedFile]:
        """Map and return the roots' closure. It is breadth first, like `_dl_map_object_deps`."""
        order = list(dict.fromkeys(roots))
        for mapped in order:
            if mapped in load.mapped:
                self._map_needed(mapped, load)
            _append_new_needs(order, mapped)

        return order

    def _map_needed(self, consumer: MappedFile, load: LoadResult) -> None:
        for name in consumer.binary.elf.needed:
            known_as = self.expand_needed_name(consumer, name)
            mapped = self._map_library(name, consumer.requester, load, known_as=known_as)
            if mapped is None:
                consumer.absent.append(name)
            else:
                consumer.needs.append(mapped)

    def _map_library(
        self,
        name: str,
        requester: Requester | None,
        load: LoadResult,
        *,
        known_as: str,
        inherits_rpath: bool = True,
    ) -> MappedFile | None:
        """Return a library, mapped now if need be. If it cannot be, note why in `load`."""
        if known_as in self.by_name:
            return self.by_name[known_as]

        hits = list(self.search.find_hits(name, requester, self.program))
        taken = self._choose_hit(name, hits)

        if taken is not None and taken.binary is not None:
            already_mapped = self._find_mapped(taken.binary)
            if already_mapped is not None:
                self.by_name[known_as] = already_mapped
                return already_mapped

            if self._has_started and taken.binary.elf.no_dlopen:
                detail = "it was linked with -z nodlopen"
                taken = taken._replace(state="invalid", detail=detail, binary=None)

        if taken is None or taken.binary is None:
            self._record_failure(name, requester, load, taken=taken, hits=hits)
            return None

        library = Library(
            name=name,
            copy=taken.copy,
            needed_by=_get_consumer_path(requester),
            hidden=self._list_hidden_copies(hits, taken),
        )
        new_requester = Requester(
            binary=taken.binary,
            origin=posixpath.dirname(taken.opened_path),
            parent=requester if inherits_rpath else None,
        )
        return self._register(new_requester, library, load, known_as=known_as)

    def _choose_hit(self, name: str, hits: list[Hit]) -> Hit | None:
        """Return the file known to be in the process, or else the search's or the fallback's."""
        taken = next((hit for hit in hits if hit.state in ENDS_SEARCH), None)

        known = self._find_known_copy(name)
        if known is not None:
            if taken is not None and self._is_same_file(taken.copy.path, known.path):
                return taken
            route = SearchDirectory(path="", via=known.via, owner=known.owner)
            return self.search.examine(known.path, route) or taken

        if taken is not None or self._fallback_resolver is None:
            return taken

        fallback_path = self._fallback_resolver(name)
        if fallback_path is None:
            return None
        return self.search.examine(fallback_path, SearchDirectory.without_search("package"))

    def _find_known_copy(self, name: str) -> Copy | None:
        """Return the file that was observed under a name, or else that of an earlier import."""
        if name in self.observed:
            return Copy(self.observed[name], via="observed")
        return self.earlier.find(name)

    def _record_failure(
        self,
        name: str,
        requester: Requester | None,
        load: LoadResult,
        *,
        taken: Hit | None,
        hits: list[Hit],
    ) -> None:
        if taken is not None and taken.state in _FATAL:
            refused = Problem(
                kind=_FATAL[taken.state],
                consumer=_get_consumer_path(requester),
                name=name,
                provider=taken.copy,
                better=self._list_hidden_copies(hits, taken),
                detail=taken.detail,
            )
            load.problems.append(refused)
            return

        if is_host_provided(name):
            load.host_provided.append(name)
            return

        passed = {
            hit.opened_path: _PASSED_OVER[hit.state] for hit in hits if hit.state in _PASSED_OVER
        }
        missing = Problem(
            kind="missing",
            consumer=_get_consumer_path(requester),
            name=name,
            searched=self._list_searched_directories(name, requester),
            passed=passed,
        )
        load.problems.append(missing)

    def _list_searched_directories(self, name: str, requester: Requester | None) -> tuple[str, ...]:
        if "/" in name:
            return ()

        directories: list[str] = []
        for stage in self.search.list_stages(name, requester, self.program):
            directories += [posixpath.normpath(directory.path) for directory in stage]

        return tuple(dict.fromkeys(directories))

    def _register(
        self, requester: Requester, library: Library, load: LoadResult, known_as: str = ""
    ) -> MappedFile:
        mapped = MappedFile(requester, library)
        self.mapped.append(mapped)
        load.mapped.append(mapped)

        if known_as:
            self.by_name.setdefault(known_as, mapped)

        # A soname with a token can answer no DT_NEEDED, since those have theirs expanded.
        soname = requester.binary.elf.soname
        if soname and "$" not in soname and not self._is_soname_taken(soname, requester.binary):
            self.by_name.setdefault(soname, mapped)

        return mapped

    def _is_soname_taken(self, soname: str, binary: Binary) -> bool:
        """Return whether an earlier import has loaded another file with this soname."""
        earlier = self.earlier.find(soname)
        return earlier is not None and not self._is_same_file(earlier.path, binary.path)

    def _list_hidden_copies(self, hits: list[Hit], taken: Hit) -> tuple[Copy, ...]:
        """Return the usable files of a search other than the one that is taken."""
        hidden: dict[str, Copy] = {}
        for hit in hits:
            if hit.state == "usable" and not self._is_same_file(hit.copy.path, taken.copy.path):
                hidden.setdefault(hit.copy.path, hit.copy)

        return tuple(hidden.values())

    def _find_mapped(self, binary: Binary) -> MappedFile | None:
        for mapped in self.mapped:
            if mapped.binary.identity == binary.identity:
                return mapped
        return None

    def _is_same_file(self, first_path: str, second_path: str) -> bool:
        if first_path == second_path:
            return True

        first = self.search.binaries.get(first_path)
        second = self.search.binaries.get(second_path)
        return first is not None and second is not None and first.identity == second.identity


def _append_new_needs(order: list[MappedFile], mapped: MappedFile) -> None:
    for need in mapped.needs:
        if need not in order:
            order.append(need)


def _get_consumer_path(requester: Requester | None) -> str:
    return requester.binary.path if requester else ""
