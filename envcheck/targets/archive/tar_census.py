"""Finds out in seconds that a tar has too many entries, where reading them would take minutes.

A census only skims the headers. It counts no more than the index would, and stops without a word at anything that
it does not understand: the full reading names what is damaged, and has the same limits.
"""

from __future__ import annotations

import contextlib
import re
import tarfile
import threading
from collections.abc import Callable, Iterator

from envcheck.targets.archive import tar_index
from envcheck.targets.archive.tar_index import TooLarge, least_memory, too_many_files

MAX_EXTENDED = 512 << 20  # bytes in all pax headers and long names
_LEAST_HEADER, _LEAST_RECORD = (
    128,
    32,
)  # what one of each counts for, since a tiny one is no quicker to read
FREE_HEADERS = 4 << 20  # bytes that are read before a census is worth its time
_COMPRESSED_PER_HEADER_BYTE = (
    8  # decompressing so many bytes takes as long as reading one byte of a header
)

_BLOCK = tarfile.BLOCKSIZE
_END = bytes(_BLOCK)
_NAME, _SIZE, _TYPE, _PREFIX = slice(0, 100), slice(124, 136), slice(156, 157), slice(345, 500)
_MORE_AFTER_HEADER, _MORE_AFTER_BLOCK = (
    482,
    504,
)  # the flags with which GNU's map of a sparse file goes on
_EXTENDED_TYPES = frozenset((b"x", b"X", b"g", b"L", b"K"))
_TYPES_WITHOUT_DATA = frozenset((b"1", b"2", b"3", b"4", b"5", b"6"))
_PAX_SETTING = re.compile(rb" (path|size)=(.*)")

Read = Callable[[int, int], bytes]  # by offset and length; the offsets rise


class Census:
    """The entries of all the layers of an image. Its methods raise TooLarge."""

    def __init__(self) -> None:
        self._entries = self._memory = self._extended = 0
        self._seen: set[int] = set()  # hashes of paths, which take less room

    def count(self, read: Read) -> None:
        for _ in self.walk(read):
            pass

    def walk(self, read: Read) -> Iterator[tuple[bytes, int, int]]:
        """Count one tar, and yield the path, offset and size of each file that has contents."""
        offset = entries = 0
        extended: dict[bytes, bytes] = {}
        with contextlib.suppress(ValueError):
            while len(header := read(offset, _BLOCK)) == _BLOCK and header != _END:
                offset += _BLOCK
                kind, size = header[_TYPE], _parse_size(header[_SIZE])
                if kind in _EXTENDED_TYPES:
                    extended |= self._read_extended(read, kind, offset, size)
                    offset += size + -size % _BLOCK
                    continue

                entries += 1
                self._entries += 1
                if entries > tar_index.MAX_IN_A_LAYER or self._entries > tar_index.MAX_ENTRIES:
                    raise too_many_files()
                path = extended.get(b"path") or _parse_path(header)
                self._add_path(path.strip(b"./"), kind == tarfile.DIRTYPE)

                if kind == tarfile.GNUTYPE_SPARSE:
                    offset = self._skip_sparse_map(read, header, offset)
                if extended:
                    size, extended = abs(int(extended.get(b"size", size))), {}
                if size and kind not in _TYPES_WITHOUT_DATA:
                    yield path, offset, size
                    offset += size + -size % _BLOCK

    def _add_path(self, path: bytes, is_directory: bool) -> None:
        """Charge for a new path, and for the directories above it that no entry has listed."""
        while path and (key := hash(path)) not in self._seen:
            self._seen.add(key)
            path, _, name = path.rpartition(b"/")
            self._memory += least_memory(len(name), is_directory)
            is_directory = True
        if self._memory > tar_index.MAX_MEMORY:
            raise too_many_files()

    def _read_extended(self, read: Read, kind: bytes, offset: int, size: int) -> dict[bytes, bytes]:
        """Return the path and size that a pax header or a long name gives the next entry."""
        if size > tar_index.MAX_HEADERS:
            raise ValueError("the full reading refuses this entry")
        data = read(offset, size)
        self._charge_extended(max(size, _LEAST_HEADER, _LEAST_RECORD * data.count(b"\n")))

        if kind == tarfile.GNUTYPE_LONGNAME:
            return {b"path": data.rstrip(b"\0")}
        return dict(_PAX_SETTING.findall(data)) if kind == tarfile.XHDTYPE else {}

    def _skip_sparse_map(self, read: Read, header: bytes, offset: int) -> int:
        goes_on = header[_MORE_AFTER_HEADER] != 0
        while goes_on:
            self._charge_extended(_BLOCK)
            goes_on = any(read(offset + _MORE_AFTER_BLOCK, 1))
            offset += _BLOCK
        return offset

    def _charge_extended(self, size: int) -> None:
        self._extended += size
        if self._extended > MAX_EXTENDED:
            raise TooLarge(
                f"its pax headers and long names go past the limit of {MAX_EXTENDED >> 20} MiB. "
                "Check the image in Docker or Podman, or as a root folder."
            )


class Watch:
    """Takes a census once the full reading has spent as long on headers as the census will take.

    So an image of a few large files is never decompressed twice, and no image takes over twice as long.
    """

    def __init__(self, count_all: Callable[[Census], None], compressed_size: int = 0) -> None:
        self._count_all = count_all
        self._allowance = max(FREE_HEADERS, compressed_size // _COMPRESSED_PER_HEADER_BYTE)
        self._is_counted = False
        self._refusal: str | None = None
        self._lock = threading.Lock()

    def note_headers(self, size: int) -> None:
        """May be called from several threads, which all wait for the census. Raises TooLarge."""
        self._allowance -= size
        if self._allowance >= 0 or self._is_counted:
            return

        with self._lock:
            if self._refusal is None and not self._is_counted:
                try:
                    self._count_all(Census())
                    self._is_counted = True
                except TooLarge as refusal:
                    self._refusal = str(refusal)
        if self._refusal is not None:
            raise TooLarge(self._refusal)


def _parse_size(field: bytes) -> int:
    """Raises ValueError. A size of 8 GiB or more is in base 256."""
    if field[0] == 0x80:
        return int.from_bytes(field[1:], "big")
    return abs(int(field.strip(b"\0 ") or b"0", 8))


def _parse_path(header: bytes) -> bytes:
    name = header[_NAME].partition(b"\0")[0]
    if not header[_PREFIX.start]:
        return name
    return header[_PREFIX].partition(b"\0")[0] + b"/" + name
