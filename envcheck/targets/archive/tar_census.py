"""Finds out in seconds that a tar has too many entries, where reading them would take minutes.

A census only skims the headers. It counts no more than the index would, and stops silently at
anything that it does not understand: the full reading names what is damaged, and has the same
limits.
"""

from __future__ import annotations

import contextlib
import re
import tarfile
import threading
from collections.abc import Callable, Iterator

from envcheck.targets.archive import tar_index
from envcheck.targets.archive.tar_index import TooLarge, estimate_min_memory, too_many_files_error

MAX_EXTENDED_HEADER_BYTES = 512 << 20  # bytes in all pax headers and long names
# The least that a pax header and one of its records count for, as a tiny one is no quicker to read
_MIN_HEADER_COST = 128
_MIN_RECORD_COST = 32

# Bytes of headers that are read before a census is worth its time
MIN_HEADER_BYTES_BEFORE_CENSUS = 4 << 20
# Decompressing this many bytes takes as long as reading one byte of a header.
_COMPRESSED_PER_HEADER_BYTE = 8

_BLOCK_SIZE = tarfile.BLOCKSIZE
_END_MARK = bytes(_BLOCK_SIZE)
_NAME_FIELD = slice(0, 100)
_SIZE_FIELD = slice(124, 136)
_TYPE_FIELD = slice(156, 157)
_PREFIX_FIELD = slice(345, 500)
_BASE_256_MARK = 0x80  # starts a size of 8 GiB or more
# Where a header, and each block after it, flags that GNU's map of a sparse file continues
_SPARSE_FLAG_IN_HEADER = 482
_SPARSE_FLAG_IN_BLOCK = 504

# pax headers, and GNU's long names and long link targets
_EXTENDED_TYPES = frozenset((b"x", b"X", b"g", b"L", b"K"))
# Hard and symbolic links, devices, directories and FIFOs
_TYPES_WITHOUT_DATA = frozenset((b"1", b"2", b"3", b"4", b"5", b"6"))
_PAX_PATH_OR_SIZE = re.compile(rb" (path|size)=(.*)")

ReadFunction = Callable[[int, int], bytes]  # takes an offset and a length; the offsets rise


