"""MPI libraries and launchers, and the UCX and hwloc beneath them."""

from __future__ import annotations

from dataclasses import dataclass, field

from envcheck.core.compat import Literal
from envcheck.core.facts.loading import Problem
from envcheck.core.kinds import Stack

# Whose launcher can start a library. A "scheduler" launcher hands over to Slurm or PALS. Empty if
# it is not known.
Family = Literal["openmpi", "mpich", "scheduler", ""]


@dataclass(frozen=True)
class Setting:
    """The effective value of a parameter, and where it is set."""

    name: str = ""  # as written: a variable, or a key of the file
    value: str = ""
    file: str = ""  # empty for a variable


@dataclass(frozen=True)
class Plugin:
    """A part of a library that is opened at run time, or else is built into it."""

    path: str = ""
    problems: tuple[Problem, ...] = ()  # why it would not load, with the host's driver in place
    excluded: Setting | None = None  # what keeps it from being used


@dataclass(frozen=True)
class GpuSupport:
    """Whether an MPI accepts buffers in the memory of one kind of GPU. None means not observed."""

    built: bool | None = None
    enabled: bool | None = None  # may be true of a build without it, if a setting asks
    seen: bool | None = None  # a transfer between device buffers worked
    evidence: str = ""  # for `built`
    setting: Setting | None = None  # for `enabled`; None if the default holds
    switch: str = ""  # the assignment that enables it
    refused: bool = False  # the setting has a value that the library does not accept
    # Open MPI's accelerator component; without a path if it is missing
    plugin: Plugin | None = None


@dataclass(frozen=True)
class Misplacement:
    """An Open MPI that looks for its own files in another directory than they are in."""

    built_for: str = ""  # the prefix that is compiled in
    setting: Setting | None = None  # the variable that overrides it
    searched: str = ""  # where it looks for `components`, or else for `prterun`
    components: str = ""  # the directory of its components, if it does not find them
    stops_ranks: bool = False  # MPI_Init fails for that reason, and so does mpirun
    prterun: str = ""  # the program that its mpirun starts, if it does not find that
    repair: dict[str, str] = field(default_factory=dict)  # the variables that would put it right


@dataclass(frozen=True)
class MpiLibrary:
    """An MPI library on the target."""

    path: str = ""
    implementation: str = ""  # the name of its component; empty if that cannot be told
    family: Family = ""
    version: str | None = None
    evidence: tuple[str, ...] = ()
    prefix: str = ""
    default: bool = False  # the default search finds it
    launcher: str = ""  # the one that was installed with it
    # Of MPICH's family: it talks only to a PMIx server, and not to Hydra
    needs_pmix: bool = False
    # The rest is looked at only in the libraries that a job may use.
    gpu: dict[Stack, GpuSupport] = field(default_factory=dict)
    ucx: str = ""  # the `Ucx.path` that it sends through
    misplacement: Misplacement | None = None


@dataclass(frozen=True)
class Launcher:
    """A program that starts MPI ranks, such as mpirun."""

    name: str = ""  # as a job would call it
    path: str = ""
    steps: tuple[str, ...] = ()  # the links and wrapper scripts from there; the last is the program
    implementation: str = ""
    family: Family = ""
    version: str | None = None
    prefix: str = ""
    sets_prefix: bool = False  # a wrapper on the way sets OPAL_PREFIX


@dataclass(frozen=True)
class Ucx:
    """An installation of UCX, and its modules."""

    path: str = ""  # of libucs, which opens the modules
    version: str | None = None
    folders: tuple[str, ...] = ()  # where it looks for them
    # Those that are installed, of cuda, rocm and ib
    modules: dict[str, Plugin] = field(default_factory=dict)
    transports: Setting | None = None  # UCX_TLS


@dataclass(frozen=True)
class Hwloc:
    """An installation of hwloc, and its GPU backends."""

    path: str = ""
    folders: tuple[str, ...] = ()  # of its plugins
    # Those that are installed, of cuda, nvml and rsmi
    backends: dict[str, Plugin] = field(default_factory=dict)


@dataclass(frozen=True)
class Mpi:
    """The MPI libraries and launchers on the target, and the UCX and hwloc beneath them."""

    libraries: tuple[MpiLibrary, ...] = ()
    launchers: tuple[Launcher, ...] = ()
    # Those that an MPI or an entry point loads, or else the default search finds
    ucx: tuple[Ucx, ...] = ()
    hwloc: tuple[Hwloc, ...] = ()
    in_slurm_step: bool = False  # srun started the job

    def library(self, path: str) -> MpiLibrary | None:
        for library in self.libraries:
            if library.path == path:
                return library
        return None
