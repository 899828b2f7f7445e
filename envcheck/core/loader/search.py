"""Where glibc's loader looks for a library, in order (`_dl_map_new_object` in elf/dl-load.c).

The `glibc-hwcaps` subdirectories and `$PLATFORM` depend on the CPU that runs the job. Only the
subdirectories that every GPU host takes are searched.
"""

from __future__ import annotations

import posixpath
import re
from typing import Iterator, NamedTuple

from envcheck.core.compat import Literal
from envcheck.core.facts.loading import Copy, Route
from envcheck.core.filesystem import LINK, FileSystem, Unreadable, absolute_path, is_within
from envcheck.core.formats.elf import ElfError, ForeignElf
from envcheck.core.formats.ld_cache import FLAGS, CacheError, read_cache
from envcheck.core.loader.binaries import Binaries, Binary

CACHE_FILE = "/etc/ld.so.cache"

# Best first, as glibc 2.33 and later try them. Many GPU hosts lack x86-64-v4 and power10.
_HWCAPS_LEVELS = {"x86_64": ("x86-64-v3", "x86-64-v2"), "ppc64le": ("power9",)}

# A token of a search path, with braces or without
_TOKEN = re.compile(r"\$(?:\{(ORIGIN|LIB|PLATFORM)\}|(ORIGIN|LIB|PLATFORM)(?!\w))")
_ABSOLUTE_ELEMENT = re.compile(r"/|\$\{?ORIGIN\b")
# The loader's built-in directories are one array of strings, each with its final slash.
_BUILT_IN_DIRECTORIES = rb"(?<![\w./-])(?:(?:/[\w.+-]+)*/lib[\w.+-]*(?:/[\w.+-]+)*/\0)+"

HitState = Literal["usable", "empty", "invalid", "dangling", "loop", "denied", "foreign", "stale"]
# The loader stops at a file in one of these states, and passes over the others.
ENDS_SEARCH = ("usable", "empty", "invalid")


class Requester(NamedTuple):
    """A file in a process, as far as it bears on the search for what it needs."""

    binary: Binary
    origin: str  # the directory that it was opened in, links and all
    parent: Requester | None  # whose DT_NEEDED brought it in


class SearchDirectory(NamedTuple):
    """One directory of a search, and the setting that put it there."""

    path: str
    via: Route
    written: str = ""  # as the setting spells it
    owner: str = ""  # the file whose RPATH or RUNPATH it is in
    entry: int = 0  # its position in LD_LIBRARY_PATH, from 1

    @classmethod
    def without_search(cls, via: Route) -> SearchDirectory:
        """Return the stand-in for a file that is opened by its full path."""
        return cls(path="", via=via)

    def describe_copy(self, path: str) -> Copy:
        """Return the record of a file that is reached through this directory."""
        return Copy(
            path=path, via=self.via, folder=self.written, owner=self.owner, entry=self.entry
        )


class Hit(NamedTuple):
    """Something that the loader comes upon under the name that it searches for."""

    opened_path: str  # the path that it tries, links and all
    copy: Copy
    state: HitState
    detail: str = ""  # why it is refused
    binary: Binary | None = None  # only if it is usable


