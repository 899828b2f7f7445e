"""What the job reaches, beyond what its entry points show."""

from __future__ import annotations

from dataclasses import dataclass

from envcheck.core.kinds import Stack


@dataclass(frozen=True)
class PluginPath:
    """A variable that sends a library to look for its plugins where there is no directory."""

    variable: str
    value: str
    reader: str  # the library that the variable is named for


@dataclass(frozen=True)
class CondaDependency:
    """A dependency of a conda package that its environment does not meet."""

    prefix: str
    owner: str  # "name version"
    wanted: str  # "name >=1.2,<2"
    installed: str = ""  # the version, if there is one


@dataclass(frozen=True)
class Reach:
    """How far the job goes in the installed packages."""

    # Whether the job's imports decide. If not, all that has GPU or MPI code is taken as the job
    is_followed: bool = False
    # The distributions from which the job starts. Their requirements, and those of these, count
    roots: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()  # packages with GPU or MPI code that the job does not reach
    # If no native code uses a GPU: the stacks that Python code may drive by itself
    driven: tuple[Stack, ...] = ()
    # If no native code uses a GPU: what has native code and was installed for its own sake
    top_packages: tuple[str, ...] = ()
    # The frameworks whose call to preload their libraries is in code that the job may run
    preloading: tuple[str, ...] = ()
    unmet_in_conda: tuple[CondaDependency, ...] = ()
    plugin_paths: tuple[PluginPath, ...] = ()
