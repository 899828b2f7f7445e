"""The GPUs for which each loaded rocBLAS and hipBLASLt has Tensile files."""

from __future__ import annotations

import posixpath
import re

from envcheck.core.context import TargetContext
from envcheck.core.facts.rocm import Tensile
from envcheck.core.filesystem import FileSystem, Unreadable, absolute_path
from envcheck.core.formats.elf import ElfError
from envcheck.core.formats.sonames import stem
from envcheck.core.loader.process import MappedFile
from envcheck.core.redaction import redact
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.rocm.data import PROCESSOR_PATTERN, TENSILE

_TARGET = rf"(gfx[\d-]+-generic|{PROCESSOR_PATTERN})"
# An index names its target, unless it is the one index for all of them.
_INDEX_FILE = re.compile(
    rf"TensileLibrary(?:_lazy)?(?:_{_TARGET}(?:-xnack[+-])?)?\.(?:dat|yaml)(?:\.zlib)?"
)
_CODE_FILE = re.compile(rf".*?{_TARGET}(?:-xnack[+-])?\.(?:co|hsaco)")


def read_tensile(collector: CollectorContext) -> tuple[Tensile, ...]:
    libraries = {
        use.library.binary.path: use.library for use in collector.find_library_uses(*TENSILE)
    }

    records = []
    for library in libraries.values():
        try:
            tensile = _read_tensile_files(collector.context, library)
        except (ElfError, Unreadable) as error:
            tensile = Tensile(library.binary.path, unknown=str(error))
        if tensile:
            records.append(tensile)

    return tuple(records)


def _read_tensile_files(context: TargetContext, library: MappedFile) -> Tensile | None:
    """Return where a library looks and what it finds there, or None for a build without Tensile."""
    path = library.binary.path
    variable, parent = TENSILE[stem(path)]

    if variable in context.env:
        directory = absolute_path(context.env[variable] or "/", context.launch.workdir)
        return Tensile(
            library=path,
            folder=redact(directory, context.env),
            variable=variable,
            targets=_list_targets(context.tree, directory),
        )

    candidates = _list_candidate_directories(library, parent)
    existing = next(filter(None, map(context.tree.realpath, candidates)), None)
    if existing is None and not library.binary.search(rb"TensileLibrary"):
        return None

    directory = existing or candidates[0]
    return Tensile(library=path, folder=directory, targets=_list_targets(context.tree, directory))


def _list_candidate_directories(library: MappedFile, parent: str) -> list[str]:
    """Return where a library looks for its Tensile files, in order."""
    # Debian's builds are patched to look in a directory with a version.
    versioned = library.binary.search(rb"/(%s/\d[\d.]*/library)\0" % parent.encode())
    build_tree = "../.." if parent == "rocblas" else ".."

    # Older releases start from the path as it was opened, and newer ones from the file itself.
    directories = []
    for origin in (library.requester.origin, posixpath.dirname(library.binary.path)):
        if versioned:
            directories.append(f"{origin}/{versioned.group(1).decode()}")
        directories.append(f"{origin}/{parent}/library")
        directories.append(f"{origin}/{build_tree}/Tensile/library")

    return directories


def _list_targets(tree: FileSystem, directory: str) -> tuple[str, ...]:
    """Return the targets that a directory serves, with its subdirectories for single targets."""
    targets = _list_indexed_targets(tree, directory)
    for name in tree.entries(directory):
        if re.match(_TARGET, name):
            targets |= _list_indexed_targets(tree, f"{directory}/{name}")

    return tuple(sorted(targets))


def _list_indexed_targets(tree: FileSystem, directory: str) -> set[str]:
    """Return the targets that have an index. A shared index serves all whose code is beside it."""
    names = list(tree.entries(directory))
    targets = set()
    has_shared_index = False

    for name in names:
        index = _INDEX_FILE.fullmatch(name)
        if not index or not tree.is_file(f"{directory}/{name}"):
            continue
        if index.group(1):
            targets.add(index.group(1))
        else:
            has_shared_index = True

    if has_shared_index:
        for name in names:
            code = _CODE_FILE.fullmatch(name)
            if code:
                targets.add(code.group(1))

    return targets
