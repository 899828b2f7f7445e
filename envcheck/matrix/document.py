"""Reads a TOML file into plain tables, and forgives the ways in which people save and paste it."""

import re
import sys
from pathlib import Path

from envcheck.decoding import decode_text
from envcheck.errors import UsageError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_BYTES = 1 << 20
_MAX_QUOTED_LINE_LENGTH = 200
_CURLY_QUOTES = "\u201c\u201d\u201e\u2018\u2019"

# A dotted key of over 100 parts. tomllib takes memory by the square of the number of parts.
_ENDLESS_KEY = re.compile(r"""(?:\.[ \t]*(?:[\w-]+|"(?:\\.|[^"\\\n])*"|'[^'\n]*')[ \t]*){100}""")
# A key, an operator and a value, as in `cuda >= 12` or `cuda: 12`, and perhaps a comment.
_LOOSE_ASSIGNMENT = re.compile(r"([\w.+-]+)\s*(==|[<>!~]=?|=|:)\s*(.+?)(?:\s+#.*)?")
_QUOTE_OR_BRACKET = re.compile(r"""["'\[{]""")


class WrittenFloat(float):
    """A TOML float that remembers its spelling, since the version 3.10 is not 3.1."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return self.text


def read_toml(path: Path) -> dict[str, object]:
    """Return the top-level table of a TOML file. Raises UsageError."""
    text = decode_text(_read_bytes(path))
    if text is None:
        raise UsageError(f"{path}: not a text file; save the matrix as UTF-8")

    text = re.sub(r"\r+\n|\r", "\n", text)
    try:
        table = _parse_toml(text)
        repr(table)  # messages quote values, so one that Python cannot print is refused here
    except ValueError as error:  # TOMLDecodeError, or an integer too long for Python
        advice = _advise_on_syntax_error(text, str(error))
        raise UsageError(f"{path}: not valid TOML: {error}{advice}") from None
    except RecursionError:
        raise UsageError(f"{path}: nested too deeply to be a matrix") from None

    return table


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None

    if len(data) > MAX_BYTES:
        raise UsageError(f"{path}: too large to be a matrix; the limit is {MAX_BYTES >> 20} MiB")
    return data


def _parse_toml(text: str) -> dict[str, object]:
    if _ENDLESS_KEY.search(text):
        raise RecursionError

    try:
        return tomllib.loads(text, parse_float=WrittenFloat)
    except tomllib.TOMLDecodeError:
        # Text pasted from a web page has no-break spaces, which TOML allows only inside strings.
        return tomllib.loads(text.replace("\xa0", " "), parse_float=WrittenFloat)


def _advise_on_syntax_error(text: str, error: str) -> str:
    """Return the line at which the parser stopped, and its likely spelling if there is one."""
    line = _find_failing_line(text, error).strip(" \t")[:_MAX_QUOTED_LINE_LENGTH]
    escaped_line = "".join(map(_escape_character, line))
    advice = f"\n  {escaped_line}"

    corrected_line = _correct_line(line)
    if corrected_line != line:
        advice += f"\nDid you mean this?\n  {corrected_line}"
    return advice


def _find_failing_line(text: str, error: str) -> str:
    """Return the line that the parser's error names, or else the last line."""
    position = re.search(r"at line (\d+)", error)
    if position:
        return text.split("\n")[int(position[1]) - 1]
    return text.rstrip().split("\n")[-1]


def _escape_character(character: str) -> str:
    if character.isprintable() or character == "\t":
        return character
    return ascii(character)[1:-1]


def _correct_line(line: str) -> str:
    """Return the TOML that a line was probably meant to be, or else the line unchanged."""
    with_straight_quotes = re.sub(f"[{_CURLY_QUOTES}]", '"', line)
    if with_straight_quotes != line:
        return with_straight_quotes.strip()

    assignment = _LOOSE_ASSIGNMENT.fullmatch(line)
    if not assignment:
        return line

    key, operator, value = assignment.groups()
    if operator not in ("=", ":"):
        version = value.strip("\"'")
        value = f'"{operator}{version}"'
    elif value.lower() in ("true", "false"):
        value = value.lower()
    elif key != "schema" and not _QUOTE_OR_BRACKET.search(value):
        value = f'"{value}"'

    if "+" in key:
        key = f'"{key}"'
    return f"{key} = {value}"
