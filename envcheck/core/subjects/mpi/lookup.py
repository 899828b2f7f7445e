"""Look-ups of files and binaries that the readers of MPI, UCX and hwloc share."""

from __future__ import annotations

import posixpath
import re
from typing import Iterable, Sequence

from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.formats.sonames import stem
from envcheck.core.loader.binaries import Binary
from envcheck.core.subjects.context import CollectorContext

# The directories of programs and libraries below a prefix. Debian keeps part of each MPI in a
# directory of its own, and Intel has one build for each use.
_BELOW_PREFIX = re.compile(
    r"/(bin(64)?(/\.bin)?|lib(64)?(/\w+-linux-gnu(/\w+/lib)?|/release\w*|/debug\w*)?)$"
)


def is_loaded_by(entry: EntryPoint, path: str) -> bool:
    """Return whether an entry point loads the library at this path."""
    return any(library.copy.path == path for library in entry.libraries)


def read_native_binaries(collector: CollectorContext, paths: Iterable[str]) -> list[Binary]:
    """Return the libraries among these files that the job's loader could take, each once."""
    machine = collector.default_simulation.process.search.machine
    binaries = dict.fromkeys(map(collector.context.binaries.get, paths))
    return [binary for binary in binaries if binary and binary.machine == machine]


def find_by_default_search(collector: CollectorContext, name: str) -> Binary | None:
    """Return the first library of this name that the loader's default search finds."""
    process = collector.default_simulation.process
    for hit in process.search.find_hits(name, requester=process.program, program=process.program):
        if hit.binary:
            return hit.binary
    return None


def find_linked(binary: Binary, stems: Sequence[str]) -> str | None:
    """Return the first library that a binary links whose name has one of these stems."""
    return next((name for name in binary.elf.needed if stem(name) in stems), None)


def find_embedded(binary: Binary, pattern: str) -> str | None:
    """Return group 1 of a pattern's first match in a binary's constant data."""
    match = binary.search(pattern.encode())
    if match is None:
        return None
    return match.group(1).decode("utf-8", "replace")


def find_file(context: TargetContext, directories: Iterable[str], name: str) -> str | None:
    """Return the file of this name in the first of the directories that has one."""
    for directory in directories:
        path = posixpath.join(directory, name)
        if context.tree.is_file(path):
            return path
    return None


def install_prefix(path: str) -> str:
    """Return the prefix under which a program or a library was installed."""
    return _BELOW_PREFIX.sub("", posixpath.dirname(path)) or "/"
