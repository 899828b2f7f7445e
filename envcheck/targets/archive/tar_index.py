"""The names in a stack of tars, merged as a container engine does (OCI image specification, layer.md).

Nothing is unpacked, and `..` stops at the root, so no name leads outside.
"""

from __future__ import annotations

import marshal
import posixpath
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from envcheck.core.filesystem import DIRECTORY, FILE, LINK, MAX_LINKS
from envcheck.errors import TargetError

HARD_LINK = "hard link"
MAX_MEMORY = 300 << 20
MAX_ENTRIES = 4_000_000  # with those that later layers replace
MAX_IN_A_LAYER = 1_500_000
MAX_HEADERS = (
    1 << 20
)  # bytes for one entry: tarfile reads whatever length a long name or a pax header claims
_FILE_COST, _FOLDER_COST = 140, 360  # bytes that CPython takes for one, beside its name and record
_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_AUFS_LINKS = ".wh..wh.plnk"  # where AUFS keeps the files that hard links lead to


class TooLarge(TargetError):
    """An archive goes past one of the limits."""


def too_many_files() -> TooLarge:
    return TooLarge(
        f"the image has too many files: the limits are {MAX_IN_A_LAYER:,} entries in a layer, {MAX_ENTRIES:,} in all, "
        f"and {MAX_MEMORY >> 20} MiB for their names. Check it in Docker or Podman, or as a root folder."
    )


def least_memory(name_length: int, is_directory: bool) -> int:
    """Return the least that the index charges for a new name."""
    return (_FOLDER_COST if is_directory else _FILE_COST) + _LEAST_RECORD + name_length


class Entry(NamedTuple):
    kind: str
    mode: int = 0o755
    uid: int = 0
    gid: int = 0
    size: int = 0
    offset: int = 0  # of the contents
    target: str = ""
    sparse: bool = False
    source: int = 0  # the layer that holds the contents
    layer: int = 0  # the layer that made the name; for a hard link it may be a later one


_LEAST_RECORD = len(marshal.dumps(tuple(Entry(FILE))))


class _Folder:
    __slots__ = ("names", "record", "touched")

    def __init__(self, record: bytes, layer: int) -> None:
        self.record = record
        self.touched = layer  # the last layer that has anything in it
        self.names: dict[str, _Folder | bytes] = {}


class Index:
    """Entries are held marshalled, which halves the memory that a million files take."""

    def __init__(self) -> None:
        self._root = _Folder(_pack(Entry(DIRECTORY)), 0)
        self._layer = -1
        self._memory = self._entries = 0

    def add_layer(self, entries: Iterable[tuple[str, Entry]]) -> None:
        """Whiteouts hide only what lower layers hold, wherever in the layer they stand, so they come last."""
        self._layer += 1
        hidden: dict[tuple[_Folder, str], None] = {}
        for path, entry in entries:
            *parents, name = _parts(path) or [""]
            folder = self._make_folders(parents)
            if name.startswith(_WHITEOUT):
                hidden[folder, name] = None
                self._charge(_FOLDER_COST + len(name))
            else:
                self._put(folder, name, self._stamped(path, entry))
        for folder, name in hidden:
            self._hide(
                folder, list(folder.names) if name == _OPAQUE else [name.removeprefix(_WHITEOUT)]
            )
        self._root.names.pop(_AUFS_LINKS, None)

    def get(self, path: str) -> Entry | None:
        """By a path that is free of links."""
        found = self._find(path)
        return None if found is None else _unpack(found)

    def kinds(self, path: str) -> dict[str, str]:
        found = self._find(path)
        names = found.names if isinstance(found, _Folder) else {}
        return {name: marshal.loads(_record(node))[0] for name, node in names.items()}

    def _find(self, path: str) -> _Folder | bytes | None:
        found: _Folder | bytes | None = self._root
        for name in filter(None, path.split("/")):
            found = found.names.get(name) if isinstance(found, _Folder) else None
        return found

    def _stamped(self, path: str, entry: Entry) -> Entry:
        if entry.kind != HARD_LINK:
            return Entry(*entry[:8], self._layer, self._layer)
        *parents, name = _parts(entry.target) or [""]
        folder = self._walk(parents, making=False)
        original = folder and folder.names.get(name)
        if not isinstance(original, bytes):
            raise TargetError(
                f"it is damaged: {path} is a hard link to {entry.target}, which is no file in it"
            )
        return _unpack(original)._replace(layer=self._layer)

    def _put(self, folder: _Folder, name: str, entry: Entry) -> None:
        record, old = _pack(entry), folder.names.get(name) if name else folder
        if isinstance(old, _Folder) and entry.kind == DIRECTORY:
            old.record, old.touched = record, self._layer
            self._charge(0)
        elif name:
            folder.names[name] = _Folder(record, self._layer) if entry.kind == DIRECTORY else record
            cost = _FOLDER_COST if entry.kind == DIRECTORY else _FILE_COST if old is None else 0
            self._charge(cost + len(record) + (_width(name) if old is None else -len(_record(old))))

    def _make_folders(self, parts: list[str]) -> _Folder:
        folder = self._walk(parts, making=True)
        if folder is None:
            raise TargetError(f"it is damaged: the links on the way to /{'/'.join(parts)} go round")
        return folder

    def _walk(self, parts: list[str], making: bool) -> _Folder | None:
        """A tar need not list its folders. A layer is unpacked by itself, so it follows only its own links."""
        trail, waiting, links = [self._root], parts[::-1], 0
        while waiting:
            name = waiting.pop()
            found = trail[-1].names.get(name)
            if isinstance(found, _Folder):
                found.touched = self._layer if making else found.touched
                trail.append(found)
            elif name in ("", ".", ".."):
                trail = (trail[:-1] or trail) if name == ".." else trail
            elif (
                found
                and (link := _unpack(found)).kind == LINK
                and (link.layer == self._layer or not making)
            ):
                links += 1
                if links > MAX_LINKS:
                    return None
                trail = trail[:1] if link.target.startswith("/") else trail
                waiting += link.target.split("/")[::-1]
            elif making:
                self._put(trail[-1], name, Entry(DIRECTORY, layer=self._layer))
                waiting.append(name)
            else:
                return None
        return trail[-1]

    def _hide(self, top: _Folder, names: list[str]) -> None:
        waiting = [(top, names)]
        while waiting:
            folder, names = waiting.pop()
            for name, node in _present(folder, names):
                if (
                    node.touched if isinstance(node, _Folder) else _unpack(node).layer
                ) < self._layer:
                    del folder.names[name]
                elif isinstance(node, _Folder):
                    waiting.append((node, list(node.names)))

    def _charge(self, memory: int) -> None:
        self._memory += memory
        self._entries += 1
        if self._memory > MAX_MEMORY or self._entries > MAX_ENTRIES:
            raise too_many_files()


def _present(folder: _Folder, names: list[str]) -> Iterator[tuple[str, _Folder | bytes]]:
    return ((name, folder.names[name]) for name in names if name in folder.names)


def _parts(path: str) -> list[str]:
    clean = posixpath.normpath("/" + path.lstrip("/"))
    return clean[1:].split("/") if clean != "/" else []


def _width(name: str) -> int:
    return len(name) if name.isascii() else 32 + 4 * len(name)


def _pack(entry: Entry) -> bytes:
    return marshal.dumps(tuple(entry))


def _record(node: _Folder | bytes) -> bytes:
    return node.record if isinstance(node, _Folder) else node


def _unpack(node: _Folder | bytes) -> Entry:
    return Entry._make(marshal.loads(_record(node)))