class Census:
    """A count of the entries in all the layers of an image. Its methods raise TooLarge."""

    def __init__(self) -> None:
        self._entry_count = 0
        self._memory = 0
        self._extended_size = 0
        self._path_hashes: set[int] = set()  # which take less room than the paths

    def count(self, read: ReadFunction) -> None:
        """Count one tar."""
        for _ in self.walk(read):
            pass

    def walk(self, read: ReadFunction) -> Iterator[tuple[bytes, int, int]]:
        """Count one tar, and yield the path, offset and size of each file that has contents."""
        offset = 0
        entries_in_tar = 0
        overrides: dict[bytes, bytes] = {}  # what extended headers say of the next entry

        with contextlib.suppress(ValueError):
            while True:
                header = read(offset, _BLOCK_SIZE)
                if len(header) != _BLOCK_SIZE or header == _END_MARK:
                    return

                offset += _BLOCK_SIZE
                entry_type = header[_TYPE_FIELD]
                size = _parse_size(header[_SIZE_FIELD])
                if entry_type in _EXTENDED_TYPES:
                    overrides |= self._read_extended_header(read, entry_type, offset, size)
                    offset += _round_up_to_blocks(size)
                    continue

                entries_in_tar += 1
                self._entry_count += 1
                is_layer_full = entries_in_tar > tar_index.MAX_LAYER_ENTRIES
                if is_layer_full or self._entry_count > tar_index.MAX_ENTRIES:
                    raise too_many_files_error()

                path = overrides.get(b"path") or _parse_path(header)
                self._charge_path(path.strip(b"./"), is_directory=entry_type == tarfile.DIRTYPE)

                if entry_type == tarfile.GNUTYPE_SPARSE:
                    offset = self._skip_sparse_map(read, header, offset)
                if overrides:
                    size = abs(int(overrides.get(b"size", size)))
                    overrides = {}

                if size and entry_type not in _TYPES_WITHOUT_DATA:
                    yield path, offset, size
                    offset += _round_up_to_blocks(size)

    def _charge_path(self, path: bytes, is_directory: bool) -> None:
        """Charge for a new path, and for the directories above it that no entry has listed."""
        while path:
            path_hash = hash(path)
            if path_hash in self._path_hashes:
                break
            self._path_hashes.add(path_hash)

            path, _, name = path.rpartition(b"/")
            self._memory += estimate_min_memory(len(name), is_directory)
            is_directory = True

        if self._memory > tar_index.MAX_MEMORY:
            raise too_many_files_error()

    def _read_extended_header(
        self, read: ReadFunction, entry_type: bytes, offset: int, size: int
    ) -> dict[bytes, bytes]:
        """Return the path and size that a pax header or a long name gives the next entry."""
        if size > tar_index.MAX_HEADER_BYTES:
            raise ValueError("the full reading refuses this entry")

        data = read(offset, size)
        records_cost = _MIN_RECORD_COST * data.count(b"\n")
        self._charge_extended(max(size, _MIN_HEADER_COST, records_cost))

        if entry_type == tarfile.GNUTYPE_LONGNAME:
            return {b"path": data.rstrip(b"\0")}
        if entry_type == tarfile.XHDTYPE:
            return dict(_PAX_PATH_OR_SIZE.findall(data))
        return {}

    def _skip_sparse_map(self, read: ReadFunction, header: bytes, offset: int) -> int:
        """Return the offset after the blocks that continue the map of a sparse file."""
        has_more = header[_SPARSE_FLAG_IN_HEADER] != 0
        while has_more:
            self._charge_extended(_BLOCK_SIZE)
            has_more = any(read(offset + _SPARSE_FLAG_IN_BLOCK, 1))
            offset += _BLOCK_SIZE
        return offset

    def _charge_extended(self, size: int) -> None:
        self._extended_size += size
        if self._extended_size > MAX_EXTENDED_HEADER_BYTES:
            raise TooLarge(
                "its pax headers and long names exceed the limit of "
                f"{MAX_EXTENDED_HEADER_BYTES >> 20} MiB. Check the image in Docker or Podman, "
                "or as a root directory."
            )


class CensusTrigger:
    """Takes a census once the full reading has spent as long on headers as the census will take.

    So an image of a few large files is never decompressed twice, and no image takes over twice as
    long.
    """

    def __init__(self, count_all: Callable[[Census], None], compressed_size: int = 0) -> None:
        self._count_all = count_all
        self._bytes_until_census = max(
            MIN_HEADER_BYTES_BEFORE_CENSUS, compressed_size // _COMPRESSED_PER_HEADER_BYTE
        )
        self._has_passed = False
        self._refusal: str | None = None
        self._lock = threading.Lock()

    def note_headers(self, size: int) -> None:
        """Record that `size` bytes of headers are being read, and take the census if it is due.

        It may be called from several threads, which all wait for the census. Raises TooLarge.
        """
        self._bytes_until_census -= size
        if self._bytes_until_census >= 0 or self._has_passed:
            return

        with self._lock:
            if self._refusal is None and not self._has_passed:
                try:
                    self._count_all(Census())
                    self._has_passed = True
                except TooLarge as refusal:
                    self._refusal = str(refusal)

        if self._refusal is not None:
            raise TooLarge(self._refusal)


def _round_up_to_blocks(size: int) -> int:
    return size + -size % _BLOCK_SIZE


def _parse_size(field: bytes) -> int:
    """Return the size in a header's field, or raise ValueError."""
    if field[0] == _BASE_256_MARK:
        return int.from_bytes(field[1:], "big")

    octal_digits = field.strip(b"\0 ") or b"0"
    return abs(int(octal_digits, 8))


def _parse_path(header: bytes) -> bytes:
    name = header[_NAME_FIELD].partition(b"\0")[0]
    if not header[_PREFIX_FIELD.start]:
        return name

    prefix = header[_PREFIX_FIELD].partition(b"\0")[0]
    return prefix + b"/" + name
