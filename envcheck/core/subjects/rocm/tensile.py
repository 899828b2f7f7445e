"""The GPUs for which each loaded rocBLAS and hipBLASLt has Tensile files."""

from __future__ import annotations

import posixpath
import re
from typing import Iterator

from envcheck.core.context import TargetContext
from envcheck.core.facts.rocm import Tensile
from envcheck.core.filesystem import FileSystem, Unreadable, absolute
from envcheck.core.formats.elf import ElfError
from envcheck.core.formats.sonames import stem
from envcheck.core.loader.process import Mapped
from envcheck.core.redaction import redact
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.rocm.data import PROCESSOR, TENSILE

_TARGET = rf"(gfx[\d-]+-generic|{PROCESSOR})"
_INDEX = re.compile(
    rf"TensileLibrary(?:_lazy)?(?:_{_TARGET}(?:-xnack[+-])?)?\.(?:dat|yaml)(?:\.zlib)?"
)
_CODE = re.compile(rf".*?{_TARGET}(?:-xnack[+-])?\.(?:co|hsaco)")


def read_tensile(collector: CollectorContext) -> tuple[Tensile, ...]:
    libraries = {use.library.binary.path: use.library for use in collector.uses(*TENSILE)}
    return tuple(
        filter(None, (_read(collector.context, library) for library in libraries.values()))
    )


def _read(context: TargetContext, library: Mapped) -> Tensile | None:
    """None for a build without Tensile."""
    path = library.binary.path
    variable, parent = TENSILE[stem(path)]
    try:
        if variable in context.env:
            folder = absolute(context.env[variable] or "/", context.launch.workdir)
            return Tensile(
                path, redact(folder, context.env), variable, _targets(context.tree, folder)
            )
        folders = list(_folders(library, parent))
        found = next(filter(None, map(context.tree.real, folders)), None)
        if found is None and not library.binary.search(rb"TensileLibrary"):
            return None
        return Tensile(path, found or folders[0], "", _targets(context.tree, found or folders[0]))
    except (ElfError, Unreadable) as error:
        return Tensile(path, unknown=str(error))


def _folders(library: Mapped, parent: str) -> Iterator[str]:
    """Older releases start from the path as it was opened, and newer ones from the file itself."""
    patched = library.binary.search(
        rb"/(%s/\d[\d.]*/library)\0" % parent.encode()
    )  # as Debian's builds are
    for origin in (library.requester.origin, posixpath.dirname(library.binary.path)):
        if patched:
            yield f"{origin}/{patched.group(1).decode()}"
        yield f"{origin}/{parent}/library"
        yield f"{origin}/{'../..' if parent == 'rocblas' else '..'}/Tensile/library"  # in a build tree


def _targets(tree: FileSystem, folder: str) -> tuple[str, ...]:
    """Each GPU has an index of its own, or else one index serves all whose code is beside it."""
    own = [f"{folder}/{name}" for name in tree.entries(folder) if re.match(_TARGET, name)]
    targets: set[str] = set()
    for place in (folder, *own):
        names = list(tree.entries(place))
        indexes = [
            found.group(1)
            for found in map(_INDEX.fullmatch, names)
            if found and tree.is_file(f"{place}/{found[0]}")
        ]
        targets.update(filter(None, indexes))
        if None in indexes:
            targets.update(found.group(1) for found in map(_CODE.fullmatch, names) if found)
    return tuple(sorted(targets))
