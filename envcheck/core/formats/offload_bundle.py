"""Clang's offload bundles, as in `.hip_fatbin`: one for each source file, padded with zeros.

A bundle starts with a table of its targets. A compressed one wraps a whole plain bundle, so only its start is
needed. zlib is undone here. zstd is not in the standard library, so its first blocks are handed to the caller.
Source: llvm/llvm-project, clang/docs/ClangOffloadBundler.rst; RFC 8878 for the frames of zstd.
"""

from __future__ import annotations

import re
import zlib
from typing import Callable, Iterator

from envcheck.core.facts.device import Code
from envcheck.core.formats.gpu_code import CodeError, Listing, Span

MAGIC, COMPRESSED_MAGIC, ZSTD_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB", b"\x28\xb5\x2f\xfd"
ZLIB, ZSTD = 0, 1
# By version: the size of the header, and the layout of the bundle's total size, which version 1 lacks
HEADERS = {1: (20, ""), 2: (24, "<I"), 3: (32, "<Q")}
MAX_TABLE = 8 << 10  # of a compressed bundle: room for over a hundred targets
MAX_ID = 1024
MAX_INFLATED = 4 << 30  # version 1 states its size in 32 bits
CHUNK = 1 << 16
TARGET = r"gfx(?:[0-9a-f]{3,4}|\d+(?:-\d+)?-generic)(?::\w+[+-])*"
# Newer compilers spell the architecture as amdgpu9.42.
_DEVICE_ID = re.compile(
    rf"hip(?:v\d+)?-(?:amdgcn|amdgpu[\w.]*)-amd-amdhsa-(?:\w*-)?({TARGET})", re.ASCII
)
_KPACK_PATH = re.compile(
    rb"(?:[\xa0-\xbf]|\xd9.|\xda..)([ -~]+\.kpack)", re.DOTALL
)  # a string in MessagePack


def read_bundles(section: Span, listing: Listing, defer: Callable[[Span], None]) -> None:
    """Adds to the listing, and gives `defer` the start of each zstd frame, for `read_table` once it is undone.

    Raises CodeError where the walk cannot go on, with all before it added.
    """
    rest = section.unpadded()
    while rest.size:
        if rest.head(len(COMPRESSED_MAGIC)) == COMPRESSED_MAGIC:
            size = _read_compressed(rest, listing, defer)
        else:
            size = read_table(rest, listing)
        rest = rest.after(size).unpadded()


def read_table(bundle: Span, listing: Listing) -> int:
    """Adds the targets of a plain bundle, of which the start is enough. Returns the size of the whole."""
    if bundle.head(len(MAGIC)) != MAGIC:
        raise CodeError(f"there is no offload bundle at byte {bundle.start}")
    (count,) = bundle.unpack("<Q", len(MAGIC))
    position, end = len(MAGIC) + 8, 0
    for _ in range(count):
        offset, size, length = bundle.unpack("<QQQ", position)
        if not 0 < length <= MAX_ID:
            raise CodeError(f"the table of the bundle at byte {bundle.start} is damaged")
        name = bundle.read(position + 24, length).decode("latin-1")
        if size and not name.startswith("host-"):
            _add(name, listing)
        position, end = position + 24 + length, max(end, offset + size)
    return max(position, end)


def kpack_paths(reference: bytes) -> list[str]:
    """The archives that `.rocm_kpack_ref` names, for a library whose code was moved out of it."""
    return [path.decode() for path in _KPACK_PATH.findall(reference)]


def _add(name: str, listing: Listing) -> None:
    device = _DEVICE_ID.fullmatch(name)
    if device:
        listing.found.add(Code("gfx", device.group(1)))
    elif "spirv" in name:
        listing.doubt("it holds SPIR-V, which the runtime may be able to compile for other GPUs")
    else:
        listing.doubt(f"it holds code for {name[:80]!a}, which is not known")


def _read_compressed(bundle: Span, listing: Listing, defer: Callable[[Span], None]) -> int:
    version, method = bundle.unpack("<HH", len(COMPRESSED_MAGIC))
    if version not in HEADERS or method not in (ZLIB, ZSTD):
        raise CodeError(
            f"it holds a compressed bundle of version {version} and method {method}, which is not known"
        )
    header, layout = HEADERS[version]
    total: int = bundle.unpack(layout, 8)[0] if layout else bundle.size
    stream = bundle.part(0, total).after(header)
    if method == ZSTD:
        defer(stream.part(0, _zstd_length(stream, MAX_TABLE)))
        return total if layout else header + _zstd_length(stream, None)
    read_table(Span.of(_zlib_start(stream)), listing)
    return total if layout else header + _zlib_length(stream)


def _zstd_length(frame: Span, wanted: int | None) -> int:
    """Of as many blocks as hold at least `wanted` bytes, or of the whole frame. A block is undone only whole."""
    magic, flags = frame.unpack("<4sB")
    if magic != ZSTD_MAGIC:
        raise CodeError(f"there is no zstd frame at byte {frame.start}")
    single_segment = flags >> 5 & 1
    position = (
        5 + (not single_segment) + (0, 1, 2, 4)[flags & 3] + (single_segment, 2, 4, 8)[flags >> 6]
    )
    held: int = 0
    while wanted is None or held < wanted:
        block = int.from_bytes(frame.read(position, 3), "little")
        last, repeats_one_byte, size = block & 1, block >> 1 & 3 == 1, block >> 3
        if not (size or last):
            raise CodeError(f"the zstd frame at byte {frame.start} is damaged")
        position += 3 + (1 if repeats_one_byte else size)
        held += size  # a compressed block holds more than its size
        if last:
            return int(position + (flags & 4))  # and a checksum of four bytes
    return int(position)


def _zlib_start(stream: Span) -> bytes:
    start = b""
    for piece, _ in _inflate(stream):
        start += piece
        if len(start) >= MAX_TABLE:
            break
    return start[:MAX_TABLE]


def _zlib_length(stream: Span) -> int:
    """Nothing but undoing it tells where a stream ends."""
    inflated = length = 0
    for piece, used in _inflate(stream):
        inflated, length = inflated + len(piece), used
        if inflated > MAX_INFLATED:
            raise CodeError(
                f"the zlib stream at byte {stream.start} is larger than a bundle can be"
            )
    return length


def _inflate(stream: Span) -> Iterator[tuple[bytes, int]]:
    """Pieces of the content, each with the number of bytes of the stream used so far."""
    inflater, used = zlib.decompressobj(), 0
    while not inflater.eof:
        data = stream.after(used).head(CHUNK)
        try:
            piece = inflater.decompress(data, CHUNK)
        except zlib.error:
            raise CodeError(f"the zlib stream at byte {stream.start} is damaged") from None
        if not (data or piece or inflater.eof):
            raise CodeError(f"the zlib stream at byte {stream.start} is cut short")
        used += len(data) - len(inflater.unused_data if inflater.eof else inflater.unconsumed_tail)
        yield piece, used
