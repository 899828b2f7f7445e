"""Reads the values that a settings file, a C header or a Python module states."""

from __future__ import annotations

import ast
import re
from typing import Any

MAX_SOURCE = 1 << 20  # a syntax tree takes up to 500 times the memory of its text
# It starts with the line break, which `re` finds several times faster than `^`.
_SIMPLE_DEFINE = r'\n[ \t]*#[ \t]*define[ \t]+(\w+)[ \t]+[("]*([\w.+]+)'


def parse_settings(text: str) -> dict[str, str]:
    """Return the values of `key = value` lines, as in os-release and pyvenv.cfg."""
    values = {}
    for line in text.splitlines():
        key, equals, value = line.partition("=")
        if equals and not line.lstrip().startswith("#"):
            values[key.strip()] = value.strip().strip("\"'")

    return values


def parse_macros(header: str) -> dict[str, str]:
    """Return the `#define`s of a C header that are one number or one string."""
    return dict(re.findall(_SIMPLE_DEFINE, "\n" + header))


def parse_literals(source: str) -> dict[str, Any]:
    """Return the constants that a Python module assigns at its top level. Nothing is run."""
    if len(source) > MAX_SOURCE:
        return {}

    try:
        module = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {}

    constants = {}
    for statement in module.body:
        if not isinstance(statement, (ast.Assign, ast.AnnAssign)) or statement.value is None:
            continue

        target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
        name = getattr(target, "id", "")
        try:
            constants[name] = ast.literal_eval(statement.value)
        except (ValueError, TypeError, RecursionError):
            continue

    return constants
