"""The little that is needed of C++ symbol names (the Itanium ABI)."""

from __future__ import annotations

import re
from typing import Sequence

_NESTED = re.compile(r"_Z(?:T[VIS])?N?K?(?=\d)")
_NEW_STRING = re.compile(r"__cxx11|B5cxx11")


def is_python_symbol(symbol: str) -> bool:
    """Whether it is of Python's C API, which the interpreter supplies."""
    return re.match(r"_?Py[A-Z_]", symbol) is not None


def readable(symbol: str) -> str:
    """The qualified name, such as at::getType; the symbol itself if it has none."""
    return "::".join(_qualified(symbol)[0]) or symbol


def takes_string(symbol: str) -> bool:
    return bool(_qualified(symbol)[0] and _abi(symbol))


def other_string_abi(symbols: Sequence[str], table: bytes) -> str:
    """Says "old-abi" or "new-abi" if a symbol uses that std::string, and a string table has it with the other.

    The two spellings number their back-references differently, so functions are matched by qualified name.
    """
    for symbol in filter(takes_string, symbols):
        start, abi = (
            symbol[: _qualified(symbol)[1]].encode("utf-8", "surrogateescape"),
            _abi(symbol),
        )
        found = [
            name.decode("latin-1")
            for name in re.findall(re.escape(start) + rb"(?!\d)[^\0]*", table)
        ]
        spellings = {_abi(name) or "old-abi" for name in found if name not in symbols}
        if (
            spellings
            and abi not in spellings
            and (abi == "old-abi" or not _lacks_string(found, symbols))
        ):
            return abi
    return ""


def _lacks_string(found: list[str], symbols: Sequence[str]) -> bool:
    """Whether the namesakes take no std::string, and so are other functions. A returned one shows only as a tag."""
    untagged = {symbol.replace("B5cxx11", "") for symbol in symbols}
    return not any(_abi(name) or name in untagged for name in found)


def _abi(symbol: str) -> str:
    if _NEW_STRING.search(symbol):
        return "new-abi"
    return "old-abi" if "Ss" in symbol[_qualified(symbol)[1] :] else ""


def _qualified(symbol: str) -> tuple[list[str], int]:
    """The leading names, and where they end."""
    start = _NESTED.match(symbol)
    names: list[str] = []
    at = start.end() if start else len(symbol)
    while True:
        length = re.compile(r"\d{1,4}").match(symbol, at)
        if length is None or (
            names and not symbol.startswith("N", 2) and not symbol.startswith("N", 4)
        ):
            return names, at
        at = length.end() + int(length.group())
        names.append(symbol[length.end() : at])
