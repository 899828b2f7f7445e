"""Bytes that pass once: read, decompressed and hashed a chunk at a time, in constant memory."""

from __future__ import annotations

import contextlib
import hashlib
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, cast

import zstandard

from envcheck.errors import TargetError
from envcheck.targets.archive.limits import Limits
from envcheck.targets.archive.tar import Reader

CHUNK = 1 << 20
MAX_WINDOW = 128 << 20  # zstd's own default
GZIP, ZSTD = "gzip", "zstd"
_MAGIC = {
    GZIP: rb"\x1f\x8b\x08",
    ZSTD: rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "xz": rb"\xfd7zXZ\0",
}
_MAGIC["bzip2"] = rb"BZh[1-9]1AY&SY"


def compression(head: bytes) -> str | None:
    """By content: media types are often wrong, and `docker save` has none."""
    return next((name for name, magic in _MAGIC.items() if re.match(magic, head)), None)


def is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


@contextlib.contextmanager
def naming(part: str) -> Iterator[None]:
    """Says in which part of the archive a failure is."""
    try:
        yield
    except TargetError as error:
        raise type(error)(f"{part}: {error}") from None


def chunks(reader: Reader, start: int, size: int, step: int = CHUNK) -> Iterator[bytes]:
    for offset in range(0, size, step):
        wanted = min(step, size - offset)
        data = reader.read(start + offset, wanted)
        if len(data) < wanted:
            raise TargetError(f"it is cut off after {offset + len(data):,} of {size:,} bytes")
        yield data


class Digests:
    """Of the chunks that have passed."""

    def __init__(self, algorithms: Iterable[str]) -> None:
        self._hashes = [hashlib.new(name) for name in set(algorithms)]

    def passing(self, source: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in source:
            for each in self._hashes:
                each.update(chunk)
            yield chunk

    def check(self, expected: str, what: str = "its") -> None:
        found = [f"{each.name}:{each.hexdigest()}" for each in self._hashes]
        if expected not in found:
            actual = next((digest for digest in found if digest[:7] == expected[:7]), found[0])
            raise TargetError(f"{what} digest is wrong: it is {actual}, and should be {expected}")


class Stream:
    """Chunks as a `Reader`. What lies before the last offset that was asked for is gone."""

    def __init__(self, source: Iterable[bytes]) -> None:
        self._source = iter(source)
        self._held, self._start = b"", 0
        self.failure: TargetError | None = None

    def read(self, offset: int, length: int) -> bytes:
        if offset < self._start:
            raise TargetError("it is damaged: its entries overlap")
        while self._start + len(self._held) < offset + length and (chunk := self._next()):
            passed = min(offset - self._start, len(self._held))
            self._held, self._start = self._held[passed:] + chunk, self._start + passed
        return self._held[offset - self._start : offset - self._start + length]

    def finish(self) -> None:
        """Checksums and digests cover the padding too."""
        while self._next():
            pass

    def _next(self) -> bytes:
        if self.failure:
            raise self.failure
        try:
            return next(filter(None, self._source), b"")
        except TargetError as error:
            self.failure = error
            raise


def decompressed(source: Iterable[bytes], method: str, limits: Limits) -> Iterator[bytes]:
    if method not in (GZIP, ZSTD):
        raise TargetError(
            f"it is compressed with {method}, and envcheck reads gzip and zstd. Decompress it first."
        )
    try:
        for chunk in _gunzip(source) if method == GZIP else _unzstd(source):
            limits.go_on()
            limits.expansion.take(len(chunk))
            yield chunk
    except (zlib.error, zstandard.ZstdError) as error:
        if "too much memory" in str(error):
            raise TargetError(
                f"its zstd window is over {MAX_WINDOW >> 20} MiB. Decompress it first."
            ) from None
        raise TargetError(f"its {method} data is damaged: {error}") from None


def _gunzip(source: Iterable[bytes]) -> Iterator[bytes]:
    """The gzip module feeds zlib 8 KiB at a time before Python 3.12, so its threads wait on each other."""
    inflater = zlib.decompressobj(wbits=31)
    for data in source:
        while data := data.lstrip(b"\0") if inflater.eof else data:
            if inflater.eof:  # eStargz has a member for each file
                inflater = zlib.decompressobj(wbits=31)
            yield inflater.decompress(data, 4 * CHUNK)
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    if not inflater.eof:
        raise TargetError("its gzip data is cut off")


class _File:
    """Chunks of at most CHUNK bytes, as zstandard wants them."""

    def __init__(self, source: Iterable[bytes]) -> None:
        self._source = iter(source)

    def read(self, length: int) -> bytes:
        return next(self._source, b"")


def _unzstd(source: Iterable[bytes]) -> Iterator[bytes]:
    """A frame that is cut off just ends. The tar's end mark or the digest shows that."""
    decompressor = zstandard.ZstdDecompressor(max_window_size=MAX_WINDOW)
    reader = decompressor.stream_reader(
        cast(IO[bytes], _File(source)), CHUNK, read_across_frames=True, closefd=False
    )
    yield from iter(lambda: reader.read(CHUNK), b"")
