"""What is different when the job starts with `apptainer exec`. It is collected for any image."""

from __future__ import annotations

from dataclasses import dataclass, field

from envcheck.core.compat import Literal

# Why a job cannot reach a path
BarrierKind = Literal[
    "closed",  # by its mode
    "covered",  # by the host's directory
    "home",  # it is the image's own ~/.local
]


@dataclass(frozen=True)
class Environment:
    """The scripts in /.singularity.d/env of a SIF file or sandbox."""

    applied: bool = False  # Apptainer ran them; otherwise they were read
    code: tuple[str, ...] = ()  # their lines that are more than plain exports
    # Why one of them does not parse (if applied), or why no command starts after them
    failure: str = ""
    guessed: tuple[str, ...] = ()  # the variables that code which was not run may set otherwise
    # site-packages off sys.path, with a framework or declared import of their own
    rival_sites: tuple[str, ...] = ()


@dataclass(frozen=True)
class Skipped:
    """A script that selects another Python, and that `apptainer exec` does not run."""

    source: str  # ENTRYPOINT, runscript, or the path of a shell's start-up file
    lines: tuple[str, ...]
    python: str
    packages: tuple[str, ...] = ()  # frameworks and declared imports that only this Python has


@dataclass(frozen=True)
class Barrier:
    """A file or directory that keeps another user from a file that the job needs."""

    path: str
    kind: BarrierKind
    file: str  # the first file that it keeps from the job
    by: tuple[str, ...] = ()  # the labels of the entry points that need such a file
    mode: int = 0


@dataclass(frozen=True)
class Lost:
    """A file that is found only through a directory which the ENTRYPOINT adds to a variable."""

    variable: str
    folder: str
    file: str
    by: str


@dataclass(frozen=True)
class Apptainer:
    """What is different when the job starts with `apptainer exec`."""

    environment: Environment | None = None  # None unless the target is a SIF file or sandbox
    python: str | None = None  # the first on PATH, with no ENTRYPOINT
    skipped: tuple[Skipped, ...] = ()
    lost: tuple[Lost, ...] = ()
    barriers: tuple[Barrier, ...] = ()
    # By its path, each match of the matrix's [files] that another user cannot reach
    file_barriers: dict[str, Barrier] = field(default_factory=dict)
    unseen: dict[str, str] = field(default_factory=dict)  # paths whose mode is not known, and why
    damaged: tuple[str, ...] = ()  # the first files that could not be read for an I/O error
    user_site: bool = False  # the job's Python would import from the caller's ~/.local
