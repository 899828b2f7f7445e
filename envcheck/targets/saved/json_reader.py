"""Reads the JSON of saved facts one part at a time, within limits.

Parsed JSON takes up to forty times the room of its text. So each target and each finding is turned into a record
before the next is parsed, and no part is parsed until its text is known to be small enough.
"""

from __future__ import annotations

import io
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple, NoReturn

MAX_BYTES = 2 << 30
MAX_VALUES = 30_000_000
MAX_PART_LENGTH, MAX_PART_VALUES = 64 << 20, 1_000_000  # of one target's facts
MAX_STRING = 1 << 20
_CHUNK = 1 << 18
_MARGIN = 16  # characters: a value that stops nearer than this to the end of the text so far may only be cut short
_BLANKS = re.compile(r"[ \t\r\n]*")
_DECODER = json.JSONDecoder()


class PastLimit(Exception):
    """The file goes past one of the limits."""


class Damaged(Exception):
    """Its text says where the JSON is wrong, and how."""


class LongList(NamedTuple):
    """A list at the top of the file, whose items are read one by one."""

    convert: Callable[[Any, int], object]  # takes an item and its index
    limit: int


@dataclass
class _Part:
    """How much text has been read for one part of the file."""

    name: str
    length: int = 0
    values: int = 0

    def is_too_large(self, more_length: int = 0, more_values: int = 0) -> bool:
        return (
            self.length + more_length > MAX_PART_LENGTH
            or self.values + more_values > MAX_PART_VALUES
        )

    def refuse(self) -> NoReturn:
        limit = f"{MAX_PART_LENGTH >> 20} MiB or {MAX_PART_VALUES:,} values"
        raise PastLimit(f"{self.name} goes past the limit of {limit} for one target")


def load(file: BinaryIO, long_lists: Mapping[str, LongList], members: dict[str, Any]) -> None:
    """Fill `members` with those of the file's object, if it holds one. Raises PastLimit, Damaged or ValueError."""
    _check_totals(file)

    file.seek(0)
    encoding = json.detect_encoding(file.read(4))
    file.seek(0)
    with io.TextIOWrapper(file, encoding, errors="surrogatepass", newline="") as text:
        _Parser(text).parse(long_lists, members)


def _check_totals(file: BinaryIO) -> None:
    size = os.fstat(file.fileno()).st_size
    if size > MAX_BYTES:
        raise PastLimit(f"it has {size:,} bytes, and the limit is {MAX_BYTES >> 30} GiB")

    values = 0
    while size > MAX_VALUES and (chunk := file.read(_CHUNK)):
        values += _count_values(chunk.decode("latin-1"))
        if values > MAX_VALUES:
            raise PastLimit(f"it goes past the limit of {MAX_VALUES:,} values")


def _count_values(text: str) -> int:
    """Return a number that the values in this JSON cannot exceed by more than one."""
    return text.count(",") + text.count("[") + text.count("{")


def _has_long_string(text: str) -> bool:
    if len(text) <= MAX_STRING:
        return False
    pieces = text.replace("\\\\", "_").replace('\\"', "_").split('"')
    return max(map(len, pieces[1::2]), default=0) > MAX_STRING


class _Parser:
    """Walks the outer object and its long lists. Every value inside them is left to the json module."""

    def __init__(self, file: io.TextIOBase) -> None:
        self._file = file
        self._text, self._position = "", 0
        self._is_at_end = False
        self._line, self._column = 1, 1  # of the start of the text
        self._outer = _Part("it")  # all that is no item of a long list

    def parse(self, long_lists: Mapping[str, LongList], members: dict[str, Any]) -> None:
        if self._peek() == "{":
            for _ in self._items("}"):
                self._parse_member(long_lists, members)
        else:
            self._parse_value(self._outer)

        if self._peek():
            self._fail("Extra data", self._position)

    def _parse_member(self, long_lists: Mapping[str, LongList], members: dict[str, Any]) -> None:
        if self._peek() != '"':
            self._fail("Expecting property name enclosed in double quotes", self._position)
        name = self._parse_value(self._outer)
        self._take(":")
        if name in long_lists and name in members:
            self._fail(f"a second `{name}`", self._position)
        if name not in long_lists or self._peek() != "[":
            members[name] = self._parse_value(self._outer)
            return

        convert, limit = long_lists[name]
        members[name] = []
        for index in self._items("]"):
            if index == limit:
                raise PastLimit(f"it goes past the limit of {limit:,} {name}")
            item = self._parse_value(_Part(f"{name}[{index}]"))
            members[name].append(convert(item, index))

    def _items(self, closing: str) -> Iterator[int]:
        """Step through an object or a list. The caller reads each item."""
        self._position += 1
        index = 0
        while self._peek() != closing:
            if index:
                self._take(",")
            yield index
            index += 1
        self._position += 1

    def _parse_value(self, part: _Part) -> Any:
        self._peek()
        value, end = self._decode(part)

        text = self._text[self._position : end]
        part.length += len(text)
        part.values += _count_values(text) + 1
        if part.is_too_large():
            part.refuse()
        if _has_long_string(text):
            raise PastLimit(
                f"{part.name} has a string that goes past the limit of {MAX_STRING >> 20} MiB"
            )

        self._position = end
        return value

    def _decode(self, part: _Part) -> tuple[Any, int]:
        """Return the next value and its end, after reading as much text as that takes."""
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._position)
                if self._is_at_end or end < len(self._text) - _MARGIN:
                    return value, end
            except json.JSONDecodeError as error:
                is_cut_short = error.pos >= len(self._text) - _MARGIN or error.msg.startswith(
                    "Unterminated"
                )
                if self._is_at_end or not is_cut_short:
                    self._fail(error.msg, error.pos)
            self._read_more(part)

    def _read_more(self, part: _Part) -> None:
        """Drop the text that has been parsed and double the rest, but stop once it is too large for the part."""
        self._line, self._column = self._locate(self._position)
        chunks = [self._text[self._position :]]
        length, values = len(chunks[0]), _count_values(chunks[0])
        if part.is_too_large(length - _MARGIN, values - _MARGIN):
            part.refuse()

        wanted = 2 * length
        while True:
            chunks.append(self._file.read(_CHUNK))
            length += len(chunks[-1])
            values += _count_values(chunks[-1])
            self._is_at_end = not chunks[-1]
            if self._is_at_end or length >= wanted or part.is_too_large(length, values):
                break
        self._text, self._position = "".join(chunks), 0

    def _peek(self) -> str:
        """Skip blanks and return the next character, which is empty at the end of the file."""
        while True:
            blanks = _BLANKS.match(self._text, self._position)
            assert blanks is not None
            self._outer.length += blanks.end() - self._position
            self._position = blanks.end()
            if self._position < len(self._text) or self._is_at_end:
                return self._text[self._position : self._position + 1]
            self._read_more(self._outer)

    def _take(self, delimiter: str) -> None:
        if self._peek() != delimiter:
            self._fail(f"Expecting '{delimiter}' delimiter", self._position)
        self._position += 1

    def _locate(self, position: int) -> tuple[int, int]:
        newlines = self._text.count("\n", 0, position)
        if not newlines:
            return self._line, self._column + position
        return self._line + newlines, position - self._text.rindex("\n", 0, position)

    def _fail(self, cause: str, position: int) -> NoReturn:
        line, column = self._locate(position)
        raise Damaged(f"line {line}, column {column} ({cause})")
