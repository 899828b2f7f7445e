"""What the readers of NVIDIA's and AMD's containers share."""

from __future__ import annotations

import re
import struct
from typing import Any, Callable, Iterable, NamedTuple

from envcheck.core.facts.device import Code


class CodeError(ValueError):
    """GPU code that is damaged, or laid out in a way that is not known."""


class Span(NamedTuple):
    """A stretch of a file or of memory. Offsets count from its start, and nothing outside it is read."""

    source: Callable[[int, int], bytes]  # by offset and length
    start: int
    size: int

    @staticmethod
    def of(data: bytes) -> Span:
        return Span(lambda offset, length: data[offset : offset + length], 0, len(data))

    def part(self, offset: int, size: int) -> Span:
        if offset + size > self.size:
            raise CodeError(f"a record at byte {self.start + offset} is cut short")
        return Span(self.source, self.start + offset, size)

    def after(self, offset: int) -> Span:
        return self.part(offset, max(self.size - offset, 0))

    def head(self, length: int) -> bytes:
        """Up to `length` bytes; fewer at the end."""
        return self.source(self.start, min(length, self.size))

    def read(self, offset: int, length: int) -> bytes:
        data = self.part(offset, length).head(length)
        if len(data) != length:
            raise CodeError("the file is cut short")
        return data

    def unpack(self, layout: str, offset: int = 0) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout)))

    def unpadded(self) -> Span:
        """Without the zeros that a linker puts before a container to align it."""
        rest, step = self, 64
        while rest.size:
            data = rest.read(0, min(step, rest.size))
            zeros = len(data) - len(data.lstrip(b"\0"))
            rest, step = rest.after(zeros), min(step * 64, 1 << 20)
            if zeros < len(data):
                break
        return rest


class Listing:
    """What has been read so far, and the first reason why there may be more."""

    def __init__(self, code: Iterable[Code] = (), unknown: str = "") -> None:
        self.found = set(code)
        self.unknown = unknown

    def doubt(self, reason: str) -> None:
        self.unknown = self.unknown or reason

    @property
    def code(self) -> tuple[Code, ...]:
        """One row for each kind and target, in the order of their numbers."""
        oldest: dict[tuple[str, str], Code] = {}
        for code in sorted(self.found, key=_order):
            oldest.setdefault((code.kind, code.target), code)
        return tuple(oldest.values())


def _order(code: Code) -> tuple[object, ...]:
    number = re.sub(
        r"^\D+|[-:].*", "", code.target
    )  # gfx90a is between gfx908 and gfx942, so digits are hex
    digits = number.rstrip("af") if code.kind != "gfx" else number
    return (
        code.kind,
        len(digits),
        digits,
        code.target,
        [int(part) for part in re.findall(r"\d+", code.ptx_version)],
    )
