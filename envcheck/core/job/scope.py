"""The variables and files that a script sees, as far as they can be known without running it."""

from __future__ import annotations

import contextlib
import posixpath
from dataclasses import dataclass, field, replace
from typing import Iterator

from envcheck.core.filesystem import FileSystem, Unreadable, absolute_path
from envcheck.core.plan import DOCKER_PATH, Launch

MAX_SCRIPT_SIZE = 256 << 10

_CONDA_ROOT_VARIABLES = ("MAMBA_ROOT_PREFIX", "CONDA_DIR", "CONDA_ROOT")
_CONDA_ROOT_NAMES = (
    "conda",
    ".conda",
    "miniconda3",
    "miniconda",
    "miniforge3",
    "anaconda3",
    "micromamba",
    "mambaforge",
    ".local/share/mamba",
)


@dataclass
class ShellState:
    """What a child process inherits from a shell, and cannot change for it.

    Whatever is unknown in a value keeps its `$`.
    """

    variables: dict[str, str]
    exported: set[str]
    workdir: str
    user: str
    arrays: dict[str, list[str]] = field(default_factory=dict)
    guessed: set[str] = field(default_factory=set)  # the variables that may have another value
    unread_code: str = ""  # the first line that may have set any variable
    installer: str = ""  # a wrapper that installs what its command lacks
    has_conda_hook: bool = False  # `conda activate` works

    def copy(self) -> ShellState:
        return replace(
            self,
            variables=dict(self.variables),
            exported=set(self.exported),
            arrays=dict(self.arrays),
            guessed=set(self.guessed),
        )

    def list_environment(self) -> dict[str, str]:
        """Return the variables that a program gets."""
        return {name: value for name, value in self.variables.items() if name in self.exported}

    def export(self, name: str, value: str) -> None:
        self.variables[name] = value
        self.exported.add(name)

    def forget(self, name: str) -> None:
        """Make a variable's value unknown."""
        self.variables[name] = f"${{{name}}}"
        self.arrays.pop(name, None)
        self.guessed.add(name)


class Scope:
    """The state of the shell that would run a script. A file that cannot be read is absent here."""

    def __init__(self, tree: FileSystem, launch: Launch) -> None:
        variables = {"PATH": DOCKER_PATH, **launch.env}
        self.state = ShellState(variables, set(variables), launch.workdir, launch.user)
        self.conda_roots: list[str] = []  # those that the script has pointed to
        self.tree = tree

    @property
    def variables(self) -> dict[str, str]:
        return self.state.variables

    @contextlib.contextmanager
    def enter_child(self) -> Iterator[None]:
        """Undo, after the block, all that it does to the state."""
        outer_state = self.state
        self.state = outer_state.copy()
        try:
            yield
        finally:
            self.state = outer_state

    def absolute_path(self, name: str) -> str:
        return posixpath.normpath(absolute_path(name, self.state.workdir))

    def find_command(self, name: str, *, search_workdir: bool = False) -> str | None:
        """Return the file that a command name stands for."""
        if "/" in name:
            return self.first_file([name])

        directories = self.variables.get("PATH", "").split(":")
        if search_workdir:
            directories.append("")
        return self.first_file([posixpath.join(directory, name) for directory in directories])

    def read_script(self, path: str) -> str | None:
        """Return the text of a script, or None for a binary and for what cannot be read."""
        try:
            text = self.tree.text(path, MAX_SCRIPT_SIZE)
        except Unreadable:
            return None

        if text is None or "\0" in text:
            return None
        return text

    def glob(self, directory: str, pattern: str) -> list[str]:
        try:
            return self.tree.glob(directory, pattern)
        except Unreadable:
            return []

    def realpath(self, name: str) -> str | None:
        try:
            return self.tree.realpath(self.absolute_path(name))
        except Unreadable:
            return None

    def find_python(self, directories: list[str]) -> str | None:
        """Return the first interpreter in these directories."""
        candidates = []
        for directory in directories:
            if directory:
                candidates += [f"{directory}/python", f"{directory}/python3"]

        return self.first_file(candidates)

    def list_conda_prefixes(self, environment: str) -> list[str]:
        """Return where a conda environment may be, which is given by name or by path."""
        if "/" in environment:
            return [self.absolute_path(environment)]

        roots = [self.variables[name] for name in _CONDA_ROOT_VARIABLES if name in self.variables]
        roots += self.conda_roots
        for parent in (self.variables.get("HOME", "/root"), "/opt", "/usr/local", ""):
            for name in _CONDA_ROOT_NAMES:
                roots.append(f"{parent}/{name}")

        if environment == "base":
            return roots
        return [f"{root}/envs/{environment}" for root in roots]

    def first_file(self, candidates: list[str]) -> str | None:
        """Return the absolute path of the first candidate that is a file."""
        for candidate in candidates:
            path = self.absolute_path(candidate)
            try:
                if self.tree.is_file(path):
                    return path
            except Unreadable:
                continue

        return None
