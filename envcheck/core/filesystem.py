"""A target's files, by absolute path, whatever holds them.

Links are resolved here, inside the tree, so no path leads out of a root folder or an archive. "Not there"
is None or an empty list. "May not look" is `Unreadable`, which callers must never turn into "not there".
A new kind of tree implements `_lstat`, `_list` and `_open`, which see only paths free of links.
"""

from __future__ import annotations

import contextlib
import errno
import os
import posixpath
import stat
from abc import ABC, abstractmethod
from fnmatch import fnmatchcase
from typing import Any, ContextManager, Iterator, NamedTuple

FILE, DIRECTORY, LINK, OTHER = "file", "folder", "link", "other"
MAX_LINKS = 40  # Linux's MAXSYMLINKS
MAX_TEXT = 64 << 20
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


class Unreadable(Exception):
    """Something is there, or may be, and could not be looked at."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.path = path
        self.reason = reason


class FileInfo(NamedTuple):
    kind: str
    size: int = 0
    target: str = ""  # of a link
    executable: bool = False
    identity: Any = None  # the same for hard links to one file
    mode: int | None = None  # the permission bits; None if they are not known


class Blob:
    """A stretch of an open file, read by offset."""

    def __init__(self, descriptor: int, size: int, start: int = 0) -> None:
        self._descriptor = descriptor
        self._start = start
        self.size = size

    def read(self, offset: int, length: int) -> bytes:
        """Up to `length` bytes; fewer at the end."""
        length = min(length, self.size - offset)
        if offset < 0 or length <= 0:
            return b""
        return os.pread(self._descriptor, length, self._start + offset)


class FileSystem(ABC):
    def __init__(self) -> None:
        # Where a name in a real folder leads, and through how many links
        self._resolved: dict[str, tuple[str | None, int]] = {}
        self._folders = {"/"}
        self.damaged: list[
            str
        ] = []  # paths at which the medium failed, which is no matter of rights

    @abstractmethod
    def _lstat(self, path: str) -> FileInfo:
        """Raises OSError as lstat(2) would."""

    @abstractmethod
    def _list(self, folder: str) -> dict[str, str]:
        """The kind of each name in a folder. Raises OSError."""

    @abstractmethod
    def _open(self, path: str) -> ContextManager[Blob]:
        """A regular file. Raises OSError."""

    def real(self, path: str) -> str | None:
        """The path without links, or None if it leads nowhere."""
        return self._follow(path, [MAX_LINKS])

    def loops(self, path: str) -> bool:
        """Whether the path leads nowhere because its links go round."""
        links_left = [MAX_LINKS]
        return self._follow(path, links_left) is None and links_left[0] < 0

    def stat(self, path: str) -> FileInfo | None:
        real = self.real(path)
        return None if real is None else self._node(real)

    def lstat(self, path: str) -> FileInfo | None:
        parent, name = posixpath.split(path)
        if name in ("", ".", ".."):
            return self.stat(path)
        folder = self.real(parent)
        return None if folder is None else self._node(posixpath.join(folder, name))

    def is_file(self, path: str) -> bool:
        node = self.stat(path)
        return node is not None and node.kind == FILE

    def is_folder(self, path: str) -> bool:
        node = self.stat(path)
        return node is not None and node.kind == DIRECTORY

    def entries(self, folder: str) -> dict[str, str]:
        """The kind of each name in a folder, sorted by name. Links are not followed."""
        real = self.real(folder)
        try:
            return {} if real is None else dict(sorted(self._list(real).items()))
        except OSError as error:
            self._raise_unless_absent(folder, error)
            return {}

    def glob(self, folder: str, pattern: str) -> list[str]:
        """Paths under `folder` that match `pattern` and lead somewhere. The folder's own name is literal."""
        paths = [folder]
        for part in pattern.split("/"):
            if any(mark in part for mark in "*?["):
                paths = [
                    posixpath.join(p, n)
                    for p in paths
                    for n in self.entries(p)
                    if fnmatchcase(n, part)
                ]
            else:
                paths = [posixpath.join(p, part) for p in paths]
        return [path for path in paths if self.real(path) is not None]

    @contextlib.contextmanager
    def open(self, path: str) -> Iterator[Blob]:
        real = self.real(path)
        if real is None or not self.is_file(real):
            raise Unreadable(path, "not a regular file")
        try:
            with self._open(real) as blob:
                yield blob
        except OSError as error:
            raise self._unreadable(path, error) from None

    def read(self, path: str, limit: int = MAX_TEXT) -> bytes | None:
        """A whole file, or None if there is none."""
        if not self.is_file(path):
            return None
        with self.open(path) as blob:
            if blob.size > limit:
                raise Unreadable(path, f"larger than {limit} bytes")
            return blob.read(0, blob.size)

    def text(self, path: str, limit: int = MAX_TEXT) -> str | None:
        data = self.read(path, limit)
        return None if data is None else data.decode("utf-8", "surrogateescape")

    def _node(self, path: str) -> FileInfo | None:
        try:
            return self._lstat(path)
        except OSError as error:
            self._raise_unless_absent(path, error)
        except ValueError:  # a NUL byte, which no name holds
            pass
        return None

    def _raise_unless_absent(self, path: str, error: OSError) -> None:
        if error.errno not in _ABSENT:
            raise self._unreadable(path, error) from None

    def _unreadable(self, path: str, error: OSError) -> Unreadable:
        if error.errno == errno.EIO and path not in self.damaged:
            self.damaged.append(path)
        return Unreadable(path, error.strerror or str(error))

    def _follow(self, path: str, links_left: list[int]) -> str | None:
        if path in self._resolved:
            return self._step(path, links_left)
        current: str | None = "/"
        for name in path.split("/"):
            if (
                current is None or current not in self._folders
            ):  # not even `..` or a slash may follow a file
                return None
            if name == "..":
                current = posixpath.dirname(current)
            elif name not in ("", "."):
                current = self._step(posixpath.join(current, name), links_left)
        return current

    def _step(self, path: str, links_left: list[int]) -> str | None:
        """Resolve the last name of a path whose folder is real."""
        if path in self._resolved:
            real, links = self._resolved[path]
            links_left[0] -= links
            return real if links_left[0] >= 0 else None
        before, node = links_left[0], self._node(path)
        real = None if node is None else path
        if node is not None and node.kind == DIRECTORY:
            self._folders.add(path)
        elif node is not None and node.kind == LINK:
            links_left[0] -= 1
            target = posixpath.join(posixpath.dirname(path), node.target)
            real = self._follow(target, links_left) if node.target and links_left[0] >= 0 else None
        if links_left[0] >= 0:
            self._resolved[path] = real, before - links_left[0]
        return real


