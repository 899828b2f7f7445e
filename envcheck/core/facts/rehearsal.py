"""What the job's imports did while a stand-in for the driver answered as a GPU would."""

from __future__ import annotations

from dataclasses import dataclass, field

from envcheck.core.compat import Literal
from envcheck.core.facts.loading import EntryPoint, Probe

# A "build" is a file that a package chooses among its variants, and does not ship.
AttemptKind = Literal["library", "build", "module", "program"]


@dataclass(frozen=True)
class FailedAttempt:
    """Something that code tried to load, import or start, in vain."""

    kind: AttemptKind
    name: str
    by: str = ""  # the import during which it was tried
    error: str = ""
    package: str = ""  # of a build: the top-level package that lacks it
    shipped: tuple[str, ...] = ()  # of a build: the variants that are there
    variable: str = ""  # of a build: one with which the package can be told to take another


@dataclass(frozen=True)
class RehearsedImport:
    """One of the job's imports, or one of the application's import statements."""

    text: str  # such as "import torch" or "from vllm import LLM"
    module: str  # the entry point that it belongs to
    probe: Probe
    cause: FailedAttempt | None = None  # what ended it, if that is known


@dataclass(frozen=True)
class RehearsalRun:
    """The rehearsal for one kind of GPU and driver."""

    model: str
    arch: str
    driver: str
    hosts: tuple[str, ...] = ()  # those that it stands for; none for the typical GPU
    drivers: tuple[str, ...] = ()  # of those hosts. One that states none has ""
    failure: str = ""  # why the stand-in could not be loaded
    imports: tuple[RehearsedImport, ...] = ()
    # The entry points whose loads failed, with the problems that the loader's replay finds there
    traced: tuple[EntryPoint, ...] = ()
    hidden: tuple[FailedAttempt, ...] = ()  # the attempts that an import got past
    # The extensions that were loaded, by their paths, each with its error or ""
    extensions: dict[str, str] = field(default_factory=dict)
    files: tuple[str, ...] = ()  # that the imports mapped as code


@dataclass(frozen=True)
class Rehearsal:
    """The rehearsals of a job that uses CUDA, on a machine that has no GPU for it."""

    runs: tuple[RehearsalRun, ...] = ()
    not_run: str = ""  # why there is none, as a clause
