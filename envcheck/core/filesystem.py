"""Access to a target's files by absolute path, whether a directory or an archive holds them.

Links are resolved here, inside the file system, so no path leads out of a root directory or an
archive. A file that does not exist gives None or an empty list. One that may not be looked at
raises `Unreadable`, which callers must never treat as "does not exist".

The files are taken not to change, so links, sizes and the matches of a pattern are remembered.

A new kind of file system implements `_lstat`, `_list` and `_open`. They get paths without links.
"""

from __future__ import annotations

import contextlib
import errno
import fnmatch
import os
import posixpath
import stat
from abc import ABC, abstractmethod
from typing import Any, ContextManager, Iterator, NamedTuple

# The kinds of file
FILE = "file"
DIRECTORY = "folder"
LINK = "link"
OTHER = "other"

MAX_LINKS = 40  # Linux's MAXSYMLINKS
MAX_TEXT = 64 << 20

_ABSENT_ERRNOS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
_CHUNK_SIZE = 1 << 16


class Unreadable(Exception):
    """A path exists, or may exist, and could not be looked at."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.path = path
        self.reason = reason


class FileInfo(NamedTuple):
    """What lstat(2) tells about a path."""

    kind: str
    size: int = 0
    target: str = ""  # of a link
    executable: bool = False
    identity: Any = None  # the same for hard links to one file
    mode: int | None = None  # the permission bits; None if they are not known
    owner: tuple[int, int] | None = None  # the uid and the gid


class Blob:
    """A range of bytes in an open file, read by offset."""

    def __init__(self, descriptor: int, size: int, start: int = 0) -> None:
        self._descriptor = descriptor
        self._start = start
        self.size = size

    def read(self, offset: int, length: int) -> bytes:
        """Return `length` bytes, or fewer at the end."""
        length = min(length, self.size - offset)
        if offset < 0 or length <= 0:
            return b""
        return os.pread(self._descriptor, length, self._start + offset)


class _LinkBudget:
    """How many more links the resolution of one path may follow. Below zero, the links loop."""

    left = MAX_LINKS


class FileSystem(ABC):
    """The files of one target, read-only."""

    def __init__(self) -> None:
        # For a path whose parent has no links: where it leads, and through how many links
        self._resolved: dict[str, tuple[str | None, int]] = {}
        self._real_directories = {"/"}
        self._regular_files: dict[str, FileInfo] = {}  # those seen so far, by their real path
        self._matches: dict[tuple[str, str], list[str]] = {}  # names, by directory and pattern
        # The paths that gave an I/O error, as opposed to a lack of permission
        self.damaged: list[str] = []

    @abstractmethod
    def _lstat(self, path: str) -> FileInfo:
        """Describe a path. Raise OSError as lstat(2) would."""

    @abstractmethod
    def _list(self, directory: str) -> dict[str, str]:
        """Return the kind of each name in a directory, or raise OSError."""

    @abstractmethod
    def _open(self, path: str) -> ContextManager[Blob]:
        """Open a regular file, or raise OSError."""

    def realpath(self, path: str) -> str | None:
        """Return the path with its links resolved, or None if it leads nowhere."""
        return self._resolve(path, _LinkBudget())

    def has_link_loop(self, path: str) -> bool:
        """Return whether the path leads nowhere because its links form a loop."""
        budget = _LinkBudget()
        return self._resolve(path, budget) is None and budget.left < 0

    def stat(self, path: str) -> FileInfo | None:
        """Describe the file that a path leads to, or return None if there is none."""
        real_path = self.realpath(path)
        if real_path is None:
            return None
        return self._lstat_or_none(real_path)

    def lstat(self, path: str) -> FileInfo | None:
        """Do as `stat`, but do not follow a link at the end of the path."""
        parent, name = posixpath.split(path)
        if name in ("", ".", ".."):
            return self.stat(path)

        real_parent = self.realpath(parent)
        if real_parent is None:
            return None
        return self._lstat_or_none(posixpath.join(real_parent, name))

    def is_file(self, path: str) -> bool:
        info = self.stat(path)
        return info is not None and info.kind == FILE

    def is_directory(self, path: str) -> bool:
        info = self.stat(path)
        return info is not None and info.kind == DIRECTORY

    def entries(self, folder: str) -> dict[str, str]:
        """Return the kind of each name in a directory, sorted by name. Links are not followed."""
        real_path = self.realpath(folder)
        if real_path is None:
            return {}

        try:
            kinds = self._list(real_path)
        except OSError as error:
            self._raise_unless_absent(folder, error)
            return {}

        return {name: kinds[name] for name in sorted(kinds)}

    def glob(self, folder: str, pattern: str) -> list[str]:
        """Return the paths below a directory that match a pattern and lead to something.

        Wildcards in the directory's own path are taken literally.
        """
        paths = [folder]
        for part in pattern.split("/"):
            if any(wildcard in part for wildcard in "*?["):
                paths = self._list_matching(paths, part)
            else:
                paths = [posixpath.join(path, part) for path in paths]

        return [path for path in paths if self.realpath(path) is not None]

    @contextlib.contextmanager
    def open(self, path: str) -> Iterator[Blob]:
        """Open a regular file. Raise Unreadable if there is none, or if reading it fails."""
        real_path = self.realpath(path)
        if real_path is None or not self.is_file(real_path):
            raise Unreadable(path, "not a regular file")

        try:
            with self._open(real_path) as blob:
                yield blob
        except OSError as error:
            raise self._convert_error(path, error) from None

    def read(self, path: str, limit: int = MAX_TEXT) -> bytes | None:
        """Return the whole content of a file, or None if there is no such file."""
        if not self.is_file(path):
            return None

        with self.open(path) as blob:
            if blob.size > limit:
                raise Unreadable(path, f"larger than {limit} bytes")
            return blob.read(0, blob.size)

    def text(self, path: str, limit: int = MAX_TEXT) -> str | None:
        """Return the whole content of a file as text, or None if there is no such file."""
        data = self.read(path, limit)
        if data is None:
            return None
        return data.decode("utf-8", "surrogateescape")

    def _list_matching(self, directories: list[str], pattern: str) -> list[str]:
        paths = []
        for directory in directories:
            if (directory, pattern) not in self._matches:
                self._matches[directory, pattern] = fnmatch.filter(self.entries(directory), pattern)

            for name in self._matches[directory, pattern]:
                paths.append(posixpath.join(directory, name))

        return paths

    def _lstat_or_none(self, path: str) -> FileInfo | None:
        if path in self._regular_files:
            return self._regular_files[path]

        try:
            info = self._lstat(path)
        except OSError as error:
            self._raise_unless_absent(path, error)
            return None
        except ValueError:  # a NUL byte, which no name holds
            return None

        if info.kind == FILE:
            self._regular_files[path] = info
        return info

    def _raise_unless_absent(self, path: str, error: OSError) -> None:
        if error.errno not in _ABSENT_ERRNOS:
            raise self._convert_error(path, error) from None

    def _convert_error(self, path: str, error: OSError) -> Unreadable:
        """Return the error as `Unreadable`, and note the path in `damaged` for an I/O error."""
        if error.errno == errno.EIO and path not in self.damaged:
            self.damaged.append(path)
        return Unreadable(path, error.strerror or str(error))

    def _resolve(self, path: str, budget: _LinkBudget) -> str | None:
        parent, _, last_name = path.rpartition("/")
        if parent in self._real_directories and parent != "/" and last_name not in ("", ".", ".."):
            return self._resolve_last_name(path, budget)

        current: str | None = "/"
        for name in path.split("/"):
            # Not even `..` or a slash may follow a file.
            if current is None or current not in self._real_directories:
                return None

            if name == "..":
                current = posixpath.dirname(current)
            elif name not in ("", "."):
                current = self._resolve_last_name(posixpath.join(current, name), budget)

        return current

    def _resolve_last_name(self, path: str, budget: _LinkBudget) -> str | None:
        """Resolve a path whose parent has no links, and remember the result."""
        if path in self._resolved:
            real_path, links_followed = self._resolved[path]
            budget.left -= links_followed
            return real_path if budget.left >= 0 else None

        left_before = budget.left
        info = self._lstat_or_none(path)
        if info is None:
            real_path = None
        elif info.kind == LINK:
            real_path = self._follow_link(path, info.target, budget)
        else:
            real_path = path
            if info.kind == DIRECTORY:
                self._real_directories.add(path)

        if budget.left >= 0:
            self._resolved[path] = (real_path, left_before - budget.left)
        return real_path

    def _follow_link(self, path: str, target: str, budget: _LinkBudget) -> str | None:
        budget.left -= 1
        if not target or budget.left < 0:
            return None
        return self._resolve(posixpath.join(posixpath.dirname(path), target), budget)


class DirectoryFileSystem(FileSystem):
    """The files below a directory of this machine. With "/", they are the machine's own."""

    def __init__(self, root: str = "/") -> None:
        super().__init__()
        self._root = os.path.realpath(root).rstrip("/")

    def read(self, path: str, limit: int = MAX_TEXT) -> bytes | None:
        data = super().read(path, limit)
        if data == b"":
            return self._read_until_end(path, limit)
        return data

    def _read_until_end(self, path: str, limit: int) -> bytes:
        """Read a file of unknown size. Those in /proc claim to be empty, and come in pages."""
        data = bytearray()
        with self.open(path) as blob:
            blob.size = limit + 1
            while True:
                chunk = blob.read(len(data), _CHUNK_SIZE)
                if not chunk:
                    break
                data += chunk

        if len(data) > limit:
            raise Unreadable(path, f"larger than {limit} bytes")
        return bytes(data)

    def _lstat(self, path: str) -> FileInfo:
        status = os.lstat(self._root + path)
        if stat.S_ISLNK(status.st_mode):
            return FileInfo(LINK, target=os.readlink(self._root + path))

        if stat.S_ISREG(status.st_mode):
            kind = FILE
        elif stat.S_ISDIR(status.st_mode):
            kind = DIRECTORY
        else:
            kind = OTHER

        mode = stat.S_IMODE(status.st_mode)
        return FileInfo(
            kind=kind,
            size=status.st_size,
            executable=bool(mode & 0o111),
            identity=(status.st_dev, status.st_ino),
            mode=mode,
            owner=(status.st_uid, status.st_gid),
        )

    def _list(self, directory: str) -> dict[str, str]:
        with os.scandir(self._root + directory) as entries:
            return {entry.name: _classify_entry(entry) for entry in entries}

    @contextlib.contextmanager
    def _open(self, path: str) -> Iterator[Blob]:
        descriptor = os.open(self._root + path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            yield Blob(descriptor, os.fstat(descriptor).st_size)
        finally:
            os.close(descriptor)


def absolute_path(path: str, workdir: str) -> str:
    """Return the absolute path that a process in `workdir` means by `path`.

    Any `..` stays, because a link may come before it.
    """
    return posixpath.join(workdir, path) if path else workdir


def is_within(path: str, folder: str) -> bool:
    """Return whether a path is this directory or is below it. Links are not resolved."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _classify_entry(entry: os.DirEntry[str]) -> str:
    if entry.is_file(follow_symlinks=False):
        return FILE
    if entry.is_symlink():
        return LINK
    if entry.is_dir():
        return DIRECTORY
    return OTHER
