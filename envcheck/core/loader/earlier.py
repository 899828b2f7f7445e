"""The libraries that other imports have loaded into the same process.

Each import is simulated in a process of its own, so that its record holds all that it needs. These
libraries make that process behave like the job's: the loader answers a name with the first file
that was loaded under it, whichever package asks and whatever its RPATH says.
"""

from __future__ import annotations

import copy
import sys
from typing import Generic, TypeVar

from envcheck.core.facts.loading import Copy

File = TypeVar("File")  # how the process knows a file that it has mapped


class EarlierLoads(Generic[File]):
    """What a sequence of imports has loaded. Each import is known by its position in it."""

    def __init__(self) -> None:
        self._by_name: dict[str, tuple[int, Copy]] = {}
        self._global_files: dict[str, tuple[int, File]] = {}  # by path
        self._end = sys.maxsize  # the position of the first import that does not count

    def before(self, position: int) -> EarlierLoads[File]:
        """Return a view of what was loaded before the import at a position."""
        view = copy.copy(self)
        view._end = position
        return view

    def add_name(self, position: int, name: str, loaded: Copy) -> None:
        """Record that an import has loaded a file under a name, unless another came first."""
        self._by_name.setdefault(name, (position, loaded))

    def add_global_file(self, position: int, path: str, file: File) -> None:
        """Record a file that an import has opened with RTLD_GLOBAL."""
        self._global_files.setdefault(path, (position, file))

    def find(self, name: str) -> Copy | None:
        """Return the file that is in the process under a name."""
        position, loaded = self._by_name.get(name, (self._end, None))
        return loaded if position < self._end else None

    @property
    def global_scope(self) -> list[File]:
        """The files whose symbols every later library can use."""
        return [file for position, file in self._global_files.values() if position < self._end]
