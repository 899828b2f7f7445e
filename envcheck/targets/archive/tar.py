"""The files of a tar, or of a stack of them, indexed once and read by offset."""

from __future__ import annotations

import contextlib
import errno
import os
import posixpath
import tarfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import IO, Protocol, cast

from envcheck.core.filesystem import DIRECTORY, FILE, LINK, OTHER, Blob, FileInfo, FileSystem
from envcheck.core.plan import Launch
from envcheck.errors import TargetError
from envcheck.targets.accounts import Account, find_account
from envcheck.targets.archive.tar_census import Watch
from envcheck.targets.archive.tar_index import HARD_LINK, MAX_HEADERS, Entry, Index

MAX_PATH = 4096  # Linux's PATH_MAX
_MAX_GLOBAL_KEYS = 64
_READ, _SEARCH = 4, 1

Contents = Callable[[Entry], Blob]  # of one tar's files. Raises OSError


class Reader(Protocol):
    """Bytes that are asked for in rising order."""

    def read(self, offset: int, length: int) -> bytes: ...


class Part(Blob):
    """A stretch of another blob."""

    def __init__(self, whole: Blob, start: int, size: int) -> None:
        self._whole, self._start, self.size = whole, start, size

    def read(self, offset: int, length: int) -> bytes:
        length = min(length, self.size - offset)
        return self._whole.read(self._start + offset, length) if offset >= 0 and length > 0 else b""


class _Headers:
    """What tarfile takes for a file."""

    def __init__(self, reader: Reader, watch: Watch | None) -> None:
        self._reader = reader
        self._watch = watch
        self._position = 0
        self.allowance = MAX_HEADERS
        self.last = b""

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        self._position = position

    def read(self, length: int) -> bytes:
        self.allowance -= length
        if length < 0 or self.allowance < 0:
            raise tarfile.TarError(f"the headers of an entry take more than {MAX_HEADERS} bytes")
        if self._watch:
            self._watch.note_headers(length)

        self.last = self._reader.read(self._position, length)
        self._position += len(self.last)
        return self.last


def read_entries(
    reader: Reader, *, end_mark: bool = True, watch: Watch | None = None
) -> Iterator[tuple[str, Entry]]:
    """Raises TargetError. Engines take a layer with no end mark, since its digest shows that it is whole."""
    headers, place = _Headers(reader, watch), "at its start"
    if not end_mark and not reader.read(0, 1):
        return
    try:
        with tarfile.open(fileobj=cast(IO[bytes], headers), mode="r:", encoding="utf-8") as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # or tarfile keeps every header
                _check(member, archive)
                place, headers.allowance = f"in or after {member.name}", MAX_HEADERS
                yield member.name, _entry(member)
    except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError) as error:
        raise TargetError(f"it is cut off or damaged {place}: {error}") from None
    # tarfile takes a missing or broken header for the end of the archive.
    if any(headers.last) or (end_mark and len(headers.last) < tarfile.BLOCKSIZE):
        raise TargetError(
            f"it is cut off or damaged {place}: neither a header nor the end mark follows"
        )


def in_place(tar: Blob) -> Contents:
    return lambda entry: Part(tar, entry.offset, entry.size)


class TarFileSystem(FileSystem):
    """What `account` would see of the files, by their owners and modes; root sees all."""

    def __init__(
        self, index: Index, layers: Sequence[Contents], account: Account | None = None
    ) -> None:
        super().__init__()
        self.index = index
        self._layers = layers
        self._account = account or Account()

    def for_job(self, launch: Launch) -> tuple[TarFileSystem, Launch]:
        """The files and the HOME that the launch's user gets."""
        account = find_account(self, launch.user)
        env = {"HOME": account.home, **launch.env}
        return TarFileSystem(self.index, self._layers, account), replace(
            launch, env=env, own_init=False
        )

    def _lstat(self, path: str) -> FileInfo:
        entry = self._find(path)
        identity = (entry.source, entry.offset) if entry.kind == FILE else path
        return FileInfo(
            entry.kind,
            entry.size,
            entry.target,
            bool(entry.mode & 0o111),
            identity,
            entry.mode & 0o7777,
        )

    def _list(self, folder: str) -> dict[str, str]:
        self._enter(folder, _READ)
        return self.index.kinds(folder)

    @contextlib.contextmanager
    def _open(self, path: str) -> Iterator[Blob]:
        entry = self._find(path)
        self._check(entry, _READ)
        if entry.sparse:
            raise OSError(errno.ENOTSUP, "stored as a sparse file")
        yield self._layers[entry.source](entry)

    def _find(self, path: str) -> Entry:
        if path != "/":
            self._enter(posixpath.dirname(path), _SEARCH)
        entry = self.index.get(path)
        if entry is None:
            raise _error(errno.ENOENT)
        return entry

    def _enter(self, folder: str, right: int) -> None:
        entry = self.index.get(folder)
        if entry is None or entry.kind != DIRECTORY:
            raise _error(errno.ENOTDIR)
        self._check(entry, right)

    def _check(self, entry: Entry, right: int) -> None:
        shift = (
            6 if entry.uid == self._account.uid else 3 if entry.gid in self._account.groups else 0
        )
        if self._account.uid != 0 and not (entry.mode >> shift) & right:
            raise _error(errno.EACCES)


def open_tar(file: IO[bytes]) -> TarFileSystem:
    """An uncompressed tar, which must stay open. Raises TargetError."""
    tar, index = Blob(file.fileno(), os.fstat(file.fileno()).st_size), Index()
    watch = Watch(lambda census: census.count(tar.read))
    index.add_layer(read_entries(tar, watch=watch))
    return TarFileSystem(index, [in_place(tar)])


def _check(member: tarfile.TarInfo, archive: tarfile.TarFile) -> None:
    if member.size < 0 or not member.offset_data <= archive.offset < 1 << 62:
        raise tarfile.TarError("an entry has an impossible size")
    if max(len(member.name), len(member.linkname)) > MAX_PATH:
        raise tarfile.TarError(f"a path is longer than {MAX_PATH} characters")
    if len(archive.pax_headers or ()) > _MAX_GLOBAL_KEYS:  # tarfile copies them into every entry
        raise tarfile.TarError("its global headers do not end")


def _entry(member: tarfile.TarInfo) -> Entry:
    others = {tarfile.DIRTYPE: DIRECTORY, tarfile.SYMTYPE: LINK, tarfile.LNKTYPE: HARD_LINK}
    kind = FILE if member.isreg() else others.get(member.type, OTHER)
    place = member.size, member.offset_data
    return Entry(
        kind, member.mode, member.uid, member.gid, *place, member.linkname, member.issparse()
    )


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
