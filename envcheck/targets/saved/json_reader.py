"""Reads the JSON of saved facts one part at a time, within limits.

Parsed JSON takes up to forty times the memory of its text. So each target and each finding is
turned into a record before the next is parsed, and no part is parsed until its text is known to be
small enough.
"""

from __future__ import annotations

import io
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple, NoReturn

# The limits of a whole file
MAX_BYTES = 2 << 30
MAX_VALUES = 30_000_000

# The limits of one part, such as the facts of one target
MAX_PART_LENGTH = 64 << 20
MAX_PART_VALUES = 1_000_000
MAX_STRING_LENGTH = 1 << 20

_CHUNK_SIZE = 1 << 18
# A value that ends within this many characters of the end of the text read so far may be cut short.
_MARGIN = 16
_WHITESPACE = re.compile(r"[ \t\r\n]*")
_DECODER = json.JSONDecoder()


class LimitExceeded(Exception):
    """The file exceeds one of the limits. The message says which."""


class InvalidJson(Exception):
    """The JSON is invalid. The message says where, and how."""


class LongList(NamedTuple):
    """A list at the top level of the file, whose items are read one by one."""

    convert: Callable[[Any, int], object]  # turns an item and its index into a record
    limit: int  # how many items it may have


@dataclass
class _Part:
    """How much text has been read for one part of the file."""

    name: str
    length: int = 0
    value_count: int = 0

    def is_too_large(self, extra_length: int = 0, extra_values: int = 0) -> bool:
        return (
            self.length + extra_length > MAX_PART_LENGTH
            or self.value_count + extra_values > MAX_PART_VALUES
        )

    def check_size(self, extra_length: int = 0, extra_values: int = 0) -> None:
        """Raise LimitExceeded if the part is too large, or would be with this much more."""
        if self.is_too_large(extra_length, extra_values):
            limit = f"{MAX_PART_LENGTH >> 20} MiB or {MAX_PART_VALUES:,} values"
            raise LimitExceeded(f"{self.name} exceeds the limit of {limit} for one target")


def load(file: BinaryIO, long_lists: Mapping[str, LongList], members: dict[str, Any]) -> None:
    """Fill `members` with the members of the file's object, if the file holds an object.

    Raises LimitExceeded, Damaged or ValueError. `members` then holds what came before the error.
    """
    _check_file_limits(file)

    file.seek(0)
    encoding = json.detect_encoding(file.read(4))

    file.seek(0)
    with io.TextIOWrapper(file, encoding, errors="surrogatepass", newline="") as text:
        _Parser(text).parse(long_lists, members)


def _check_file_limits(file: BinaryIO) -> None:
    size = os.fstat(file.fileno()).st_size
    if size > MAX_BYTES:
        raise LimitExceeded(f"it has {size:,} bytes, and the limit is {MAX_BYTES >> 30} GiB")
    if size <= MAX_VALUES:  # each value takes at least one byte
        return

    value_count = 0
    while chunk := file.read(_CHUNK_SIZE):
        value_count += _count_values(chunk.decode("latin-1"))
        if value_count > MAX_VALUES:
            raise LimitExceeded(f"it exceeds the limit of {MAX_VALUES:,} values")


def _count_values(text: str) -> int:
    """Return a number that the values in this JSON cannot exceed by more than one."""
    return text.count(",") + text.count("[") + text.count("{")


def _has_long_string(text: str) -> bool:
    if len(text) <= MAX_STRING_LENGTH:
        return False

    # Once the escaped quotes are gone, every second piece between quotes is a string.
    without_escapes = text.replace("\\\\", "_").replace('\\"', "_")
    strings = without_escapes.split('"')[1::2]
    return max(map(len, strings), default=0) > MAX_STRING_LENGTH


