"""The variables and files that a script sees, as far as they can be told without running it."""

from __future__ import annotations

import posixpath
import re

from envcheck.core.filesystem import FileSystem, Unreadable, absolute
from envcheck.core.job.tokens import LITERAL_DOLLAR
from envcheck.core.plan import DOCKER_PATH, Launch

MAX_SCRIPT = 256 << 10
MAX_EXPANDED = 16 << 20  # characters put in, over all lines: `A=$A$A` doubles each time
_ALL_ARGUMENTS = re.compile(r"\$[@*]|\$\{[@*](?::?-[^}]*)?\}|\$\{1\+\"?\$@\"?\}")
_VARIABLE = re.compile(r"\$([A-Za-z_]\w*|\d)|\$\{(\w+)(?::?[-=]([^{}]*))?\}")
_OWN_FOLDER = re.compile(r"\$\((?:cd \"?\$\()?dirname .*\$\{?(?:0|BASH_SOURCE).*\)")
_CONDA_VARIABLES = ("MAMBA_ROOT_PREFIX", "CONDA_DIR", "CONDA_ROOT")
_CONDA_FOLDERS = (
    "conda",
    ".conda",
    "miniconda3",
    "miniconda",
    "miniforge3",
    "anaconda3",
    "micromamba",
)


class Endless(Exception):
    """A script expands past MAX_EXPANDED."""


class Scope:
    def __init__(self, tree: FileSystem, launch: Launch) -> None:
        self.variables = {"PATH": DOCKER_PATH, **launch.env}
        self.workdir = launch.workdir
        self.conda_roots: list[str] = []
        self._tree = tree
        self._room = MAX_EXPANDED

    def expand(self, words: list[str], zero: str, arguments: list[str]) -> list[str]:
        """Words with what is known put in. Whatever is unknown keeps its `$`. Raises Endless."""
        known = {**self.variables, **{str(n): value for n, value in enumerate([zero, *arguments])}}

        def value(match: re.Match[str]) -> str:
            default = match.group() if match.group(3) is None else match.group(3)
            return self._counted(known.get(match.group(1) or match.group(2), default))

        expanded: list[str] = []
        for word in words:
            if _ALL_ARGUMENTS.fullmatch(word):
                expanded += map(self._counted, arguments)
                continue
            word = _OWN_FOLDER.sub(lambda _: posixpath.dirname(zero), word)
            word = _VARIABLE.sub(
                value, _ALL_ARGUMENTS.sub(lambda _: self._counted(" ".join(arguments)), word)
            )
            word = self.variables.get("HOME", "~") + word[1:] if word.startswith("~/") else word
            expanded.append(word.replace(LITERAL_DOLLAR, "$"))
        return expanded

    def path(self, name: str) -> str:
        return posixpath.normpath(absolute(name, self.workdir))

    def find(self, name: str, *, here_too: bool = False) -> str | None:
        """The file that a command name stands for."""
        folders = (
            [""] if "/" in name else self.variables.get("PATH", "").split(":") + [""] * here_too
        )
        return self._first([self.path(posixpath.join(folder, name)) for folder in folders])

    def text(self, path: str) -> str | None:
        """A script; None for a binary, and for what cannot be read."""
        try:
            text = self._tree.text(path, MAX_SCRIPT)
        except Unreadable:
            return None
        return None if text is None or "\0" in text else text

    def scripts_in(self, folder: str) -> list[str]:
        try:
            return self._tree.glob(folder, "*.sh")
        except Unreadable:
            return []

    def python_in(self, folders: list[str]) -> str | None:
        return self._first(
            [self.path(f"{f}/{name}") for f in folders if f for name in ("python", "python3")]
        )

    def conda_python(self, environment: str) -> str | None:
        """The interpreter of a conda environment, given by name or by path."""
        if "/" in environment:
            return self.python_in([environment + "/bin"])
        parents = (self.variables.get("HOME", "/root"), "/opt", "/usr/local", "")
        roots = [self.variables[name] for name in _CONDA_VARIABLES if name in self.variables]
        roots += self.conda_roots + [
            f"{parent}/{name}" for parent in parents for name in _CONDA_FOLDERS
        ]
        below = "bin" if environment == "base" else f"envs/{environment}/bin"
        return self.python_in([f"{root}/{below}" for root in roots])

    def _counted(self, text: str) -> str:
        self._room -= len(text) + 64  # an empty word takes memory too
        if self._room < 0:
            raise Endless
        return text

    def _first(self, paths: list[str]) -> str | None:
        for path in paths:
            try:
                if self._tree.is_file(path):
                    return path
            except Unreadable:
                continue
        return None
