"""Lists the GPU code in Clang's offload bundles, as found in `.hip_fatbin`.

There is one bundle for each source file, padded with zeros. It starts with a table of its targets.
A compressed bundle wraps a whole plain one, so only its start is needed. zlib is decompressed here.
zstd is not in the standard library, so its first blocks are handed to the caller.

Sources: llvm/llvm-project, clang/docs/ClangOffloadBundler.rst; RFC 8878 for the frames of zstd.
"""

from __future__ import annotations

import re
import zlib
from typing import Callable, Iterator

from envcheck.core.facts.device import Code
from envcheck.core.formats.gpu_code import CodeError, Listing, Span

MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_MAGIC = b"CCOB"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"

# The methods of compression
ZLIB = 0
ZSTD = 1

# For each version of a compressed bundle: the size of its header, and the layout of the field with
# the bundle's total size, which version 1 lacks
COMPRESSED_HEADERS = {1: (20, ""), 2: (24, "<I"), 3: (32, "<Q")}

MAX_TABLE = 8 << 10  # of a compressed bundle: room for over a hundred targets
MAX_ID = 1024
MAX_INFLATED = 4 << 30  # version 1 states its size in 32 bits

_CHUNK_SIZE = 1 << 16
_TABLE_ROW_SIZE = 24  # without the ID that follows it
_ZSTD_BLOCK_HEADER_SIZE = 3
_ZSTD_RLE_BLOCK = 1  # the type of a block that repeats one byte
_ZSTD_CHECKSUM_FLAG = 4
_ZSTD_CHECKSUM_SIZE = 4

# An AMD GPU with its features, such as gfx90a:xnack+ or gfx11-generic
GFX_TARGET_PATTERN = r"gfx(?:[0-9a-f]{3,4}|\d+(?:-\d+)?-generic)(?::\w+[+-])*"
# Newer compilers spell the architecture as amdgpu9.42.
_DEVICE_ID = re.compile(
    rf"hip(?:v\d+)?-(?:amdgcn|amdgpu[\w.]*)-amd-amdhsa-(?:\w*-)?({GFX_TARGET_PATTERN})", re.ASCII
)
# A string in MessagePack that ends with .kpack
_KPACK_PATH = re.compile(rb"(?:[\xa0-\xbf]|\xd9.|\xda..)([ -~]+\.kpack)", re.DOTALL)


def read_bundles(section: Span, listing: Listing, defer: Callable[[Span], None]) -> None:
    """Add the code in a section to the listing.

    `defer` is given the start of each zstd frame, to decompress and pass to `read_table`.
    Raise CodeError at the first part that cannot be read. All code before it has then been added.
    """
    rest = section.unpadded()
    while rest.size:
        if rest.head(len(COMPRESSED_MAGIC)) == COMPRESSED_MAGIC:
            size = _read_compressed_bundle(rest, listing, defer)
        else:
            size = read_table(rest, listing)

        rest = rest.after(size).unpadded()


def read_table(bundle: Span, listing: Listing) -> int:
    """Add the targets of a plain bundle to the listing, and return the bundle's whole size.

    The start of the bundle is enough.
    """
    if bundle.head(len(MAGIC)) != MAGIC:
        raise CodeError(f"there is no offload bundle at byte {bundle.start}")

    (count,) = bundle.unpack("<Q", len(MAGIC))
    position = len(MAGIC) + 8
    code_end = 0

    for _ in range(count):
        code_offset, code_size, id_length = bundle.unpack("<QQQ", position)
        if not 0 < id_length <= MAX_ID:
            raise CodeError(f"the table of the bundle at byte {bundle.start} is damaged")

        entry_id = bundle.read(position + _TABLE_ROW_SIZE, id_length).decode("latin-1")
        if code_size and not entry_id.startswith("host-"):
            _add_entry(entry_id, listing)

        position += _TABLE_ROW_SIZE + id_length
        code_end = max(code_end, code_offset + code_size)

    return max(position, code_end)


def kpack_paths(reference: bytes) -> list[str]:
    """Return the archives that `.rocm_kpack_ref` names, to which a library's code was moved."""
    return [path.decode() for path in _KPACK_PATH.findall(reference)]


