"""Looks for the files that a matrix requires or forbids."""

from __future__ import annotations

import fnmatch
import posixpath
from itertools import islice
from typing import Iterable, Iterator

from envcheck.core.facts.files import FileSearch
from envcheck.core.filesystem import DIRECTORY, FileSystem, Unreadable

MAX_MATCHES = 5
MAX_DIRECTORIES = 500_000  # that one pattern lists

_ANY_DEPTH = "**"
_KERNEL_DIRECTORIES = ("/dev", "/proc", "/sys")  # `**` does not enter these


def search_files(tree: FileSystem, patterns: Iterable[str]) -> dict[str, FileSearch]:
    searches = {}
    for pattern in patterns:
        search = _Search(tree)
        matches = tuple(islice(search.find(pattern), MAX_MATCHES))
        searches[pattern] = FileSearch(matches, search.unseen)

    return searches


def may_match_below(pattern: str, directory: str) -> bool:
    """Return whether a pattern may match something below a directory. Links are not resolved."""
    parts = list(filter(None, pattern.split("/")))
    names = list(filter(None, directory.split("/")))

    for part, name in zip(parts, names):
        if part == _ANY_DEPTH:
            return True
        if not _matches(name, part):
            return False

    return len(parts) > len(names)


def _matches(name: str, part: str) -> bool:
    return name == part or fnmatch.fnmatchcase(name, part)


class _Search:
    """Goes on past what cannot be read, and remembers the first such place."""

    def __init__(self, tree: FileSystem) -> None:
        self.unseen = ""
        self._tree = tree
        self._directories_left = MAX_DIRECTORIES

    def find(self, pattern: str) -> Iterator[str]:
        """Yield the paths that match. A link counts only if it leads to something."""
        parts = tuple(filter(None, pattern.split("/")))
        waiting = [("/", parts)]
        seen = set()

        while waiting:
            path, rest = waiting.pop()
            try:
                if rest:
                    waiting += reversed(self._step(path, rest))
                elif path not in seen and self._tree.stat(path) is not None:
                    seen.add(path)
                    yield path
            except Unreadable as error:
                self.unseen = self.unseen or str(error)

    def _step(self, directory: str, parts: tuple[str, ...]) -> list[tuple[str, tuple[str, ...]]]:
        """Return the paths that the first part leads to, each with the parts that are left."""
        first, rest = parts[0], parts[1:]
        if not any(wildcard in first for wildcard in "*?["):
            return [(posixpath.join(directory, first), rest)]

        entries = self._list(directory)
        if first != _ANY_DEPTH:
            names = [name for name in entries if _matches(name, first)]
            return [(posixpath.join(directory, name), rest) for name in names]

        steps = [(directory, rest or ("*",))]
        for name, kind in entries.items():
            path = posixpath.join(directory, name)
            if kind == DIRECTORY and path not in _KERNEL_DIRECTORIES:
                steps.append((path, parts))
        return steps

    def _list(self, directory: str) -> dict[str, str]:
        self._directories_left -= 1
        if self._directories_left < 0:
            raise Unreadable(directory, "the pattern leads to too many directories")
        return self._tree.entries(directory)
