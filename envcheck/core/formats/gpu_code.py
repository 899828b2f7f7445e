"""The types that the readers of NVIDIA's fat binaries and AMD's offload bundles share."""

from __future__ import annotations

import re
import struct
from typing import Any, Callable, Iterable, NamedTuple

from envcheck.core.facts.device import Code

# Padding is read in growing steps, because most of it is short.
_FIRST_PADDING_STEP = 64
_MAX_PADDING_STEP = 1 << 20


class CodeError(ValueError):
    """GPU code that is damaged, or laid out in a way that is not known."""


class Span(NamedTuple):
    """A range of bytes in a file or in memory.

    Offsets count from its start, and nothing outside it is read.
    """

    source: Callable[[int, int], bytes]  # given an offset and a length, it returns the bytes
    start: int
    size: int

    @staticmethod
    def of(data: bytes) -> Span:
        """Return a span over bytes in memory."""
        return Span(lambda offset, length: data[offset : offset + length], 0, len(data))

    def part(self, offset: int, size: int) -> Span:
        """Return the span of `size` bytes at an offset, or raise CodeError if it does not fit."""
        if offset + size > self.size:
            raise CodeError(f"a record at byte {self.start + offset} is truncated")
        return Span(self.source, self.start + offset, size)

    def after(self, offset: int) -> Span:
        """Return the span from an offset to the end."""
        return self.part(offset, max(self.size - offset, 0))

    def head(self, length: int) -> bytes:
        """Return the first `length` bytes, or all if there are fewer."""
        return self.source(self.start, min(length, self.size))

    def read(self, offset: int, length: int) -> bytes:
        """Return exactly `length` bytes, or raise CodeError."""
        data = self.part(offset, length).head(length)
        if len(data) != length:
            raise CodeError("the file is truncated")
        return data

    def unpack(self, layout: str, offset: int = 0) -> tuple[Any, ...]:
        """Return the fields of the record at an offset. The layout is a format of `struct`."""
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout)))

    def unpadded(self) -> Span:
        """Return the span without the zeros that a linker puts before a container to align it."""
        rest = self
        step = _FIRST_PADDING_STEP

        while rest.size:
            data = rest.read(0, min(step, rest.size))
            zeros = len(data) - len(data.lstrip(b"\0"))
            rest = rest.after(zeros)
            if zeros < len(data):
                break

            step = min(step * 64, _MAX_PADDING_STEP)

        return rest


class Listing:
    """The GPU code that has been found so far, and the first reason why there may be more."""

    def __init__(self, code: Iterable[Code] = (), unknown: str = "") -> None:
        self.found = set(code)
        self.unknown = unknown

    def mark_incomplete(self, reason: str) -> None:
        """Record why the listing may be incomplete, unless it has a reason already."""
        self.unknown = self.unknown or reason

    @property
    def code(self) -> tuple[Code, ...]:
        """One record for each kind and target, with its oldest PTX version, sorted by GPU."""
        oldest: dict[tuple[str, str], Code] = {}
        for code in sorted(self.found, key=_sort_key):
            oldest.setdefault((code.kind, code.target), code)

        return tuple(oldest.values())


def _sort_key(code: Code) -> tuple[object, ...]:
    # AMD's digits are hexadecimal: gfx90a is between gfx908 and gfx942. NVIDIA's "a" is a suffix.
    digits = re.sub(r"^\D+|[-:].*", "", code.target)
    if code.kind != "gfx":
        digits = digits.rstrip("af")

    ptx_version = [int(part) for part in re.findall(r"\d+", code.ptx_version)]
    return (code.kind, len(digits), digits, code.target, ptx_version)