class _Parser:
    """Walks the outer object and its long lists. The json module parses each value in them."""

    def __init__(self, file: io.TextIOBase) -> None:
        self._file = file
        self._is_at_end = False

        self._buffer = ""
        self._position = 0  # of the first character in the buffer that has not been parsed
        # Where the start of the buffer is in the file
        self._line = 1
        self._column = 1

        self._outer_part = _Part("it")  # everything but the items of the long lists

    def parse(self, long_lists: Mapping[str, LongList], members: dict[str, Any]) -> None:
        if self._peek() == "{":
            for _ in self._iterate_items(closing="}"):
                self._parse_member(long_lists, members)
        else:
            self._parse_value(self._outer_part)

        if self._peek():
            self._fail("Extra data", self._position)

    def _parse_member(self, long_lists: Mapping[str, LongList], members: dict[str, Any]) -> None:
        if self._peek() != '"':
            self._fail("Expecting property name enclosed in double quotes", self._position)
        name = self._parse_value(self._outer_part)
        self._skip_delimiter(":")

        if name in long_lists and name in members:
            self._fail(f"a second `{name}`", self._position)

        if name in long_lists and self._peek() == "[":
            members[name] = []
            members[name].extend(self._parse_long_list(name, long_lists[name]))
        else:
            members[name] = self._parse_value(self._outer_part)

    def _parse_long_list(self, name: str, long_list: LongList) -> Iterator[object]:
        """Yield the record for each item of a long list."""
        for index in self._iterate_items(closing="]"):
            if index == long_list.limit:
                raise LimitExceeded(f"it exceeds the limit of {long_list.limit:,} {name}")

            item = self._parse_value(_Part(f"{name}[{index}]"))
            yield long_list.convert(item, index)

    def _iterate_items(self, closing: str) -> Iterator[int]:
        """Yield the index of each item of an object or a list. The caller parses the item."""
        self._position += 1  # past the opening bracket

        index = 0
        while self._peek() != closing:
            if index > 0:
                self._skip_delimiter(",")
            yield index
            index += 1

        self._position += 1

    def _parse_value(self, part: _Part) -> Any:
        """Return the next value, and count its size towards the limits of a part."""
        self._skip_whitespace()
        value, end = self._decode_value(part)

        text = self._buffer[self._position : end]
        part.length += len(text)
        part.value_count += _count_values(text) + 1
        part.check_size()
        if _has_long_string(text):
            raise LimitExceeded(
                f"{part.name} has a string that exceeds the limit of {MAX_STRING_LENGTH >> 20} MiB"
            )

        self._position = end
        return value

    def _decode_value(self, part: _Part) -> tuple[Any, int]:
        """Return the next value and where it ends, after reading as much text as that takes."""
        while True:
            margin_start = len(self._buffer) - _MARGIN
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                is_cut_short = error.pos >= margin_start or error.msg.startswith("Unterminated")
                if self._is_at_end or not is_cut_short:
                    self._fail(error.msg, error.pos)
            else:
                if self._is_at_end or end < margin_start:
                    return value, end

            self._refill_buffer(part)

    def _refill_buffer(self, part: _Part) -> None:
        """Drop the text that has been parsed, and read until the rest has doubled.

        Reading stops early once the text is too large for the part.
        """
        self._line, self._column = self._find_line_and_column(self._position)

        chunks = [self._buffer[self._position :]]
        length = len(chunks[0])
        value_count = _count_values(chunks[0])
        part.check_size(length - _MARGIN, value_count - _MARGIN)

        wanted_length = 2 * length
        while True:
            chunk = self._file.read(_CHUNK_SIZE)
            chunks.append(chunk)
            length += len(chunk)
            value_count += _count_values(chunk)

            self._is_at_end = not chunk
            if self._is_at_end or length >= wanted_length or part.is_too_large(length, value_count):
                break

        self._buffer = "".join(chunks)
        self._position = 0

    def _skip_whitespace(self) -> None:
        while True:
            whitespace = _WHITESPACE.match(self._buffer, self._position)
            assert whitespace is not None
            self._outer_part.length += whitespace.end() - self._position
            self._position = whitespace.end()

            if self._position < len(self._buffer) or self._is_at_end:
                return
            self._refill_buffer(self._outer_part)

    def _peek(self) -> str:
        """Skip whitespace and return the next character, which is empty at the end of the file."""
        self._skip_whitespace()
        return self._buffer[self._position : self._position + 1]

    def _skip_delimiter(self, delimiter: str) -> None:
        if self._peek() != delimiter:
            self._fail(f"Expecting '{delimiter}' delimiter", self._position)
        self._position += 1

    def _find_line_and_column(self, position: int) -> tuple[int, int]:
        """Return where a position in the buffer is in the file."""
        newline_count = self._buffer.count("\n", 0, position)
        if not newline_count:
            return self._line, self._column + position

        last_newline = self._buffer.rindex("\n", 0, position)
        return self._line + newline_count, position - last_newline

    def _fail(self, cause: str, position: int) -> NoReturn:
        line, column = self._find_line_and_column(position)
        raise InvalidJson(f"line {line}, column {column} ({cause})")