class Search:
    """The search that one loader makes with one set of environment variables."""

    def __init__(
        self,
        binaries: Binaries,
        loader: Binary | None,
        machine: str,
        env: dict[str, str],
        workdir: str,
    ) -> None:
        self.binaries = binaries
        self.tree = binaries.tree
        self.loader = loader
        self.machine = machine
        self.env = env
        self.workdir = workdir

        self.default_directories = _read_default_directories(loader, machine)
        self._hwcaps = _list_hwcaps_subdirectories(loader, machine)
        self.cache, self.cache_error = _read_cache(self.tree, machine, self._hwcaps)

        self._parsed_paths: dict[tuple[str, str, str, str], list[SearchDirectory]] = {}
        self._listings: dict[str, dict[str, str] | None] = {}

    def find_hits(
        self, name: str, requester: Requester | None, program: Requester | None
    ) -> Iterator[Hit]:
        """Yield all that answers to a name, in the loader's order.

        The loader takes the first hit whose state is in ENDS_SEARCH.
        """
        if "/" in name:
            hit = self._look_at_path(name, requester)
            if hit:
                yield hit
            return

        for stage in self.list_stages(name, requester, program):
            for directory in stage:
                if directory.via == "cache":
                    hit = self._look_in_cache(name)
                else:
                    hit = self._look_in_directory(name, directory)

                if hit:
                    yield hit
                    if hit.state == "loop":  # ELOOP ends this stage, but not the search
                        break

    def list_stages(
        self, name: str, requester: Requester | None, program: Requester | None
    ) -> Iterator[list[SearchDirectory]]:
        """Yield the directories of each RPATH, LD_LIBRARY_PATH, RUNPATH, cache and default."""
        if requester is None or requester.binary.elf.runpath is None:
            for owner in _list_rpath_owners(requester, program):
                yield self._parse_path("rpath", owner.binary.elf.rpath, owner)

        yield self.library_path(program)

        if requester is not None:
            yield self._parse_path("runpath", requester.binary.elf.runpath, requester)

        # -z nodefaultlib also rules out what the cache has in the default directories.
        uses_defaults = requester is None or not requester.binary.elf.no_default_directories
        if uses_defaults or not self._is_cached_in_default_directory(name):
            yield [SearchDirectory(CACHE_FILE, "cache")]
        if uses_defaults:
            yield [
                SearchDirectory(path, "default", written=path) for path in self.default_directories
            ]

    def library_path(self, program: Requester | None = None) -> list[SearchDirectory]:
        """Return the directories of LD_LIBRARY_PATH, in which `$ORIGIN` is the program's."""
        return self._parse_path("ld_library_path", self.env.get("LD_LIBRARY_PATH"), program)

    def expand_tokens(self, text: str, origin: str) -> str | None:
        """Replace `$ORIGIN` and `$LIB`. Return None if the value of a token is not known."""
        values = {
            "ORIGIN": origin,
            "LIB": re.sub("^/(usr/)?", "", self.default_directories[0]),
            "PLATFORM": "",
        }
        if not all(values[braced or bare] for braced, bare in _TOKEN.findall(text)):
            return None
        return _TOKEN.sub(lambda token: values[token.group(1) or token.group(2)], text)

    def examine(self, path: str, directory: SearchDirectory) -> Hit | None:
        """Return what the loader makes of one path, or None if nothing is there."""
        try:
            real_path = self.tree.realpath(path)
            node = self.tree.lstat(path)
            if real_path is not None:
                return self._examine_file(path, directory.describe_copy(real_path))

            if self.tree.has_link_loop(path):
                return Hit(path, directory.describe_copy(path), "loop")
            if node is not None and node.kind == LINK:
                return Hit(path, directory.describe_copy(path), "dangling")
            return None
        except Unreadable as error:
            return Hit(path, directory.describe_copy(path), "denied", detail=error.reason)

    def _examine_file(self, opened: str, copy: Copy) -> Hit:
        if not self.tree.is_file(copy.path):
            return Hit(opened, copy, "invalid", detail="it is not a file")

        try:
            binary = self.binaries.load(copy.path)
        except ForeignElf:
            return Hit(opened, copy, "foreign")
        except ElfError as error:
            node = self.tree.stat(copy.path)
            state: HitState = "invalid" if node and node.size else "empty"
            return Hit(opened, copy, state, detail=str(error))

        if binary.machine != self.machine:
            return Hit(opened, copy, "foreign")
        if binary.elf.is_program:
            return Hit(opened, copy, "invalid", detail="it is a program, not a library")
        if not binary.elf.tags:
            detail = "it has no dynamic section, like a file of debug information"
            return Hit(opened, copy, "invalid", detail=detail)
        return Hit(opened, copy, "usable", binary=binary)

    def _is_cached_in_default_directory(self, name: str) -> bool:
        cached_path = self.cache.get(name, "")
        return any(is_within(cached_path, directory) for directory in self.default_directories)

    def _look_at_path(self, written: str, requester: Requester | None) -> Hit | None:
        origin = requester.origin if requester else ""
        path = self.expand_tokens(written, origin)
        if not path:
            return None
        return self.examine(
            absolute_path(path, self.workdir), SearchDirectory.without_search("path")
        )

    def _look_in_cache(self, name: str) -> Hit | None:
        path = self.cache.get(name)
        if path is None:
            return None

        directory = SearchDirectory(CACHE_FILE, "cache", written=posixpath.dirname(path))
        return self.examine(path, directory) or Hit(path, Copy(path, "cache"), "stale")

    def _look_in_directory(self, name: str, directory: SearchDirectory) -> Hit | None:
        listing = self._list_directory(directory.path)

        if listing and "glibc-hwcaps" in listing:
            for subdirectory in self._hwcaps:
                hit = self.examine(posixpath.join(directory.path, subdirectory, name), directory)
                if hit and hit.state in ENDS_SEARCH:
                    return hit

        # An empty listing may be that of a directory that leads nowhere. The loader drops such a
        # one if it is absolute, but tries a relative one each time.
        is_unlisted = listing is not None and name not in listing
        if is_unlisted and (listing or _ABSOLUTE_ELEMENT.match(directory.written)):
            return None

        return self.examine(posixpath.join(directory.path, name), directory)

    def _list_directory(self, path: str) -> dict[str, str] | None:
        """Return a directory's entries, or None if they cannot be read. Its files may yet open."""
        if path not in self._listings:
            try:
                self._listings[path] = self.tree.entries(path)
            except Unreadable:
                self._listings[path] = None
        return self._listings[path]

    def _parse_path(
        self, via: Route, value: str | None, owner: Requester | None
    ) -> list[SearchDirectory]:
        """Return the directories of an RPATH, a RUNPATH or LD_LIBRARY_PATH."""
        if not value:
            return []

        is_variable = via == "ld_library_path"
        origin = owner.origin if owner else ""
        owner_path = owner.binary.path if owner and not is_variable else ""

        key = (via, value, origin, owner_path)
        if key in self._parsed_paths:
            return self._parsed_paths[key]

        directories = []
        separators = "[:;]" if is_variable else ":"
        for position, written in enumerate(re.split(separators, value), start=1):
            expanded = self.expand_tokens(written, origin)
            if expanded is None:
                continue

            directory = SearchDirectory(
                path=absolute_path(expanded, self.workdir),
                via=via,
                written=written,
                owner=owner_path,
                entry=position if is_variable else 0,
            )
            directories.append(directory)

        self._parsed_paths[key] = directories
        return directories