class DirectoryFileSystem(FileSystem):
    """The files under a folder of this machine; "/" for the machine itself."""

    def __init__(self, root: str = "/") -> None:
        super().__init__()
        self._root = os.path.realpath(root).rstrip("/")

    def read(self, path: str, limit: int = MAX_TEXT) -> bytes | None:
        data = super().read(path, limit)
        return self._read_unsized(path, limit) if data == b"" else data

    def _read_unsized(self, path: str, limit: int) -> bytes:
        """The files of /proc claim to be empty, and come a page at a time."""
        data = bytearray()
        with self.open(path) as blob:
            blob.size = limit + 1
            while True:
                piece = blob.read(len(data), 1 << 16)
                if not piece:
                    break
                data += piece
        if len(data) > limit:
            raise Unreadable(path, f"larger than {limit} bytes")
        return bytes(data)

    def _lstat(self, path: str) -> FileInfo:
        info = os.lstat(self._root + path)
        if stat.S_ISLNK(info.st_mode):
            return FileInfo(LINK, target=os.readlink(self._root + path))
        kind = (
            FILE
            if stat.S_ISREG(info.st_mode)
            else DIRECTORY
            if stat.S_ISDIR(info.st_mode)
            else OTHER
        )
        mode = stat.S_IMODE(info.st_mode)
        return FileInfo(
            kind, info.st_size, "", bool(mode & 0o111), (info.st_dev, info.st_ino), mode
        )

    def _list(self, folder: str) -> dict[str, str]:
        with os.scandir(self._root + folder) as found:
            return {entry.name: _kind(entry) for entry in found}

    @contextlib.contextmanager
    def _open(self, path: str) -> Iterator[Blob]:
        descriptor = os.open(self._root + path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            yield Blob(descriptor, os.fstat(descriptor).st_size)
        finally:
            os.close(descriptor)


def absolute(path: str, workdir: str) -> str:
    """A path as a process in `workdir` means it. `..` stays, since a link may come before it."""
    return posixpath.join(workdir, path) if path else workdir


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _kind(entry: os.DirEntry[str]) -> str:
    if entry.is_symlink():
        return LINK
    return FILE if entry.is_file() else DIRECTORY if entry.is_dir() else OTHER
