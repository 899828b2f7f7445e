"""Finds the copies of a library that a process does not take, but could be pointed at."""

from __future__ import annotations

import itertools
import posixpath
import re
from typing import Iterator

from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import Copy
from envcheck.core.filesystem import FileSystem, Unreadable, is_within
from envcheck.core.formats.sonames import library_name, stem
from envcheck.core.loader.inventory import Inventory
from envcheck.core.loader.process import MappedFile, Process

# A name such as _C.so may be in every package, and each of those may have a fault to explain. So
# only the first copies are looked at. The inventory has those in the job's directories first.
MAX_COPIES = 32  # of one name
MAX_RELEASES = 256  # under any name of one library, links included

# The start of a path in some Python's packages, or in a conda environment
_PYTHON_ENVIRONMENT = re.compile(r".*/(site-packages|dist-packages|envs/[^/]+)(?=/)")


class CopyFinder:
    def __init__(self, context: TargetContext, inventory: Inventory) -> None:
        self._tree = context.tree
        self._binaries = context.binaries
        self._inventory = inventory
        # A copy in a Python environment counts only if one of these directories is in there too.
        self.job_sys_path: tuple[str, ...] = ()

    def find_alternatives(
        self, process: Process, consumer: MappedFile, provider: MappedFile
    ) -> list[Copy]:
        """Return the other files of a provider's name, first those that the consumer can reach."""
        name = posixpath.basename(provider.library.name)
        hits = process.search.find_hits(name, consumer.requester, process.program)

        candidates = [hit.copy for hit in hits if hit.binary]
        candidates += provider.library.hidden
        candidates += self.find_anywhere(process, name)

        copies: dict[str, Copy] = {}
        for copy in candidates:
            if copy.path != provider.binary.path:
                copies.setdefault(copy.path, copy)

        return list(copies.values())

    def find_anywhere(self, process: Process, name: str) -> Iterator[Copy]:
        """Yield the usable files on the target that have this file name or this soname.

        The soname counts because `make install` without `ldconfig` may leave only libx.so.1.2.3.
        """
        seen: set[str] = set()

        for path in self._iterate_usable(process, name):
            if len(seen) >= MAX_COPIES:
                return
            if name not in (posixpath.basename(path), self._read_soname(path)):
                continue

            real_path = resolve_if_readable(self._tree, path)
            if real_path not in seen:
                seen.add(real_path)
                yield Copy(real_path, via="elsewhere", folder=posixpath.dirname(path))

    def find_other_sonames(self, process: Process, name: str) -> tuple[str, ...]:
        """Return one usable file for each other soname under which a library is installed."""
        path_by_soname = {}
        for path in itertools.islice(self._iterate_usable(process, name), MAX_RELEASES):
            path_by_soname[self._read_soname(path)] = resolve_if_readable(self._tree, path)

        path_by_soname.pop(name, None)
        return tuple(path_by_soname.values())

    def _iterate_usable(self, process: Process, name: str) -> Iterator[str]:
        """Yield the usable files whose name is the same up to ".so"."""
        for path in self._inventory.find_by_stem(stem(name)):
            if self._is_usable(process, path):
                yield path

    def _is_usable(self, process: Process, path: str) -> bool:
        """Return whether the job could use a file: not a stub, private copy or another Python's."""
        name = library_name(path)
        if name is None or name.private or "/stubs/" in path:
            return False
        if self._is_in_another_python(path):
            return False

        binary = self._binaries.get(path)
        return binary is not None and binary.machine == process.search.machine

    def _is_in_another_python(self, path: str) -> bool:
        environment = _PYTHON_ENVIRONMENT.match(path)
        if environment is None:
            return False
        return not any(is_within(directory, environment.group()) for directory in self.job_sys_path)

    def _read_soname(self, path: str) -> str:
        return self._binaries.load(path).elf.soname or posixpath.basename(path)


def resolve_if_readable(tree: FileSystem, path: str) -> str:
    """Return a path without links, or as it is if they cannot be followed."""
    try:
        return tree.realpath(path) or path
    except Unreadable:
        return path
