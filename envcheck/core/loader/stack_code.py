"""Tells whether a native file holds, links or opens the stack: the GPU's libraries and MPI."""

from __future__ import annotations

import re
from typing import Callable, FrozenSet

from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import Use
from envcheck.core.filesystem import Unreadable
from envcheck.core.formats.elf import ElfError
from envcheck.core.frameworks.ecosystem import (
    CUDA_LIBRARIES,
    MPI_LIBRARIES,
    ROCM_LIBRARIES,
    STACK_LIBRARIES,
)
from envcheck.core.kinds import Stack
from envcheck.core.loader.binaries import Binary

Uses = FrozenSet[Use]

_DEVICE_CODE_SECTIONS: dict[str, Stack] = {
    ".nv_fatbin": "cuda",
    "__nv_relfatbin": "cuda",
    ".hip_fatbin": "rocm",
}
_USE_BY_LIBRARY: tuple[tuple[Use, re.Pattern[str]], ...] = (
    ("cuda", re.compile(CUDA_LIBRARIES)),
    ("rocm", re.compile(ROCM_LIBRARIES)),
    ("mpi", re.compile(MPI_LIBRARIES)),
    ("framework", STACK_LIBRARIES),
)

# A name that may be of the stack, in a file's constants
_LIBRARY_NAME = rb"lib(?:cu|nv|npp|amdhip|mpi)\w*\.so(?:\.\d+)*"
# Many files that compute nothing on a GPU name its libraries for profiling, storage and video.
_SIDE_LIBRARY = re.compile(r"lib(cupti|nvToolsExt|cufile|nvcuvid)\.")


class StackCode:
    """Reads native files, each at most once."""

    def __init__(self, context: TargetContext, find_bundled: Callable[[str], str | None]) -> None:
        """`find_bundled` returns the path of a library, if it comes with the files that need it."""
        self._context = context
        self._find_bundled = find_bundled

        self._linked: dict[Binary, Uses] = {}
        self._bundled: dict[Binary, list[Binary]] = {}
        self._named: dict[Binary, tuple[str, ...]] = {}

    def find_linked(self, binary: Binary) -> Uses:
        """Return what a file itself has device code for, or links."""
        if binary not in self._linked:
            uses = set(filter(None, map(classify_library, binary.elf.needed)))
            for stack in list_device_code(binary):
                uses.update((stack, "kernels"))
            self._linked[binary] = frozenset(uses)
        return self._linked[binary]

    def find_opened(self, binary: Binary) -> Uses:
        """Return what a file itself may open by name."""
        return frozenset(filter(None, map(classify_library, self.list_named_libraries(binary))))

    def list_named_libraries(self, binary: Binary) -> tuple[str, ...]:
        """Return the stack's libraries that a file has among its constants, and does not link."""
        if binary not in self._named:
            self._named[binary] = ()
            with self._context.gap_on_error("versions", binary.path):
                self._named[binary] = _read_named_libraries(binary)
        return self._named[binary]

    def list_with_bundled(self, binary: Binary) -> list[Binary]:
        """Return a file, and all the bundled libraries that it loads."""
        closure = [binary]
        seen = {binary}
        for member in closure:
            for library in self._list_bundled(member):
                if library not in seen:
                    seen.add(library)
                    closure.append(library)

        return closure

    def _list_bundled(self, binary: Binary) -> list[Binary]:
        """Return the bundled libraries that a file needs. The stack's own are left out."""
        if binary not in self._bundled:
            names = [name for name in binary.elf.needed if not STACK_LIBRARIES.match(name)]
            paths = filter(None, map(self._find_bundled, names))
            self._bundled[binary] = list(filter(None, map(self._context.binaries.get, paths)))
        return self._bundled[binary]


def classify_library(name: str) -> Use | None:
    """Return the part of the stack that a library belongs to, if any."""
    for use, pattern in _USE_BY_LIBRARY:
        if pattern.match(name):
            return use
    return None


def list_device_code(binary: Binary) -> list[Stack]:
    """Return "cuda" or "rocm" for each section of a file that holds device code."""
    try:
        sections = binary.sections
    except (ElfError, Unreadable):  # the loader does not read sections
        return []
    return [stack for section, stack in _DEVICE_CODE_SECTIONS.items() if section in sections]


def _read_named_libraries(binary: Binary) -> tuple[str, ...]:
    names = dict.fromkeys(name.decode() for name in binary.search_all(_LIBRARY_NAME))
    return tuple(
        name
        for name in names
        if classify_library(name)
        and not _SIDE_LIBRARY.match(name)
        and name not in (binary.soname, *binary.elf.needed)
    )
