"""The libraries that other imports have loaded into the same process.

Each import is simulated in a process of its own, so that its record holds all that it needs. These
libraries make that process behave like the job's: the loader answers a name with the first file
that was loaded under it, whichever package asks and whatever its RPATH says.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Iterable

from envcheck.core.facts.loading import Copy

if TYPE_CHECKING:
    from envcheck.core.loader.process import MappedFile


class EarlierLoads:
    """What a sequence of imports has loaded. Each import is known by its position in it."""

    def __init__(self) -> None:
        self._by_name: dict[str, tuple[int, Copy]] = {}
        self._global_files: list[tuple[int, MappedFile]] = []
        self._end = sys.maxsize  # the position of the first import that does not count

    def before(self, position: int) -> EarlierLoads:
        """Return a view of what was loaded before the import at a position."""
        view = EarlierLoads()
        view._by_name = self._by_name
        view._global_files = self._global_files
        view._end = position
        return view

    def add_name(self, position: int, name: str, copy: Copy) -> None:
        """Record that an import has loaded a file under a name, unless another came first."""
        self._by_name.setdefault(name, (position, copy))

    def add_global_files(self, position: int, files: Iterable[MappedFile]) -> None:
        """Record the files that an import has opened with RTLD_GLOBAL."""
        known = {mapped.binary for _, mapped in self._global_files}
        self._global_files += [(position, mapped) for mapped in files if mapped.binary not in known]

    def find(self, name: str) -> Copy | None:
        """Return the file that is in the process under a name."""
        position, copy = self._by_name.get(name, (self._end, None))
        return copy if position < self._end else None

    @property
    def global_scope(self) -> list[MappedFile]:
        """The files whose symbols every later library can use."""
        return [mapped for position, mapped in self._global_files if position < self._end]
