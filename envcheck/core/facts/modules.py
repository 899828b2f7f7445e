"""Environment modules and the Cray PE."""

from __future__ import annotations

from dataclasses import dataclass, field

from envcheck.core.facts.loading import Copy, Problem


@dataclass(frozen=True)
class Loaded:
    """An environment module that is loaded."""

    name: str = ""  # with its version: gcc/9.3.0
    file: str = ""


@dataclass(frozen=True)
class Catalogue:
    """The modules that `module load` can find."""

    folders: tuple[str, ...] = ()
    origin: str = ""  # MODULEPATH, or the file from which a login shell sets it
    modules: dict[str, str] = field(default_factory=dict)  # the directory of each module
    hidden: tuple[str, ...] = ()  # those of `modules` that load only by their whole name
    # What each alias, such as gcc/default, stands for
    aliases: dict[str, str] = field(default_factory=dict)
    # For each file that is not a valid module, the reason
    refused: dict[str, str] = field(default_factory=dict)
    unseen: tuple[str, ...] = ()  # why there may be more
    asked: bool = False  # `modules` is the answer of the module command itself
    error: str = ""  # what that command said when it failed


@dataclass(frozen=True)
class MpiUser:
    """An entry point that loads Cray MPICH."""

    entry: str = ""  # its label
    mpi: str = ""
    gtl: Copy | None = None  # the GPU transport library in its process
    links_gtl: bool = False  # something asks for one, found or not


@dataclass(frozen=True)
class Substitute:
    """A library that is taken from the system's default release, not from the loaded module."""

    entry: str = ""  # its label
    name: str = ""
    loads: Copy | None = None
    wanted: str = ""  # the file on CRAY_LD_LIBRARY_PATH
    # Those of the entry point's problems that the module's copy would fix
    breaks: tuple[Problem, ...] = ()


@dataclass(frozen=True)
class Cray:
    """The Cray Programming Environment, and how the job's entry points use it."""

    present: bool = False  # anything at all says that this is a Cray PE
    no_release: str = ""  # why the CDT or CPE release is not known
    gtl_files: tuple[str, ...] = ()  # the GPU transport libraries that a job could preload
    mpi_users: tuple[MpiUser, ...] = ()
    compared: bool = False  # some entry point loads a library that is on CRAY_LD_LIBRARY_PATH
    substitutes: tuple[Substitute, ...] = ()

    def explains(self, problem: Problem) -> bool:
        """Return whether a problem is caused by one of the substitutes."""
        return any(problem in substitute.breaks for substitute in self.substitutes)


@dataclass(frozen=True)
class Modules:
    """The target's module system, with its loaded and available modules."""

    system: str = ""  # Lmod or Environment Modules, if that can be told
    command: str = ""  # the program behind the shell function `module`
    variables: tuple[str, ...] = ()  # the names of those of a module system that are set
    loaded: tuple[Loaded, ...] = ()
    catalogue: Catalogue = field(default_factory=Catalogue)
    cray: Cray = field(default_factory=Cray)

    @property
    def present(self) -> bool:
        return bool(self.system or self.variables)
