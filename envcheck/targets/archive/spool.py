"""A temporary file with what is needed of a tar that passes only once.

It is a run of records: a header, the marshalled path and entry, the ranges that were kept, and their bytes.
It has no name, so it goes with the process.
"""

from __future__ import annotations

import bisect
import contextlib
import errno
import itertools
import marshal
import struct
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO

from envcheck.core.filesystem import FILE, Blob
from envcheck.errors import TargetError
from envcheck.targets.archive import needed
from envcheck.targets.archive.limits import Limits
from envcheck.targets.archive.streams import Stream, chunks
from envcheck.targets.archive.tar_index import Entry

NOT_KEPT = "it is in a compressed archive, and this part of it was not kept (an uncompressed one is read whole)"
_HEADER = struct.Struct(
    "<IIQ"
)  # the length of the path and entry, the number of ranges, and their bytes
_RANGE = struct.Struct("<QQ")


class Spool:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        with writing():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 (until `close`)
        self._size = 0

    def close(self) -> None:
        with contextlib.suppress(OSError):  # a full disk has been reported already
            self._file.close()

    def add(self, path: str, entry: Entry, stream: Stream, contents: bool = True) -> Entry:
        """Returns the entry with its place here."""
        start, kept = entry.offset, entry._replace(offset=self._size)
        if entry.kind != FILE or entry.sparse or not contents:
            self._write(path, kept, [], ())
            return kept
        self._limits.expansion.expect(entry.size)
        head = stream.read(start, min(entry.size, needed.HEAD))
        if entry.size >= needed.LARGE_LIBRARY and needed.is_library(head):
            self._add_library(path, kept, chunks(stream, start, entry.size))
        else:
            length = needed.length_needed(path, entry.size, head)
            self._write(path, kept, [(0, length)], chunks(stream, start, length))
        return kept

    def entries(self) -> Iterator[tuple[str, Entry]]:
        whole, position = self._whole(), 0
        while position < self._size:
            described, count, held = _HEADER.unpack(whole.read(position, _HEADER.size))
            path, *fields = marshal.loads(whole.read(position + _HEADER.size, described))
            yield path, Entry._make(fields)
            position += _HEADER.size + described + count * _RANGE.size + held

    def contents(self, entry: Entry) -> Blob:
        whole = self._whole()
        described, count, _ = _HEADER.unpack(whole.read(entry.offset, _HEADER.size))
        table = entry.offset + _HEADER.size + described
        ranges = list(_RANGE.iter_unpack(whole.read(table, count * _RANGE.size)))
        return _Kept(whole, table + count * _RANGE.size, ranges, entry.size)

    def _add_library(self, path: str, entry: Entry, data: Iterable[bytes]) -> None:
        """Its table of sections is at its end, so for a moment all of it is on disk."""
        self._limits.disk.take(entry.size)
        with writing(), tempfile.TemporaryFile() as file:
            file.writelines(data)
            library = _blob(file, entry.size)
            ranges = needed.library_ranges(library)
            pieces = (
                chunk for start, end in ranges for chunk in chunks(library, start, end - start)
            )
            self._write(path, entry, ranges, pieces)
        self._limits.disk.take(-entry.size)

    def _write(
        self, path: str, entry: Entry, ranges: list[needed.Range], data: Iterable[bytes]
    ) -> None:
        described, held = marshal.dumps((path, *entry)), sum(end - start for start, end in ranges)
        table = b"".join(itertools.starmap(_RANGE.pack, ranges))
        header = _HEADER.pack(len(described), len(ranges), held) + described + table
        self._limits.disk.take(len(header) + held)
        with writing():
            self._file.write(header)
            self._file.writelines(data)
        self._size += len(header) + held

    def _whole(self) -> Blob:
        with writing():
            return _blob(self._file, self._size)


class _Kept(Blob):
    """A file with holes. To read into one is an error, never zeros or the end of the file."""

    def __init__(self, spool: Blob, start: int, ranges: list[needed.Range], size: int) -> None:
        self._spool, self._ranges, self.size = spool, ranges, size
        self._places = list(
            itertools.accumulate((end - begin for begin, end in ranges), initial=start)
        )

    def read(self, offset: int, length: int) -> bytes:
        length = min(length, self.size - offset)
        if offset < 0 or length <= 0:
            return b""
        number = bisect.bisect_right(self._ranges, (offset, self.size)) - 1
        if number < 0 or offset + length > self._ranges[number][1]:
            raise OSError(errno.ENODATA, NOT_KEPT)
        return self._spool.read(self._places[number] + offset - self._ranges[number][0], length)


def _blob(file: IO[bytes], size: int) -> Blob:
    file.flush()
    return Blob(file.fileno(), size)


class NoRoom(TargetError):
    """A temporary file could not be written."""


@contextlib.contextmanager
def writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = "Free some space, or set TMPDIR to a larger disk."
        raise NoRoom(f"a temporary file could not be written: {error.strerror}. {fix}") from None
