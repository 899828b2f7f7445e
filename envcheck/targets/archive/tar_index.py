"""The names in a stack of tars, merged as an engine does (OCI image specification, layer.md).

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
MAX_LAYER_ENTRIES = 1_500_000
# For one entry. tarfile reads whatever length a long name or a pax header claims.
MAX_HEADER_BYTES = 1 << 20

# The bytes that CPython takes for one node, beside its name and its record
_FILE_COST = 140
_DIRECTORY_COST = 360

_WHITEOUT_PREFIX = ".wh."  # hides the name that follows
_OPAQUE_WHITEOUT = ".wh..wh..opq"  # hides everything in its directory
_AUFS_LINKS = ".wh..wh.plnk"  # where AUFS keeps the files that hard links lead to


class TooLarge(TargetError):
    """An archive goes past one of the limits."""


def too_many_files_error() -> TooLarge:
    return TooLarge(
        f"the image has too many files: the limits are {MAX_LAYER_ENTRIES:,} entries in a layer, "
        f"{MAX_ENTRIES:,} in all, and {MAX_MEMORY >> 20} MiB for their names. "
        "Check it in Docker or Podman, or as a root directory."
    )


class Entry(NamedTuple):
    """A member of a tar. The index fills in the last two fields."""

    kind: str
    mode: int = 0o755
    uid: int = 0
    gid: int = 0
    size: int = 0
    offset: int = 0  # of the contents
    target: str = ""  # of a link
    sparse: bool = False
    contents_layer: int = 0  # the layer that holds the contents
    layer: int = 0  # the layer that made the name; for a hard link it may be a later one


_MIN_RECORD_SIZE = len(marshal.dumps(tuple(Entry(FILE))))


def estimate_min_memory(name_length: int, is_directory: bool) -> int:
    """Return the least that the index charges for a new name."""
    node_cost = _DIRECTORY_COST if is_directory else _FILE_COST
    return node_cost + _MIN_RECORD_SIZE + name_length


class _Directory:
    __slots__ = ("children", "last_layer", "record")

    def __init__(self, record: bytes, layer: int) -> None:
        self.record = record
        self.last_layer = layer  # the last layer that has anything in it
        self.children: dict[str, _Node] = {}


# Anything but a directory is only its record, which is its marshalled `Entry`. That halves the
# memory that a million files take.
_Node = _Directory | bytes


class Index:
    """The directory tree that results from the layers that have been added."""

    def __init__(self) -> None:
        self._root = _Directory(_pack(Entry(DIRECTORY)), layer=0)
        self._layer = -1  # the one that is being added
        # What whiteouts took out of the tree, with the layer of each, by directory and name
        self._removed: dict[tuple[_Directory, str], list[tuple[_Node, int]]] = {}
        self._memory = 0
        self._entry_count = 0

    def add_layer(self, entries: Iterable[tuple[str, Entry]]) -> None:
        """Lay the entries of a tar over the tree. Raises TargetError."""
        self._layer += 1

        whiteouts: dict[tuple[_Directory, str], None] = {}  # as an ordered set
        for path, entry in entries:
            parents, name = _split_path(path)
            directory = self._make_directories(parents)
            if name.startswith(_WHITEOUT_PREFIX):
                whiteouts[directory, name] = None
                self._charge_entry(_DIRECTORY_COST + len(name))
            elif entry.kind == HARD_LINK:
                self._insert(directory, name, self._resolve_hard_link(path, entry))
            else:
                # This sets the two layers, and is faster than `_replace`.
                self._insert(directory, name, Entry._make((*entry[:-2], self._layer, self._layer)))

        # Whiteouts come last, because they hide only what lower layers hold, wherever in the layer
        # they stand.
        for directory, name in whiteouts:
            if name == _OPAQUE_WHITEOUT:
                self._hide_lower_layers(directory, list(directory.children))
            else:
                self._hide_lower_layers(directory, [name.removeprefix(_WHITEOUT_PREFIX)])

        self._root.children.pop(_AUFS_LINKS, None)

    def get(self, path: str) -> Entry | None:
        """Return the entry at a path, or None. No link on the way is followed."""
        node = self._find_node(path)
        if node is None:
            return None
        return _unpack(node)

    def list_directory(self, path: str) -> dict[str, str]:
        """Return the kind of each entry in a directory, by name."""
        node = self._find_node(path)
        if not isinstance(node, _Directory):
            return {}

        # The kind is the first field.
        return {name: marshal.loads(_get_record(child))[0] for name, child in node.children.items()}

    def find_removals(self, path: str) -> Iterator[int]:
        """Yield the layers that removed a path, by itself or with a directory above it."""
        names = list(filter(None, path.split("/")))
        for depth, name in enumerate(names):
            directory = _descend(self._root, names[:depth])
            if not isinstance(directory, _Directory):
                return

            for node, layer in self._removed.get((directory, name), []):
                if _descend(node, names[depth + 1 :]) is not None:
                    yield layer

    def _find_node(self, path: str) -> _Node | None:
        return _descend(self._root, filter(None, path.split("/")))

    def _resolve_hard_link(self, path: str, link: Entry) -> Entry:
        """Return the entry of the file that a hard link leads to, as one of this layer."""
        parents, name = _split_path(link.target)
        directory = self._walk_to_directory(parents, create=False)
        original = directory and directory.children.get(name)
        if not isinstance(original, bytes):
            raise TargetError(
                f"it is damaged: {path} is a hard link to {link.target}, which is not a file in it"
            )

        return _unpack(original)._replace(layer=self._layer)

    def _insert(self, directory: _Directory, name: str, entry: Entry) -> None:
        """Put an entry in a directory. An empty name stands for the directory itself."""
        record = _pack(entry)
        previous = directory.children.get(name) if name else directory

        if isinstance(previous, _Directory) and entry.kind == DIRECTORY:
            previous.record = record
            previous.last_layer = self._layer
            self._charge_entry(memory=0)
            return
        if not name:
            return

        memory = len(record)
        if entry.kind == DIRECTORY:
            directory.children[name] = _Directory(record, self._layer)
            memory += _DIRECTORY_COST
        else:
            directory.children[name] = record
            if previous is None:
                memory += _FILE_COST

        if previous is None:
            memory += _estimate_name_memory(name)
        else:
            memory -= len(_get_record(previous))
        self._charge_entry(memory)

    def _make_directories(self, parts: list[str]) -> _Directory:
        """Return the directory at a path, creating it if need be. A tar need not list them."""
        directory = self._walk_to_directory(parts, create=True)
        if directory is None:
            raise TargetError(
                f"it is damaged: the symlinks on the path to /{'/'.join(parts)} form a loop"
            )
        return directory

    def _walk_to_directory(self, parts: list[str], create: bool) -> _Directory | None:
        """Return the directory at a path, or None if there is none or its links go round."""
        trail = [self._root]  # the directories from the root down to the current one
        remaining = parts[::-1]  # a stack, with the next name on top
        link_count = 0

        while remaining:
            name = remaining.pop()
            node = trail[-1].children.get(name)

            if isinstance(node, _Directory):
                if create:
                    node.last_layer = self._layer
                trail.append(node)
            elif name in ("", ".", ".."):
                if name == ".." and len(trail) > 1:
                    trail.pop()
            elif node and (link := self._find_link_to_follow(node, create)):
                link_count += 1
                if link_count > MAX_LINKS:
                    return None
                if link.target.startswith("/"):
                    trail = [self._root]
                remaining += reversed(link.target.split("/"))
            elif create:
                self._insert(trail[-1], name, Entry(DIRECTORY, layer=self._layer))
                remaining.append(name)
            else:
                return None

        return trail[-1]

    def _find_link_to_follow(self, record: bytes, create: bool) -> Entry | None:
        """Return a record's entry if it is a link that a walk follows.

        A layer is unpacked by itself, so to create something it follows only its own links.
        """
        entry = _unpack(record)
        if entry.kind == LINK and (entry.layer == self._layer or not create):
            return entry
        return None

    def _hide_lower_layers(self, top: _Directory, top_names: list[str]) -> None:
        """Remove all that lower layers hold at or below these names of a directory."""
        pending = [(top, top_names)]
        while pending:
            directory, names = pending.pop()
            for name in names:
                node = directory.children.get(name)
                if node is None:
                    continue

                if _get_last_layer(node) < self._layer:
                    del directory.children[name]
                    self._removed.setdefault((directory, name), []).append((node, self._layer))
                    self._memory += _DIRECTORY_COST
                elif isinstance(node, _Directory):
                    pending.append((node, list(node.children)))

    def _charge_entry(self, memory: int) -> None:
        self._memory += memory
        self._entry_count += 1
        if self._memory > MAX_MEMORY or self._entry_count > MAX_ENTRIES:
            raise too_many_files_error()


def _descend(top: _Node, names: Iterable[str]) -> _Node | None:
    node: _Node | None = top
    for name in names:
        if not isinstance(node, _Directory):
            return None
        node = node.children.get(name)
    return node


def _split_path(path: str) -> tuple[list[str], str]:
    """Return the names of a path's directories, and its last name, which is empty for the root."""
    absolute_path = posixpath.normpath("/" + path.lstrip("/"))
    *parents, name = absolute_path[1:].split("/")
    return parents, name


def _estimate_name_memory(name: str) -> int:
    if name.isascii():
        return len(name)
    return 32 + 4 * len(name)  # a larger header, and up to four bytes for each character


def _get_last_layer(node: _Node) -> int:
    if isinstance(node, _Directory):
        return node.last_layer
    return _unpack(node).layer


def _get_record(node: _Node) -> bytes:
    return node.record if isinstance(node, _Directory) else node


def _pack(entry: Entry) -> bytes:
    return marshal.dumps(tuple(entry))


def _unpack(node: _Node) -> Entry:
    return Entry._make(marshal.loads(_get_record(node)))
