"""Reads the loader's configuration, and finds the faults in the directories that it searches."""

from __future__ import annotations

import posixpath
import re
from typing import Iterable, Iterator

from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import SearchPath
from envcheck.core.filesystem import DIRECTORY, LINK, FileSystem, Unreadable
from envcheck.core.formats.sonames import stem
from envcheck.core.loader.host_libraries import is_host_provided
from envcheck.core.loader.search import Search

CONFIGURATION_FILE = "/etc/ld.so.conf"
MAX_INCLUDE_DEPTH = 32


def read_configured_directories(context: TargetContext) -> tuple[str, ...]:
    """Return the directories that ld.so.conf lists, as far as it can be read."""
    directories: list[str] = []
    with context.gap_on_error("libraries"):
        directories.extend(_read_configuration(context.tree, CONFIGURATION_FILE, seen=set()))

    return tuple(dict.fromkeys(directories))


def examine_search_path(
    context: TargetContext,
    search: Search,
    configured: tuple[str, ...],
    used: Iterable[str],
    ignored_preloads: dict[str, str],
) -> SearchPath:
    """Return the facts about the search path.

    `configured` are the directories of ld.so.conf, and `used` are further ones that libraries were
    loaded from.
    """
    from_variable = [
        directory.path for directory in search.library_path() if directory.written.startswith("/")
    ]
    directories = [*from_variable, *configured, *search.default_directories, *used]
    empty, dangling = _find_broken_libraries(context, directories)

    cached = sorted(search.cache.items())
    stale = [path for name, path in cached if _is_stale(context.tree, name, path)]

    return SearchPath(
        configured=configured,
        default=search.default_directories,
        empty=tuple(empty),
        dangling=dangling,
        stale=tuple(stale),
        uncached=tuple(_find_uncached(context, search, configured)),
        cache_error=search.cache_error,
        ignored_preloads=ignored_preloads,
    )


def _read_configuration(
    tree: FileSystem, path: str, seen: set[str], depth: int = 0
) -> Iterator[str]:
    """Yield the directories of one file of ld.so.conf, and of those that it includes."""
    if depth > MAX_INCLUDE_DEPTH:
        reason = f"its includes are nested more than {MAX_INCLUDE_DEPTH} files deep"
        raise Unreadable(CONFIGURATION_FILE, reason)

    seen.add(tree.realpath(path) or path)
    text = re.sub("#.*", "", tree.text(path) or "")

    for line in text.splitlines():
        words = line.split()
        if not words:
            continue

        if words[0] == "include":
            for included in _expand_includes(tree, words[1:], posixpath.dirname(path)):
                if tree.realpath(included) not in seen:
                    yield from _read_configuration(tree, included, seen, depth + 1)
        elif words[0].startswith("/"):
            directory = line.strip().partition("=")[0]  # a library type may follow
            yield directory.rstrip("/") or "/"


def _expand_includes(tree: FileSystem, patterns: list[str], directory: str) -> Iterator[str]:
    for pattern in patterns:
        if pattern.startswith("/"):
            yield from tree.glob("/", pattern.lstrip("/"))
        else:
            yield from tree.glob(directory, pattern)


def _find_broken_libraries(
    context: TargetContext, directories: list[str]
) -> tuple[list[str], dict[str, str]]:
    """Return the libraries that are empty files, and the dangling links with their targets."""
    tree = context.tree
    empty = []
    dangling = {}

    for directory in _resolve_directories(tree, directories):
        for path, kind in _list_libraries(context, directory):
            with context.gap_on_error("libraries"):
                node = tree.lstat(path)
                if node is None:
                    continue

                if kind == LINK:
                    # The host brings the file that a link to the driver ends at.
                    target_name = posixpath.basename(node.target)
                    if tree.realpath(path) is None and not is_host_provided(target_name):
                        dangling[path] = node.target
                elif not node.size:
                    empty.append(path)

    return empty, dangling


def _resolve_directories(tree: FileSystem, directories: Iterable[str]) -> list[str]:
    """Return the directories that exist, without links and without repeats."""
    resolved = []
    for directory in directories:
        try:
            real_path = tree.realpath(directory)
        except Unreadable:  # the inventory has noted it
            continue

        if real_path and real_path not in resolved:
            resolved.append(real_path)

    return resolved


def _list_libraries(context: TargetContext, directory: str) -> Iterator[tuple[str, str]]:
    """Yield the path and the kind of each entry of a directory that is named like a library."""
    entries: dict[str, str] = {}
    with context.gap_on_error("libraries"):
        entries = context.tree.entries(directory)

    for name, kind in entries.items():
        if kind != DIRECTORY and name.startswith("lib") and stem(name):
            yield posixpath.join(directory, name), kind


def _is_stale(tree: FileSystem, name: str, path: str) -> bool:
    """Return whether the file of an entry of ld.so.cache is gone.

    A dangling link is reported as such, and the driver's entries are rewritten when it is injected.
    """
    try:
        return tree.lstat(path) is None and not is_host_provided(name)
    except Unreadable:
        return False


def _find_uncached(
    context: TargetContext, search: Search, configured: tuple[str, ...]
) -> Iterator[str]:
    """Yield the libraries that running `ldconfig` would make findable."""
    from_variable = [directory.path for directory in search.library_path()]
    searched_anyway = _resolve_directories(
        context.tree, [*search.default_directories, *from_variable]
    )
    known_names = set(search.cache)

    for directory in _resolve_directories(context.tree, configured):
        if directory in searched_anyway:
            continue

        for path, _ in _list_libraries(context, directory):
            if posixpath.basename(path) in known_names:
                continue

            binary = context.binaries.get(path)
            if binary is None or binary.machine != search.machine or binary.elf.is_program:
                continue

            if binary.soname not in known_names and not is_host_provided(binary.soname):
                known_names.add(binary.soname)
                yield path
