"""The variables and files that a script sees, as far as they can be known without running it."""

from __future__ import annotations

import posixpath
import re

from envcheck.core.filesystem import FileSystem, Unreadable, absolute_path
from envcheck.core.job.tokens import LITERAL_DOLLAR
from envcheck.core.plan import DOCKER_PATH, Launch

MAX_SCRIPT_SIZE = 256 << 10
MAX_EXPANSION = 16 << 20  # characters put in, over all lines: `A=$A$A` doubles each time
_WORD_OVERHEAD = 64  # an empty word takes memory too

_ALL_ARGUMENTS = re.compile(r"\$[@*]|\$\{[@*](?::?-[^}]*)?\}|\$\{1\+\"?\$@\"?\}")
# $NAME, ${NAME} or ${NAME:-default}
_VARIABLE = re.compile(r"\$([A-Za-z_]\w*|\d)|\$\{(\w+)(?::?[-=]([^{}]*))?\}")
# $(dirname "$0"), and its like
_SCRIPT_DIRECTORY = re.compile(r"\$\((?:cd \"?\$\()?dirname .*\$\{?(?:0|BASH_SOURCE).*\)")

_CONDA_ROOT_VARIABLES = ("MAMBA_ROOT_PREFIX", "CONDA_DIR", "CONDA_ROOT")
_CONDA_ROOT_NAMES = (
    "conda",
    ".conda",
    "miniconda3",
    "miniconda",
    "miniforge3",
    "anaconda3",
    "micromamba",
)


class ExpansionTooLarge(Exception):
    """A script expands past MAX_EXPANSION."""


class Scope:
    """The state of the shell that would run a script. A file that cannot be read is absent here."""

    def __init__(self, tree: FileSystem, launch: Launch) -> None:
        self.variables = {"PATH": DOCKER_PATH, **launch.env}
        self.workdir = launch.workdir
        self.conda_roots: list[str] = []  # those that the script has pointed to
        self._tree = tree
        self._expansion_budget = MAX_EXPANSION

    def expand(self, words: list[str], argv0: str, arguments: list[str]) -> list[str]:
        """Return the words with known values put in. Whatever is unknown keeps its `$`.

        Raises ExpansionTooLarge.
        """
        values = dict(self.variables)
        for number, argument in enumerate([argv0, *arguments]):
            values[str(number)] = argument

        def expand_variable(match: re.Match[str]) -> str:
            bare_name, braced_name, default = match.groups()
            if default is None:
                default = match.group()
            return self._charge(values.get(bare_name or braced_name, default))

        expanded: list[str] = []
        for word in words:
            if _ALL_ARGUMENTS.fullmatch(word):
                expanded += map(self._charge, arguments)
                continue

            word = _SCRIPT_DIRECTORY.sub(lambda _: posixpath.dirname(argv0), word)
            word = _ALL_ARGUMENTS.sub(lambda _: self._charge(" ".join(arguments)), word)
            word = _VARIABLE.sub(expand_variable, word)
            if word.startswith("~/"):
                word = self.variables.get("HOME", "~") + word[1:]
            expanded.append(word.replace(LITERAL_DOLLAR, "$"))

        return expanded

    def absolute_path(self, name: str) -> str:
        return posixpath.normpath(absolute_path(name, self.workdir))

    def find_command(self, name: str, *, search_workdir: bool = False) -> str | None:
        """Return the file that a command name stands for."""
        if "/" in name:
            return self._first_file([name])

        directories = self.variables.get("PATH", "").split(":")
        if search_workdir:
            directories.append("")
        return self._first_file([posixpath.join(directory, name) for directory in directories])

    def read_script(self, path: str) -> str | None:
        """Return the text of a script, or None for a binary and for what cannot be read."""
        try:
            text = self._tree.text(path, MAX_SCRIPT_SIZE)
        except Unreadable:
            return None

        if text is None or "\0" in text:
            return None
        return text

    def list_scripts(self, directory: str) -> list[str]:
        try:
            return self._tree.glob(directory, "*.sh")
        except Unreadable:
            return []

    def find_python(self, directories: list[str]) -> str | None:
        """Return the first interpreter in these directories."""
        candidates = []
        for directory in directories:
            if directory:
                candidates += [f"{directory}/python", f"{directory}/python3"]

        return self._first_file(candidates)

    def find_conda_python(self, environment: str) -> str | None:
        """Return the interpreter of a conda environment, which is given by name or by path."""
        if "/" in environment:
            return self.find_python([environment + "/bin"])

        roots = [self.variables[name] for name in _CONDA_ROOT_VARIABLES if name in self.variables]
        roots += self.conda_roots
        for parent in (self.variables.get("HOME", "/root"), "/opt", "/usr/local", ""):
            for name in _CONDA_ROOT_NAMES:
                roots.append(f"{parent}/{name}")

        bin_directory = "bin" if environment == "base" else f"envs/{environment}/bin"
        return self.find_python([f"{root}/{bin_directory}" for root in roots])

    def _charge(self, text: str) -> str:
        """Count a text against the budget for expansions, and return it."""
        self._expansion_budget -= len(text) + _WORD_OVERHEAD
        if self._expansion_budget < 0:
            raise ExpansionTooLarge
        return text

    def _first_file(self, candidates: list[str]) -> str | None:
        """Return the absolute path of the first candidate that is a file."""
        for candidate in candidates:
            path = self.absolute_path(candidate)
            try:
                if self._tree.is_file(path):
                    return path
            except Unreadable:
                continue

        return None
