"""Where glibc's loader looks for a library, in order (`_dl_map_new_object` in elf/dl-load.c).

The `glibc-hwcaps` subfolders and `$PLATFORM` depend on the CPU that runs the job. Only the subfolders that every
GPU host takes are searched.
"""

from __future__ import annotations

import posixpath
import re
from typing import Iterator, NamedTuple

from envcheck.core.compat import Literal
from envcheck.core.facts.loading import Copy, Route
from envcheck.core.filesystem import LINK, FileSystem, Unreadable, absolute, within
from envcheck.core.formats.elf import ElfError, ForeignElf
from envcheck.core.formats.ld_cache import FLAGS, CacheError, read_cache
from envcheck.core.loader.binaries import Binaries, Binary

CACHE = "/etc/ld.so.cache"
# Best first, as glibc 2.33 and later try them. Many GPU hosts lack x86-64-v4 and power10.
_HWCAPS = {"x86_64": ("x86-64-v3", "x86-64-v2"), "ppc64le": ("power9",)}
_TOKEN = re.compile(r"\$(?:\{(ORIGIN|LIB|PLATFORM)\}|(ORIGIN|LIB|PLATFORM)(?!\w))")
_ABSOLUTE = re.compile(r"/|\$\{?ORIGIN\b")
# The loader's built-in folders are one array of strings, each with its final slash.
_BUILT_IN = rb"(?<![\w./-])(?:(?:/[\w.+-]+)*/lib[\w.+-]*(?:/[\w.+-]+)*/\0)+"


class Requester(NamedTuple):
    """A file in a process, as far as it bears on the search for what it needs."""

    binary: Binary
    origin: str  # the folder that it was opened in, links and all
    parent: Requester | None  # whose DT_NEEDED brought it in


class SearchDirectory(NamedTuple):
    """One folder of a search, and the setting that put it there."""

    folder: str
    via: Route
    written: str = ""
    owner: str = ""
    entry: int = 0


# The search ends at a file that is usable, empty or invalid, and passes over the others.
HitState = Literal["usable", "empty", "invalid", "dangling", "loop", "denied", "foreign", "stale"]


class Hit(NamedTuple):
    """Something under the searched name."""

    opened: str
    copy: Copy
    state: HitState
    detail: str = ""
    binary: Binary | None = None


