"""The loader's configuration, and what is amiss in the folders that it searches."""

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

MAX_INCLUDES = 32
CONFIGURATION = "/etc/ld.so.conf"


def configured_folders(context: TargetContext) -> tuple[str, ...]:
    folders: list[str] = []
    with context.looking("libraries"):
        folders.extend(_read_configuration(context.tree, CONFIGURATION, set()))
    return tuple(dict.fromkeys(folders))


def examine(
    context: TargetContext,
    search: Search,
    configured: tuple[str, ...],
    used: Iterable[str],
    ignored_preloads: dict[str, str],
) -> SearchPath:
    """`used` are further folders that libraries were loaded from."""
    tree = context.tree
    empty, dangling = [], {}
    searched = [place.folder for place in search.library_path() if place.written.startswith("/")]
    for folder in _real_folders(tree, [*searched, *configured, *search.default, *used]):
        for path, kind in _libraries(context, folder):
            with context.looking("libraries"):
                node = tree.lstat(path)
                if node is not None and kind == LINK:
                    # The host brings the file that a link to the driver ends at.
                    if tree.real(path) is None and not is_host_provided(
                        posixpath.basename(node.target)
                    ):
                        dangling[path] = node.target
                elif node is not None and not node.size:
                    empty.append(path)
    return SearchPath(
        configured=configured,
        default=search.default,
        empty=tuple(empty),
        dangling=dangling,
        stale=tuple(
            path for name, path in sorted(search.cache.items()) if _is_stale(tree, name, path)
        ),
        uncached=tuple(_uncached(context, search, configured)),
        cache_error=search.cache_error,
        ignored_preloads=ignored_preloads,
    )


def _read_configuration(
    tree: FileSystem, path: str, seen: set[str], depth: int = 0
) -> Iterator[str]:
    if depth > MAX_INCLUDES:
        raise Unreadable(CONFIGURATION, f"its includes go more than {MAX_INCLUDES} files deep")
    seen.add(tree.real(path) or path)
    for line in re.sub("#.*", "", tree.text(path) or "").splitlines():
        words = line.split()
        if words[:1] == ["include"]:
            for pattern in words[1:]:
                for included in tree.glob(
                    "/" if pattern.startswith("/") else posixpath.dirname(path), pattern.lstrip("/")
                ):
                    if tree.real(included) not in seen:
                        yield from _read_configuration(tree, included, seen, depth + 1)
        elif line.strip().startswith("/"):
            yield line.strip().partition("=")[0].rstrip("/") or "/"


def _real_folders(tree: FileSystem, folders: Iterable[str]) -> list[str]:
    found = []
    for folder in folders:
        try:
            found.append(tree.real(folder))
        except Unreadable:  # the inventory has noted it
            continue
    return [folder for folder in dict.fromkeys(found) if folder]


def _libraries(context: TargetContext, folder: str) -> Iterator[tuple[str, str]]:
    entries: dict[str, str] = {}
    with context.looking("libraries"):
        entries = context.tree.entries(folder)
    for name, kind in entries.items():
        if kind != DIRECTORY and name.startswith("lib") and stem(name):
            yield posixpath.join(folder, name), kind


def _is_stale(tree: FileSystem, name: str, path: str) -> bool:
    """A dangling link is reported as such, and the driver's entries are rewritten when it is injected."""
    try:
        return tree.lstat(path) is None and not is_host_provided(name)
    except Unreadable:
        return False


def _uncached(context: TargetContext, search: Search, configured: tuple[str, ...]) -> Iterator[str]:
    """Libraries that `ldconfig` would make findable."""
    default = _real_folders(context.tree, search.default)
    on_path = _real_folders(context.tree, (place.folder for place in search.library_path()))
    seen = set(search.cache)
    for folder in _real_folders(context.tree, configured):
        for path, _ in () if folder in default + on_path else _libraries(context, folder):
            binary = None if posixpath.basename(path) in seen else context.binaries.get(path)
            if (
                binary is not None
                and binary.machine == search.machine
                and not binary.elf.is_program
            ):
                soname = binary.soname
                if soname not in seen and not is_host_provided(soname):
                    seen.add(soname)
                    yield path
