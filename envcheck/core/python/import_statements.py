"""Finds the import statements in the sources of installed packages.

They are read with patterns, not with `ast`, since those are quick and cope with any version's
syntax.
"""

from __future__ import annotations

import re
from typing import Iterator

from envcheck.core.python.modules import Module

_DOCSTRINGS_AND_COMMENTS = re.compile(
    r'"""[^"]*(?:"(?!"")[^"]*)*"""' r"|'''[^']*(?:'(?!'')[^']*)*'''" r"|#[^\n]*"
)
# The groups are the names after a plain `import`, or else the module after `from` and the names
# that are taken from it.
_IMPORT = r"(?:import[ \t]+([^\n;]+)|from[ \t]+([\w.]+)[ \t]+import[ \t]*(\([^)]*\)|[^\n;]+))"
# It starts with the line break, which `re` finds several times faster than `^`.
_UNINDENTED_IMPORT = re.compile(f"\n{_IMPORT}")
_ANY_IMPORT = re.compile(rf"^[ \t]*{_IMPORT}", re.M)
# A function or class, up to the next line that starts a statement in the first column
_DEFINITION = re.compile(r"^(?:async def|def|class) .*(?:\n(?![\w@]).*)*", re.M)


def strip_prose(source: str) -> str:
    """Return code without its docstrings, comments and line continuations."""
    return _DOCSTRINGS_AND_COMMENTS.sub("", source).replace("\\\n", " ")


def list_with_parents(name: str) -> list[str]:
    """Return ["a", "a.b", "a.b.c"] for "a.b.c"."""
    parts = name.split(".")
    return [".".join(parts[:end]) for end in range(1, len(parts) + 1)]


def list_unconditional_imports(module: Module, source: str) -> Iterator[str]:
    """Yield the absolute name of all that the imports in the first column may be importing.

    Those are under no `if`, `try` or `def`.
    """
    return _resolve_statements(module, _UNINDENTED_IMPORT.findall("\n" + source))


def list_import_time_imports(module: Module, source: str) -> Iterator[str]:
    """Yield the same for the imports outside functions and classes, under `if` and `try` too."""
    return _resolve_statements(module, _ANY_IMPORT.findall(_DEFINITION.sub("", source)))


def _resolve_statements(module: Module, statements: list[tuple[str, str, str]]) -> Iterator[str]:
    for plain_names, origin, from_names in statements:
        if plain_names:
            yield from _parse_name_list(plain_names)
            continue

        base = _resolve_relative(module, origin)
        if not base:
            continue

        yield base
        for name in _parse_name_list(from_names):
            if name != "*":
                yield f"{base}.{name}"


def _parse_name_list(text: str) -> list[str]:
    """Return ["a", "c"] for "(a as b, c)"."""
    names = []
    for item in text.strip("()").split(","):
        words = item.split()
        if words:
            names.append(words[0])

    return names


def _resolve_relative(module: Module, origin: str) -> str:
    """Return the absolute name of what stands after `from` in a module."""
    relative_name = origin.lstrip(".")
    level = len(origin) - len(relative_name)
    if not level:
        return origin

    package = module.name.split(".")
    if not module.directories:
        package.pop()

    parts = [*package[: len(package) - level + 1], relative_name]
    return ".".join(filter(None, parts))