def _list_rpath_owners(requester: Requester | None, program: Requester | None) -> list[Requester]:
    """Return the files whose RPATH counts: the requester, those that needed it, and the program."""
    owners = []
    while requester is not None:
        owners.append(requester)
        requester = requester.parent

    if program is not None and (not owners or owners[-1] is not program):
        owners.append(program)
    return owners


def _search_loader(loader: Binary | None, pattern: bytes) -> bytes | None:
    """Return the first match in the loader's constant data, if there is a loader to read."""
    if loader is None:
        return None

    try:
        match = loader.search(pattern)
    except (ElfError, Unreadable):
        return None
    return match.group() if match else None


def _read_default_directories(loader: Binary | None, machine: str) -> tuple[str, ...]:
    """Return the directories that are built into a loader, or else the usual ones."""
    built_in = _search_loader(loader, _BUILT_IN_DIRECTORIES)
    if built_in:
        directories = built_in.decode().split("\0")[:-1]
        return tuple(directory.rstrip("/") for directory in directories)

    multiarch = f"{machine.replace('ppc', 'powerpc')}-linux-gnu"
    return (
        f"/lib/{multiarch}",
        f"/usr/lib/{multiarch}",
        "/lib64",
        "/usr/lib64",
        "/lib",
        "/usr/lib",
    )


def _list_hwcaps_subdirectories(loader: Binary | None, machine: str) -> tuple[str, ...]:
    if not _search_loader(loader, rb"glibc-hwcaps"):
        return ()
    return tuple(f"glibc-hwcaps/{level}" for level in _HWCAPS_LEVELS.get(machine, ()))


def _read_cache(
    tree: FileSystem, machine: str, hwcaps: tuple[str, ...]
) -> tuple[dict[str, str], str]:
    """Return the path that ld.so.cache gives for each name, and the error if it cannot be read."""
    try:
        data = tree.read(CACHE_FILE)
        if data is None:
            return {}, ""
        entries = read_cache(data)
    except CacheError as error:
        return {}, str(error)
    except Unreadable as error:
        return {}, error.reason

    # Both loops go from worst to best, so that the better entry overwrites the other.
    native = [entry for entry in reversed(entries) if entry.flags == FLAGS.get(machine)]
    paths = {entry.name: entry.path for entry in native if not entry.hwcap}
    for subdirectory in reversed(hwcaps):
        for entry in native:
            if entry.hwcap and f"/{subdirectory}/" in entry.path:
                paths[entry.name] = entry.path

    return paths, ""
