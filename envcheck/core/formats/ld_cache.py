"""/etc/ld.so.cache, in the layouts of glibc's sysdeps/generic/dl-cache.h."""

from __future__ import annotations

import struct
from typing import Iterator, NamedTuple

OLD_MAGIC = b"ld.so-1.7.0"
NEW_MAGIC = b"glibc-ld.so.cache1.1"
# FLAG_ELF_LIBC6, with the ABI of each CPU in the high byte
FLAGS = {"x86_64": 0x0303, "ppc64le": 0x0503, "aarch64": 0x0A03, "riscv64": 0x1003}


class CacheError(ValueError):
    """A cache that the loader would ignore."""


class CacheEntry(NamedTuple):
    name: str
    path: str
    flags: int
    hwcap: int  # not 0 for a copy that only some CPUs take


def read_cache(data: bytes) -> list[CacheEntry]:
    """The entries in the loader's order of preference."""
    try:
        return list(_entries(data))
    except (struct.error, ValueError) as error:
        raise CacheError(
            str(error) if isinstance(error, CacheError) else "it is cut short"
        ) from None


def _entries(data: bytes) -> Iterator[CacheEntry]:
    start = 0
    if data.startswith(OLD_MAGIC):
        end = 16 + 12 * struct.unpack_from("<I", data, 12)[0]
        start = (end + 7) // 8 * 8
        if not data.startswith(NEW_MAGIC, start):
            for at in range(16, end, 12):
                flags, name, path = struct.unpack_from("<III", data, at)
                yield CacheEntry(_string(data, end + name), _string(data, end + path), flags, 0)
            return
    if not data.startswith(NEW_MAGIC, start):
        raise CacheError("it is not a cache that ldconfig wrote")
    for index in range(struct.unpack_from("<I", data, start + 20)[0]):
        flags, name, path, hwcap = struct.unpack_from("<III4xQ", data, start + 48 + 24 * index)
        yield CacheEntry(_string(data, start + name), _string(data, start + path), flags, hwcap)


def _string(data: bytes, offset: int) -> str:
    return data[offset : data.index(b"\0", offset, offset + 4096)].decode(
        "utf-8", "surrogateescape"
    )
