"""The things that a Python source does, as far as they bear on whether the job starts."""

from __future__ import annotations

from typing import NamedTuple, Union


class Import(NamedTuple):
    """An import statement, for one module."""

    module: str  # empty in `from . import name`
    names: tuple[str, ...]  # those after `from module import`
    level: int  # the number of leading dots
    line: int
    is_conditional: bool

    def resolve_module(self, package: str) -> str:
        """Return the module's absolute name, or "" if the dots lead above the top."""
        if not self.level:
            return self.module

        parts = package.split(".")
        if not package or self.level > len(parts):
            return ""

        base = parts[: len(parts) - self.level + 1]
        return ".".join(filter(None, [*base, self.module]))


class AddedPath(NamedTuple):
    """A directory that is put on sys.path."""

    directory: str  # a relative one moves with the working directory
    is_first: bool


class ChangedDirectory(NamedTuple):
    """A call of os.chdir."""

    directory: str  # it holds a `$` if it cannot be worked out


class AddedModule(NamedTuple):
    """A module that is put into sys.modules."""

    name: str


class Patch(NamedTuple):
    """An attribute that is given a value."""

    name: str


class SetVariable(NamedTuple):
    """An environment variable that is set."""

    name: str
    value: str | None  # None if it cannot be worked out, or is set only under a condition
    is_default: bool = False  # it leaves a variable alone that is set already


class Hook(NamedTuple):
    """A statement after which any module may be importable."""

    line: int


class Write(NamedTuple):
    """A file or directory that is created without condition."""

    path: str
    line: int
    is_directory: bool


Event = Union[Import, AddedPath, ChangedDirectory, AddedModule, Patch, SetVariable, Hook, Write]
