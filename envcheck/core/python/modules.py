"""A module as `import` finds it, and what finds one."""

from __future__ import annotations

from typing import NamedTuple

from envcheck.core.compat import Protocol


class Module(NamedTuple):
    """A module or package that `import` finds."""

    name: str
    file: str | None  # None for a namespace package
    directories: tuple[str, ...] = ()  # the `__path__` of a package

    @property
    def path(self) -> str:
        return self.file or self.directories[0]

    @property
    def is_extension(self) -> bool:
        return self.path.endswith(".so")


class ModuleFinder(Protocol):
    """The part of `Importer` that following imports needs. That class describes each method."""

    def find(self, name: str) -> Module | None: ...

    def find_unusable(self, name: str) -> str | None: ...

    def read_source(self, module: Module) -> str: ...
