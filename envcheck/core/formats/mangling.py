"""Reads as much of mangled C++ symbol names (the Itanium ABI) as envcheck needs."""

from __future__ import annotations

import re
from typing import Sequence

# What precedes the first name. TV, TI and TS mark a vtable or type information, N a nested name,
# and K a const method.
_PREFIX = re.compile(r"_Z(?:T[VIS])?N?K?(?=\d)")
_NAME_LENGTH = re.compile(r"\d{1,4}")

# How the two ABIs spell std::string. One that is returned shows only as a tag, in the new ABI.
_OLD_STRING = "Ss"
_NEW_STRING = "__cxx11"
_NEW_ABI_TAG = "B5cxx11"


def is_python_symbol(symbol: str) -> bool:
    """Return whether a symbol belongs to Python's C API, which the interpreter supplies."""
    return re.match(r"_?Py[A-Z_]", symbol) is not None


def demangle_name(symbol: str) -> str:
    """Return the qualified name, such as at::getType, or the symbol itself if it has none."""
    names, _ = _parse_qualified_name(symbol)
    return "::".join(names) or symbol


def takes_string(symbol: str) -> bool:
    """Return whether a symbol is a C++ name that involves std::string."""
    names, _ = _parse_qualified_name(symbol)
    return bool(names and _detect_string_abi(symbol))


def find_string_abi_mismatch(symbols: Sequence[str], table: bytes) -> str:
    """Return the std::string ABI of the first symbol that a string table has only with the other.

    The result is "old-abi" or "new-abi", or "" if there is no such symbol. The two spellings number
    their back-references differently, so functions are matched by qualified name.
    """
    for symbol in filter(takes_string, symbols):
        abi = _detect_string_abi(symbol)
        namesakes = _find_namesakes(symbol, table)

        offered_abis = {
            _detect_string_abi(name) or "old-abi" for name in namesakes if name not in symbols
        }
        if not offered_abis or abi in offered_abis:
            continue

        if abi == "old-abi" or _has_string_variant(namesakes, symbols):
            return abi

    return ""


def _find_namesakes(symbol: str, table: bytes) -> list[str]:
    """Return the symbols in a string table that have the same qualified name as this one."""
    _, name_end = _parse_qualified_name(symbol)
    prefix = symbol[:name_end].encode("utf-8", "surrogateescape")

    matches = re.findall(re.escape(prefix) + rb"(?!\d)[^\0]*", table)
    return [name.decode("latin-1") for name in matches]


def _has_string_variant(namesakes: list[str], symbols: Sequence[str]) -> bool:
    """Return whether a namesake takes or returns a std::string. If not, they are unrelated."""
    untagged = {symbol.replace(_NEW_ABI_TAG, "") for symbol in symbols}
    return any(_detect_string_abi(name) or name in untagged for name in namesakes)


def _detect_string_abi(symbol: str) -> str:
    if _NEW_STRING in symbol or _NEW_ABI_TAG in symbol:
        return "new-abi"

    _, name_end = _parse_qualified_name(symbol)
    if _OLD_STRING in symbol[name_end:]:
        return "old-abi"
    return ""


def _parse_qualified_name(symbol: str) -> tuple[list[str], int]:
    """Return the parts of a symbol's qualified name, and the position at which they end."""
    prefix = _PREFIX.match(symbol)
    if not prefix:
        return [], len(symbol)

    is_nested = symbol.startswith("N", 2) or symbol.startswith("N", 4)
    position = prefix.end()

    names: list[str] = []
    while is_nested or not names:
        length = _NAME_LENGTH.match(symbol, position)
        if length is None:
            break

        position = length.end() + int(length.group())
        names.append(symbol[length.end() : position])

    return names, position
