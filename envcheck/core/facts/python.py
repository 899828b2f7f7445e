"""The job's Python, and what is installed for it."""

from __future__ import annotations

from dataclasses import dataclass, field

from envcheck.core.compat import Literal
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.kinds import Accelerator

Installer = Literal["pip", "conda", "debian"]


BY_FRAMEWORK = "its framework"  # `chosen_by`, of a Python that is off PATH and the only one with a GPU framework


@dataclass(frozen=True)
class Distribution:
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
class Build:
    """What a framework was built for."""

    framework: str
    accelerator: Accelerator | None  # None if that cannot be told
    accelerator_version: str = ""
    evidence: tuple[str, ...] = ()
    stamps: dict[str, str] = field(
        default_factory=dict
    )  # versions of distributions that it was built with
    libraries: dict[str, str] = field(
        default_factory=dict
    )  # releases of components that it must not be below
    opens: tuple[str, ...] = ()  # the libraries that it opens once it uses a GPU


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

    def distribution(self, name: str) -> Distribution | None:
        return next((d for d in self.distributions if d.name == name and d.active), None)


@dataclass(frozen=True)
class OtherPython:
    """A second interpreter whose imports were checked, because it has a framework of a kind that the first lacks."""

    path: str
    python: Python | None  # None if there is no program at that path
    entry_points: tuple[EntryPoint, ...]
