"""The job's Python, and what is installed for it."""

from __future__ import annotations

from dataclasses import dataclass, field

from envcheck.core.compat import Literal
from envcheck.core.facts.builds import Build
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.facts.one_process import OneProcess, TlsOverflow

Installer = Literal["pip", "conda", "debian"]


# The value of `chosen_by` for a Python that is off PATH and the only one with a GPU framework
BY_FRAMEWORK = "its framework"


@dataclass(frozen=True)
class Distribution:
    """An installed Python distribution."""

    name: str  # normalised
    version: str
    location: str  # its metadata
    installer: Installer = "pip"
    requires: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()  # top-level names
    editable: bool = False
    active: bool = True  # False if a copy earlier on sys.path hides it


@dataclass(frozen=True)
class Clobber:
    """Libraries that two distributions both installed, with different contents."""

    distributions: tuple[str, ...]  # two of "name version"
    files: tuple[str, ...]
    winner: str | None = None  # None if the files match neither, or both in turn


@dataclass(frozen=True)
class Python:
    """The interpreter that the job runs."""

    path: str
    version: str | None
    chosen_by: str = ""
    stdlib: str | None = None
    sys_path: tuple[str, ...] = ()
    distributions: tuple[Distribution, ...] = ()
    clobbers: tuple[Clobber, ...] = ()
    builds: tuple[Build, ...] = ()
    one_process: OneProcess = field(default_factory=OneProcess)
    tls_overflows: tuple[TlsOverflow, ...] = ()

    def distribution(self, name: str) -> Distribution | None:
        """Return the active distribution of this normalised name."""
        for distribution in self.distributions:
            if distribution.name == name and distribution.active:
                return distribution
        return None


@dataclass(frozen=True)
class OtherPython:
    """A second interpreter, checked because it has a kind of framework that the first lacks.

    Only its imports are checked.
    """

    path: str
    python: Python | None  # None if there is no program at that path
    entry_points: tuple[EntryPoint, ...]