def _add_entry(entry_id: str, listing: Listing) -> None:
    device = _DEVICE_ID.fullmatch(entry_id)
    if device:
        listing.found.add(Code("gfx", device.group(1)))
    elif "spirv" in entry_id:
        listing.mark_incomplete(
            "it contains SPIR-V, which the runtime may be able to compile for other GPUs"
        )
    else:
        listing.mark_incomplete(f"it contains code for the unknown target {entry_id[:80]!a}")


def _read_compressed_bundle(bundle: Span, listing: Listing, defer: Callable[[Span], None]) -> int:
    """List or defer the targets of a compressed bundle, and return its size."""
    version, method = bundle.unpack("<HH", len(COMPRESSED_MAGIC))
    if version not in COMPRESSED_HEADERS or method not in (ZLIB, ZSTD):
        raise CodeError(
            f"it contains a compressed bundle in an unknown format (version {version}, "
            f"method {method})"
        )

    header_size, size_layout = COMPRESSED_HEADERS[version]
    size = bundle.size
    if size_layout:
        (size,) = bundle.unpack(size_layout, 8)
    stream = bundle.part(0, size).after(header_size)

    if method == ZSTD:
        defer(stream.part(0, _measure_zstd_frame(stream, min_content=MAX_TABLE)))
    else:
        read_table(Span.of(_inflate_start(stream)), listing)

    if size_layout:
        return size
    if method == ZSTD:
        return header_size + _measure_zstd_frame(stream)
    return header_size + _measure_zlib_stream(stream)


def _measure_zstd_frame(frame: Span, min_content: int | None = None) -> int:
    """Return the length of a frame, or of as many of its blocks as hold `min_content` bytes.

    A block can only be decompressed whole.
    """
    magic, flags = frame.unpack("<4sB")
    if magic != ZSTD_MAGIC:
        raise CodeError(f"there is no zstd frame at byte {frame.start}")

    position = _measure_zstd_header(flags)
    content_size = 0

    while min_content is None or content_size < min_content:
        block_header = int.from_bytes(frame.read(position, _ZSTD_BLOCK_HEADER_SIZE), "little")
        is_last = block_header & 1
        block_type = (block_header >> 1) & 3
        block_size = block_header >> 3
        if not (block_size or is_last):
            raise CodeError(f"the zstd frame at byte {frame.start} is damaged")

        stored_size = 1 if block_type == _ZSTD_RLE_BLOCK else block_size
        position += _ZSTD_BLOCK_HEADER_SIZE + stored_size
        content_size += block_size  # at least: a compressed block holds more than its size

        if is_last:
            if flags & _ZSTD_CHECKSUM_FLAG:
                position += _ZSTD_CHECKSUM_SIZE
            break

    return position


def _measure_zstd_header(flags: int) -> int:
    """Return the length of a frame's header, whose flags give the lengths of its three fields."""
    single_segment = (flags >> 5) & 1
    window_field = 1 - single_segment
    dictionary_field = (0, 1, 2, 4)[flags & 3]
    content_size_field = (single_segment, 2, 4, 8)[flags >> 6]

    return len(ZSTD_MAGIC) + 1 + window_field + dictionary_field + content_size_field


def _inflate_start(stream: Span) -> bytes:
    """Return enough of the content of a zlib stream to hold a bundle's table."""
    content = b""
    for chunk, _ in _inflate(stream):
        content += chunk
        if len(content) >= MAX_TABLE:
            break

    return content[:MAX_TABLE]


def _measure_zlib_stream(stream: Span) -> int:
    """Return the length of a zlib stream, which only decompressing all of it can tell."""
    content_size = 0
    length = 0

    for chunk, consumed in _inflate(stream):
        content_size += len(chunk)
        length = consumed
        if content_size > MAX_INFLATED:
            raise CodeError(
                f"the zlib stream at byte {stream.start} is larger than a bundle can be"
            )

    return length


def _inflate(stream: Span) -> Iterator[tuple[bytes, int]]:
    """Yield chunks of the content, each with the number of bytes of the stream consumed so far."""
    inflater = zlib.decompressobj()
    consumed = 0

    while not inflater.eof:
        data = stream.after(consumed).head(_CHUNK_SIZE)
        try:
            chunk = inflater.decompress(data, _CHUNK_SIZE)
        except zlib.error:
            raise CodeError(f"the zlib stream at byte {stream.start} is damaged") from None

        if not (data or chunk or inflater.eof):
            raise CodeError(f"the zlib stream at byte {stream.start} is truncated")

        left_over = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
        consumed += len(data) - len(left_over)
        yield chunk, consumed
