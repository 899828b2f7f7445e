"""A temporary file with what is needed of a tar that can be read only once.

It is a run of records. Each has a header, the metadata (the marshalled path and entry), a table of
the ranges that were kept, and the bytes of those ranges. The file has no name, so it goes with the
process.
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
from envcheck.targets.archive import needed_bytes as needed
from envcheck.targets.archive.limits import Limits
from envcheck.targets.archive.streams import Stream, read_chunks
from envcheck.targets.archive.tar_index import Entry

_NOT_KEPT = (
    "it is in a compressed archive, and this part of it was not kept "
    "(an uncompressed one is read whole)"
)
# The size of the metadata, the number of ranges, and the size of their bytes
_HEADER = struct.Struct("<IIQ")
_RANGE = struct.Struct("<QQ")


class TemporaryFileError(TargetError):
    """A temporary file could not be written."""


@contextlib.contextmanager
def reporting_write_errors() -> Iterator[None]:
    """Turn any OSError into a TemporaryFileError."""
    try:
        yield
    except OSError as error:
        raise TemporaryFileError(
            f"a temporary file could not be written: {error.strerror}. "
            "Free some space, or set TMPDIR to a larger disk."
        ) from None


class Spool:
    """The entries of one tar, and the needed parts of its files."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._size = 0
        with reporting_write_errors():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 (until `close`)

    def close(self) -> None:
        with contextlib.suppress(OSError):  # a full disk has been reported already
            self._file.close()

    def add(self, path: str, entry: Entry, stream: Stream, keep_contents: bool = True) -> Entry:
        """Store an entry of `stream`, and return it with the offset of its record in the spool."""
        spooled_entry = entry._replace(offset=self._size)
        if entry.kind != FILE or entry.sparse or not keep_contents:
            self._write_record(path, spooled_entry, ranges=[], chunks=())
            return spooled_entry

        self._limits.expansion.check_room_for(entry.size)
        head = stream.read(entry.offset, min(entry.size, needed.HEAD_SIZE))

        if entry.size >= needed.LARGE_LIBRARY_SIZE and needed.is_library_or_program(head):
            chunks = read_chunks(stream, entry.offset, entry.size)
            self._add_large_library(path, spooled_entry, chunks)
        else:
            length = needed.choose_kept_length(path, entry.size, head)
            chunks = read_chunks(stream, entry.offset, length)
            self._write_record(path, spooled_entry, [(0, length)], chunks)

        return spooled_entry

    def read_entries(self) -> Iterator[tuple[str, Entry]]:
        """Yield the path and the entry of each record."""
        spool = self._open_for_reading()
        position = 0
        while position < self._size:
            header = spool.read(position, _HEADER.size)
            metadata_size, range_count, data_size = _HEADER.unpack(header)
            position += _HEADER.size

            path, *fields = marshal.loads(spool.read(position, metadata_size))
            yield path, Entry._make(fields)
            position += metadata_size + range_count * _RANGE.size + data_size

    def open_contents(self, entry: Entry) -> Blob:
        """Return what was kept of a file."""
        spool = self._open_for_reading()
        header = spool.read(entry.offset, _HEADER.size)
        metadata_size, range_count, _ = _HEADER.unpack(header)

        table_start = entry.offset + _HEADER.size + metadata_size
        table_size = range_count * _RANGE.size
        ranges = list(_RANGE.iter_unpack(spool.read(table_start, table_size)))
        return _PartialFile(spool, table_start + table_size, ranges, entry.size)

    def _add_large_library(self, path: str, entry: Entry, chunks: Iterable[bytes]) -> None:
        # Its table of sections is at its end, so for a moment all of it is on disk.
        self._limits.disk.take(entry.size)

        with reporting_write_errors(), tempfile.TemporaryFile() as copy:
            copy.writelines(chunks)
            library = _flush_to_blob(copy, entry.size)
            ranges = needed.choose_library_ranges(library)
            self._write_record(path, entry, ranges, _read_ranges(library, ranges))

        self._limits.disk.release(entry.size)

    def _write_record(
        self, path: str, entry: Entry, ranges: list[needed.Range], chunks: Iterable[bytes]
    ) -> None:
        metadata = marshal.dumps((path, *entry))
        table = b"".join(itertools.starmap(_RANGE.pack, ranges))
        data_size = sum(end - start for start, end in ranges)
        preamble = _HEADER.pack(len(metadata), len(ranges), data_size) + metadata + table

        record_size = len(preamble) + data_size
        self._limits.disk.take(record_size)
        with reporting_write_errors():
            self._file.write(preamble)
            self._file.writelines(chunks)
        self._size += record_size

    def _open_for_reading(self) -> Blob:
        with reporting_write_errors():
            return _flush_to_blob(self._file, self._size)


class _PartialFile(Blob):
    """A file with holes. To read into one is an error, never zeros or the end of the file."""

    def __init__(self, spool: Blob, data_start: int, ranges: list[needed.Range], size: int) -> None:
        self.size = size
        self._spool = spool
        self._ranges = ranges

        lengths = [end - start for start, end in ranges]
        self._spool_offsets = list(itertools.accumulate(lengths, initial=data_start))

    def read(self, offset: int, length: int) -> bytes:
        length = min(length, self.size - offset)
        if offset < 0 or length <= 0:
            return b""

        # The last range that starts at or before the offset
        index = bisect.bisect_right(self._ranges, (offset, self.size)) - 1
        if index < 0:
            raise OSError(errno.ENODATA, _NOT_KEPT)

        start, end = self._ranges[index]
        if offset + length > end:
            raise OSError(errno.ENODATA, _NOT_KEPT)
        return self._spool.read(self._spool_offsets[index] + offset - start, length)


def _read_ranges(blob: Blob, ranges: list[needed.Range]) -> Iterator[bytes]:
    for start, end in ranges:
        yield from read_chunks(blob, start, end - start)


def _flush_to_blob(file: IO[bytes], size: int) -> Blob:
    file.flush()
    return Blob(file.fileno(), size)
