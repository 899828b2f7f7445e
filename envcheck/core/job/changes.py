"""Recognises the commands that change a job's environment, and the interpreter that they select."""

from __future__ import annotations

import contextlib
import posixpath
import re
from typing import Iterator, Sequence

from envcheck.core.job import programs
from envcheck.core.job.scope import Scope
from envcheck.core.job.tokens import LITERAL_DOLLAR
from envcheck.core.redaction import SEARCH_VARIABLES, Redactor

_HOOK = re.compile(r"\b(conda|mamba|micromamba|pixi|spack|pyenv|direnv|modulecmd|lmod)\b")
_LOADS = (
    ["module", "load"],
    ["module", "add"],
    ["spack", "load"],
    ["spack", "env"],
    ["pyenv", "activate"],
)


class Changes:
    def __init__(self, scope: Scope, watched: Sequence[str]) -> None:
        self.evidence: list[str] = []
        self.python: str | None = None
        self._scope = scope
        self._watched = (*SEARCH_VARIABLES, *watched)
        self._file = ""
        self._words: list[str] = []
        self._shown = True

    @contextlib.contextmanager
    def line(self, file: str, words: list[str], *, shown: bool) -> Iterator[None]:
        """The statement, as it is written, that stands as evidence for what is noticed meanwhile."""
        outer = self._file, self._words, self._shown
        self._file, self._words, self._shown = file, words, shown
        try:
            yield
        finally:
            self._file, self._words, self._shown = outer

    def assign(self, name: str, value: str, *, certain: bool) -> None:
        variables = self._scope.variables
        if name in self._watched:
            self._note([f"{name}={value}"])
        if name == "PATH":
            old = variables.get("PATH", "").split(":")
            first = self._scope.python_in(value.split(":"))
            if first is not None and posixpath.dirname(first) not in old:
                self.python = first
        if certain or name == "PATH" or variables.get(name, value) == value:
            variables[name] = value
        else:
            del variables[name]

    def source(self, name: str, arguments: list[str]) -> bool:
        """Whether the file is an environment manager's own, and so need not be read."""
        self._note(["source", name])
        path = self._scope.find(name, here_too=True) or self._scope.path(name)
        if path.endswith(("/etc/profile.d/conda.sh", "/etc/profile.d/mamba.sh")):
            self._scope.conda_roots.append(path.rpartition("/etc/")[0])
            return True
        if posixpath.basename(path) != "activate":
            return False
        folder = posixpath.dirname(path)
        self._scope.conda_roots.append(posixpath.dirname(folder))
        self.python = (
            self._scope.conda_python(arguments[0]) if arguments else self._scope.python_in([folder])
        )
        return True

    def evaluate(self, text: str) -> None:
        if _HOOK.search(text.partition("$(")[2]):
            self._note(["eval", text])

    def start_shell(self, name: str, letters: str) -> None:
        if "l" in letters or "i" in letters:
            self._note([name, "-" + letters, "(reads its start-up files)"], written=False)
        elif name == "bash" and self._scope.variables.get("BASH_ENV"):
            self._note(
                ["bash", "sources", self._scope.variables["BASH_ENV"], "(BASH_ENV)"], written=False
            )

    def manage(self, argv: list[str]) -> bool:
        """Whether the command is an environment manager's."""
        name, wrapped = posixpath.basename(argv[0]), programs.unwrap(argv)
        if wrapped is not None and programs.WRAPPERS[name].verb:
            self._note(argv[: len(argv) - len(wrapped[1])], written=False)
            if name in programs.CONDAS:
                self._conda(argv[0], wrapped[0], [])
        elif name in programs.CONDAS and argv[1:2] == ["activate"]:
            self._note(argv)
            self._conda(argv[0], *programs.split_options(argv[2:], programs.WRAPPERS[name].valued))
        elif [name, *argv[1:2]] in _LOADS:
            self._note(argv)
        else:
            return name in programs.CONDAS
        return True

    def _conda(self, program: str, options: dict[str, str], operands: list[str]) -> None:
        path = self._scope.find(program)
        roots = [options.get("-r") or options.get("--root-prefix"), path and path.rsplit("/", 2)[0]]
        self._scope.conda_roots += [root for root in roots if root]
        named = [options[key] for key in ("-p", "--prefix", "-n", "--name") if key in options]
        self.python = self._scope.conda_python([*named, *operands, "base"][0])

    def _note(self, words: list[str], *, written: bool = True) -> None:
        statement = self._words if written and self._words else words
        statement = [word.replace(LITERAL_DOLLAR, "$") for word in statement]
        text = " ".join(Redactor(self._scope.variables).words(statement))
        line = f"{self._file}: {text}" if self._file else text
        if self._shown and line not in self.evidence:
            self.evidence.append(line)
