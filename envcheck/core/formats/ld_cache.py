"""Reads /etc/ld.so.cache, in the layouts of glibc's sysdeps/generic/dl-cache.h."""

from __future__ import annotations

import struct
from typing import NamedTuple

OLD_MAGIC = b"ld.so-1.7.0"
NEW_MAGIC = b"glibc-ld.so.cache1.1"
# FLAG_ELF_LIBC6, with the ABI of each CPU in the high byte
FLAGS = {"x86_64": 0x0303, "ppc64le": 0x0503, "aarch64": 0x0A03, "riscv64": 0x1003}

_OLD_HEADER_SIZE = 16
_OLD_ENTRY = struct.Struct("<III")  # flags, offset of the name, offset of the path
_NEW_HEADER_SIZE = 48
_NEW_ENTRY = struct.Struct("<III4xQ")  # the same, and hwcap
_MAX_STRING = 4096


class CacheError(ValueError):
    """A cache that the loader would ignore."""


class CacheEntry(NamedTuple):
    name: str
    path: str
    flags: int
    hwcap: int  # not 0 for a copy that only some CPUs take


def read_cache(data: bytes) -> list[CacheEntry]:
    """Return the entries in the loader's order of preference, or raise CacheError."""
    try:
        return _read_either_layout(data)
    except CacheError:
        raise
    except (struct.error, ValueError):
        raise CacheError("it is truncated") from None


def _read_either_layout(data: bytes) -> list[CacheEntry]:
    if data.startswith(NEW_MAGIC):
        return _read_new_layout(data, start=0)
    if not data.startswith(OLD_MAGIC):
        raise CacheError("it is not a cache that ldconfig wrote")

    (count,) = struct.unpack_from("<I", data, 12)
    entries_end = _OLD_HEADER_SIZE + _OLD_ENTRY.size * count

    # A cache in the new layout may follow, aligned to eight bytes. The loader then uses that.
    new_start = (entries_end + 7) // 8 * 8
    if data.startswith(NEW_MAGIC, new_start):
        return _read_new_layout(data, new_start)
    return _read_old_layout(data, entries_end)


def _read_old_layout(data: bytes, entries_end: int) -> list[CacheEntry]:
    entries = []
    for offset in range(_OLD_HEADER_SIZE, entries_end, _OLD_ENTRY.size):
        flags, name_offset, path_offset = _OLD_ENTRY.unpack_from(data, offset)
        name = _read_string(data, entries_end + name_offset)
        path = _read_string(data, entries_end + path_offset)
        entries.append(CacheEntry(name, path, flags, hwcap=0))

    return entries


def _read_new_layout(data: bytes, start: int) -> list[CacheEntry]:
    (count,) = struct.unpack_from("<I", data, start + len(NEW_MAGIC))

    entries = []
    for index in range(count):
        offset = start + _NEW_HEADER_SIZE + _NEW_ENTRY.size * index
        flags, name_offset, path_offset, hwcap = _NEW_ENTRY.unpack_from(data, offset)
        name = _read_string(data, start + name_offset)
        path = _read_string(data, start + path_offset)
        entries.append(CacheEntry(name, path, flags, hwcap))

    return entries


def _read_string(data: bytes, offset: int) -> str:
    end = data.index(b"\0", offset, offset + _MAX_STRING)
    return data[offset:end].decode("utf-8", "surrogateescape")
