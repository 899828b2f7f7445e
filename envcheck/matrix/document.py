"""A TOML file as people save it, turned into plain tables."""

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
# tomllib takes memory by the square of the number of parts in a key.
_ENDLESS_KEY = re.compile(r"""(?:\.[ \t]*(?:[\w-]+|"(?:\\.|[^"\\\n])*"|'[^'\n]*')[ \t]*){100}""")
_CURLY_QUOTES = "\u201c\u201d\u201e\u2018\u2019"


class Written(float):
    """A TOML float that remembers its spelling, since the version 3.10 is not 3.1."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return self.text


def read(path: Path) -> dict[str, object]:
    text = decode_text(_contents(path))
    if text is None:
        raise UsageError(f"{path}: not a text file; save the matrix as UTF-8")

    text = re.sub(r"\r+\n|\r", "\n", text)
    try:
        table = _parse(text)
        repr(table)  # messages quote values, so one that Python cannot print is refused here
    except ValueError as error:  # TOMLDecodeError, or an integer too long for Python
        raise UsageError(f"{path}: not valid TOML: {error}{_advice(text, str(error))}") from None
    except RecursionError:
        raise UsageError(f"{path}: nested too deeply to be a matrix") from None
    return table


def _parse(text: str) -> dict[str, object]:
    if _ENDLESS_KEY.search(text):
        raise RecursionError
    try:
        return tomllib.loads(text, parse_float=Written)
    except tomllib.TOMLDecodeError:
        # Text pasted from a web page has no-break spaces, which TOML allows only inside strings.
        return tomllib.loads(text.replace("\xa0", " "), parse_float=Written)


def _contents(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"{path}: too large to be a matrix; the limit is {MAX_BYTES >> 20} MiB")
    return data


def _advice(text: str, error: str) -> str:
    """The line at which the parser stopped, and its likely spelling."""
    position = re.search(r"at line (\d+)", error)
    lines = text.split("\n") if position else text.rstrip().split("\n")
    line = lines[int(position[1]) - 1 if position else -1].strip(" \t")[:200]
    shown = "".join(c if c.isprintable() or c == "\t" else ascii(c)[1:-1] for c in line)
    likely = _respell(line)
    return f"\n  {shown}" + (f"\nDid you mean this?\n  {likely}" if likely != line else "")


def _respell(line: str) -> str:
    plain = re.sub(f"[{_CURLY_QUOTES}]", '"', line)
    if plain != line:
        return plain.strip()
    match = re.fullmatch(r"([\w.+-]+)\s*(==|[<>!~]=?|=|:)\s*(.+?)(?:\s+#.*)?", line)
    if not match:
        return line
    key, sign, value = match.groups()
    if sign not in ("=", ":"):
        value = '"{}{}"'.format(sign, value.strip("\"'"))
    elif value.lower() in ("true", "false"):
        value = value.lower()
    elif key != "schema" and not re.search(r"""["'\[{]""", value):
        value = f'"{value}"'
    return f'"{key}" = {value}' if "+" in key else f"{key} = {value}"
