"""What a framework's module is handed by the code that uses it."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

from envcheck.core.compat import Protocol
from envcheck.core.facts.builds import Build
from envcheck.core.facts.loading import Route
from envcheck.core.filesystem import FileSystem
from envcheck.core.loader.binaries import Binary


class ImportSimulation(Protocol):
    """The simulated process in which one framework is being imported."""

    tree: FileSystem
    env: Mapping[str, str]
    directory: str  # of the framework's top-level package
    builds: Mapping[str, Build]  # of every framework that is installed
    prefixes: Sequence[str]  # of the venv, if there is one, and of the interpreter

    def find_module(self, name: str) -> str | None:
        """Return the file that an import would take."""

    def usable_extensions(self, pattern: str) -> list[str]:
        """Return the framework's extensions of this pattern that the interpreter would take."""

    def wheel_library(self, pattern: str, wheels: Sequence[str] = ("*",)) -> str | None:
        """Return the first library of this pattern in NVIDIA's wheels."""

    def finds(self, name: str) -> bool:
        """Return whether the loader's search has a library."""

    def would_load(self, name: str) -> bool:
        """Return whether dlopen would succeed, without opening anything."""

    def was_seen(self, path: str) -> bool | None:
        """Return whether the real import loaded a file, or None if it was not run."""

    def loaded(self, only_global: bool = False) -> list[Binary]:
        """Return what is in the process, or in its global scope."""

    def open(
        self, name: str, via: Route | None = None, blame_package: bool = False
    ) -> Binary | None:
        """Open a library.

        With `blame_package`, a failure names the framework as the one that needs it.
        """

    def open_global(self, path: str) -> None:
        """Open one of the framework's own libraries with RTLD_GLOBAL."""

    def open_extension(self, path: str, is_imported_by_name: bool = True) -> None:
        """Open one of the framework's own extensions.

        Imported by name, it also needs its init function.
        """

    def fail_unbuilt(self, path: str) -> None:
        """Record that the import needs a file which the framework was built without."""


class Rank(Protocol):
    """One process of an all-reduce, as `run_rank` sees it.

    The all-reduce probe has the real class.
    """

    request: Mapping[str, Any]
    Unable: type[Exception]  # raise it if the test cannot be made
    NoGpu: type[Exception]

    def say(self, **fields: object) -> None:
        """Report the next `step`, and the `rank` and the world's `size` once they are known."""

    def start(self) -> int:
        """Return this process's rank, where no launcher tells it.

        Call it after the slow imports.
        """

    def values(self, rank: int) -> list[float]:
        """Return what a rank contributes to the sum."""

    def finish(self, result: list[float]) -> None:
        """Report the sum."""
