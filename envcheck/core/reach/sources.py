"""Searches Python sources for what they may use, without following their imports."""

from __future__ import annotations

import posixpath
import re
from typing import Iterable, Iterator, Mapping

from envcheck.core.context import TargetContext
from envcheck.core.filesystem import DIRECTORY, Unreadable

MAX_SEARCHED_SOURCES = 20_000

# No job runs what is in these.
SIDE_DIRECTORIES = ("benchmarks", "docs", "examples", "test", "tests")


def list_sources(context: TargetContext, paths: Iterable[str]) -> Iterator[str]:
    """Yield the paths that are .py files, and the .py files below those that are directories."""
    waiting = list(paths)[::-1]
    while waiting:
        path = waiting.pop()
        if path.endswith(".py"):
            yield path
            continue

        with context.gap_on_error("versions"):
            for name, kind in context.tree.entries(path).items():
                is_subpackage = kind == DIRECTORY and name.isidentifier()
                if name.endswith(".py") or (is_subpackage and not _is_side_directory(name)):
                    waiting.append(posixpath.join(path, name))


def search_sources(
    context: TargetContext, sources: Iterable[str], patterns: Mapping[str, str]
) -> set[str]:
    """Return the keys of the patterns that some source has. Each key is a part of its matches.

    If the sources are too many or one cannot be read, any pattern may be there, and all count.
    """
    remaining = {key.encode(): re.compile(text.encode()) for key, text in patterns.items()}

    for count, path in enumerate(sources):
        if not remaining or count == MAX_SEARCHED_SOURCES:
            return set(patterns)
        try:
            source = context.tree.read(path) or b""
        except Unreadable:
            return set(patterns)

        for key in [key for key in remaining if key in source]:
            if remaining[key].search(source):
                del remaining[key]

    return {key for key in patterns if key.encode() not in remaining}


def make_import_pattern(module: str) -> str:
    """Return a pattern for an import of a module, by a statement or by its name in a string."""
    return rf"""(?:import |from |["']){re.escape(module)}\b(?![-/])"""


def _is_side_directory(name: str) -> bool:
    return name == "__pycache__" or name in SIDE_DIRECTORIES