class Search:
    """The search as one loader and one environment make it."""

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
        self.default = _default_folders(loader, machine)
        self._hwcaps = _hwcaps(loader, machine)
        self.cache, self.cache_error = _read_cache(self.tree, machine, self._hwcaps)
        self._places: dict[tuple[str, str, str, str], list[SearchDirectory]] = {}
        self._listings: dict[str, dict[str, str] | None] = {}

    def hits(
        self, name: str, requester: Requester | None, program: Requester | None
    ) -> Iterator[Hit]:
        """All that answers to `name`, in the loader's order. It takes the first that is not passed over."""
        if "/" in name:
            path = self.expand(name, requester.origin if requester else "")
            hit = (
                self.examine(absolute(path, self.workdir), SearchDirectory("", "path"))
                if path
                else None
            )
            yield from [hit] if hit else []
            return
        for places in self.stages(name, requester, program):
            for place in places:
                hit = self._in_cache(name) if place.via == "cache" else self._in_folder(name, place)
                if hit:
                    yield hit
                    if hit.state == "loop":  # ELOOP ends this list of folders, but not the search
                        break

    def stages(
        self, name: str, requester: Requester | None, program: Requester | None
    ) -> Iterator[list[SearchDirectory]]:
        elf = requester.binary.elf if requester else None
        if elf is None or elf.runpath is None:
            for owner in _inherited(requester, program):
                yield self._split("rpath", owner.binary.elf.rpath, owner)
        yield self.library_path(program)
        if requester and elf:
            yield self._split("runpath", elf.runpath, requester)
        defaults = not (elf and elf.no_default_folders)
        if defaults or not any(within(self.cache.get(name, ""), folder) for folder in self.default):
            yield [SearchDirectory(CACHE, "cache")]
        if defaults:
            yield [SearchDirectory(folder, "default", folder) for folder in self.default]

    def library_path(self, program: Requester | None = None) -> list[SearchDirectory]:
        return self._split("ld_library_path", self.env.get("LD_LIBRARY_PATH"), program)

    def expand(self, text: str, origin: str) -> str | None:
        """With `$ORIGIN` and `$LIB` replaced; None if it holds a token whose value is not known."""
        values = {"ORIGIN": origin, "LIB": re.sub("^/(usr/)?", "", self.default[0]), "PLATFORM": ""}
        if not all(values[braced or bare] for braced, bare in _TOKEN.findall(text)):
            return None
        return _TOKEN.sub(lambda token: values[token.group(1) or token.group(2)], text)

    def examine(self, path: str, place: SearchDirectory) -> Hit | None:
        """What the loader makes of one path; None if nothing is there."""

        def hit(
            state: HitState, real: str = path, detail: str = "", binary: Binary | None = None
        ) -> Hit:
            return Hit(
                path,
                Copy(real, place.via, place.written, place.owner, place.entry),
                state,
                detail,
                binary,
            )

        try:
            real, node = self.tree.real(path), self.tree.lstat(path)
            if real is None:
                if self.tree.loops(path):
                    return hit("loop")
                return hit("dangling") if node is not None and node.kind == LINK else None
            if not self.tree.is_file(real):
                return hit("invalid", real, "it is not a file")
            try:
                binary = self.binaries.load(real)
            except ForeignElf:
                return hit("foreign", real)
            except ElfError as error:
                node = self.tree.stat(real)
                return hit("invalid" if node and node.size else "empty", real, str(error))
        except Unreadable as error:
            return hit("denied", path, error.reason)
        if binary.machine != self.machine:
            return hit("foreign", real)
        if binary.elf.is_program:
            return hit("invalid", real, "it is a program, not a library")
        if not binary.elf.tags:
            return hit(
                "invalid", real, "it has no dynamic section, like a file of debug information"
            )
        return hit("usable", real, binary=binary)

    def _in_cache(self, name: str) -> Hit | None:
        path = self.cache.get(name)
        if path is None:
            return None
        hit = self.examine(path, SearchDirectory(CACHE, "cache", posixpath.dirname(path)))
        return hit or Hit(path, Copy(path, "cache"), "stale")

    def _in_folder(self, name: str, place: SearchDirectory) -> Hit | None:
        if place.folder not in self._listings:
            try:
                self._listings[place.folder] = self.tree.entries(place.folder)
            except Unreadable:  # its files may still open
                self._listings[place.folder] = None
        listing = self._listings[place.folder]
        for subfolder in self._hwcaps if listing and "glibc-hwcaps" in listing else ():
            hit = self.examine(posixpath.join(place.folder, subfolder, name), place)
            if hit and hit.state in ("usable", "empty", "invalid"):
                return hit
        # The loader drops an absolute folder that leads nowhere, but tries a relative one each time.
        if (
            listing is not None
            and name not in listing
            and (listing or _ABSOLUTE.match(place.written))
        ):
            return None
        return self.examine(posixpath.join(place.folder, name), place)

    def _split(
        self, via: Route, value: str | None, owner: Requester | None
    ) -> list[SearchDirectory]:
        if not value:
            return []
        from_env = via == "ld_library_path"
        key = (
            via,
            value,
            owner.origin if owner else "",
            owner.binary.path if owner and not from_env else "",
        )
        if key not in self._places:
            self._places[key] = []
            for entry, written in enumerate(re.split("[:;]" if from_env else ":", value), 1):
                folder = self.expand(written, key[2])
                if folder is not None:
                    place = SearchDirectory(
                        absolute(folder, self.workdir),
                        via,
                        written,
                        key[3],
                        entry if from_env else 0,
                    )
                    self._places[key].append(place)
        return self._places[key]


def _inherited(requester: Requester | None, program: Requester | None) -> Iterator[Requester]:
    """Whose RPATH counts: the requester, those that needed it, and the program."""
    last = None
    while requester is not None:
        yield requester
        last, requester = requester, requester.parent
    if program is not None and last is not program:
        yield program


def _default_folders(loader: Binary | None, machine: str) -> tuple[str, ...]:
    try:
        found = loader.search(_BUILT_IN) if loader else None
    except (ElfError, Unreadable):
        found = None
    if found:
        return tuple(folder.rstrip("/") for folder in found.group().decode().split("\0")[:-1])
    multiarch = f"{machine.replace('ppc', 'powerpc')}-linux-gnu"
    return (
        f"/lib/{multiarch}",
        f"/usr/lib/{multiarch}",
        "/lib64",
        "/usr/lib64",
        "/lib",
        "/usr/lib",
    )


def _hwcaps(loader: Binary | None, machine: str) -> tuple[str, ...]:
    try:
        known = loader is not None and loader.search(rb"glibc-hwcaps") is not None
    except (ElfError, Unreadable):
        known = False
    return tuple(f"glibc-hwcaps/{level}" for level in _HWCAPS.get(machine, ()) if known)


def _read_cache(
    tree: FileSystem, machine: str, hwcaps: tuple[str, ...]
) -> tuple[dict[str, str], str]:
    try:
        data = tree.read(CACHE)
        entries = [] if data is None else read_cache(data)
    except CacheError as error:
        return {}, str(error)
    except Unreadable as error:
        return {}, error.reason
    native = [entry for entry in reversed(entries) if entry.flags == FLAGS.get(machine)]
    cache = {entry.name: entry.path for entry in native if not entry.hwcap}
    for subfolder in reversed(hwcaps):
        cache.update(
            (entry.name, entry.path)
            for entry in native
            if entry.hwcap and f"/{subfolder}/" in entry.path
        )
    return cache, ""
