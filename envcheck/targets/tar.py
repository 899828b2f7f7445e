"""The files of an uncompressed tar of a root, indexed once and read by offset."""

from __future__ import annotations

import contextlib
import errno
import os
import posixpath
import tarfile
from collections.abc import Iterator
from typing import IO, NamedTuple

from envcheck.core.tree import FILE, FOLDER, LINK, OTHER, Blob, Node, Tree
from envcheck.errors import TargetError
from envcheck.targets.accounts import Account

_READ, _SEARCH = 4, 1


class Entry(NamedTuple):
    kind: str
    mode: int = 0o755
    uid: int = 0
    gid: int = 0
    size: int = 0
    offset: int = 0  # of the contents
    target: str = ""
    sparse: bool = False


Index = dict[str, dict[str, Entry]]  # by folder, then by name; the root is the name "" in "/"


def index_tar(file: IO[bytes]) -> Index:
    index: Index = {"/": {"": Entry(FOLDER)}}
    file.seek(0)
    try:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            while member := archive.next():
                _put(index, _path(member.name), _entry(index, member))
                archive.members.clear()  # type: ignore[attr-defined]  # or tarfile keeps every header
            file.seek(archive.offset)
    except tarfile.TarError as error:
        raise TargetError(f"the archive of its files is damaged: {error}") from None
    # tarfile takes a missing or broken header for the end of the archive.
    if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise TargetError("the archive of its files is damaged: it has no end mark")
    return index


class TarTree(Tree):
    """What `account` would see of the files, by their owners and modes; root sees all."""

    def __init__(self, file: IO[bytes], index: Index, account: Account | None = None) -> None:
        super().__init__()
        self._file = file
        self._index = index
        self._account = account or Account()

    def _lstat(self, path: str) -> Node:
        entry = self._find(path)
        return Node(entry.kind, entry.size, entry.target, bool(entry.mode & 0o111), entry.offset or path)

    def _list(self, folder: str) -> dict[str, str]:
        self._enter(folder, _READ)
        return {name: entry.kind for name, entry in self._index.get(folder, {}).items() if name}

    @contextlib.contextmanager
    def _open(self, path: str) -> Iterator[Blob]:
        entry = self._find(path)
        self._check(entry, _READ)
        if entry.sparse:
            raise OSError(errno.ENOTSUP, "stored as a sparse file")
        yield Blob(self._file.fileno(), entry.size, entry.offset)

    def _find(self, path: str) -> Entry:
        if path != "/":
            self._enter(posixpath.dirname(path), _SEARCH)
        entry = _get(self._index, path)
        if entry is None:
            raise _error(errno.ENOENT)
        return entry

    def _enter(self, folder: str, right: int) -> None:
        entry = _get(self._index, folder)
        if entry is None or entry.kind != FOLDER:
            raise _error(errno.ENOTDIR)
        self._check(entry, right)

    def _check(self, entry: Entry, right: int) -> None:
        shift = 6 if entry.uid == self._account.uid else 3 if entry.gid in self._account.groups else 0
        if self._account.uid != 0 and not (entry.mode >> shift) & right:
            raise _error(errno.EACCES)


def _entry(index: Index, member: tarfile.TarInfo) -> Entry:
    if member.islnk():
        original = _get(index, _path(member.linkname))
        if original is None:
            raise tarfile.TarError(f"{member.name} is a hard link to {member.linkname}, which is not in it")
        return original
    kind = FILE if member.isreg() else FOLDER if member.isdir() else LINK if member.issym() else OTHER
    place = member.size, member.offset_data
    return Entry(kind, member.mode, member.uid, member.gid, *place, member.linkname, member.issparse())


def _put(index: Index, path: str, entry: Entry) -> None:
    folder, name = posixpath.split(path)
    index.setdefault(folder, {})[name] = entry
    while _get(index, folder) is None:  # an archive need not list its folders
        folder, name = posixpath.split(folder)
        index.setdefault(folder, {})[name] = Entry(FOLDER)


def _get(index: Index, path: str) -> Entry | None:
    folder, name = posixpath.split(path)
    return index.get(folder, {}).get(name)


def _path(name: str) -> str:
    return posixpath.normpath("/" + name.lstrip("/"))


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
