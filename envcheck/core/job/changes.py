"""Recognises the commands that change a job's environment, and the interpreter that they select."""

from __future__ import annotations

import contextlib
import posixpath
import re
from typing import Iterator, NamedTuple, Sequence

from envcheck.core.job import programs
from envcheck.core.job.scope import Scope
from envcheck.core.job.tokens import LITERAL_DOLLAR
from envcheck.core.redaction import SEARCH_VARIABLES, Redactor

# The programs whose output sets up an environment, as in `eval "$(conda shell.bash hook)"`
_SHELL_HOOK = re.compile(r"\b(conda|mamba|micromamba|pixi|spack|pyenv|direnv|modulecmd|lmod)\b")
LOAD_COMMANDS = (
    ["module", "load"],
    ["module", "add"],
    ["spack", "load"],
    ["spack", "env"],
    ["pyenv", "activate"],
)
CONDA_PROFILES = ("/etc/profile.d/conda.sh", "/etc/profile.d/mamba.sh")


class _SourceLine(NamedTuple):
    """The statement that is being read, as it is written."""

    file: str
    words: list[str]
    is_evidence: bool


class EnvironmentChanges:
    """Is told of each command of a script, and keeps the lines that change the environment."""

    def __init__(self, scope: Scope, watched: Sequence[str]) -> None:
        self.evidence: list[str] = []
        self.python: str | None = None  # the interpreter that the changes select
        self._scope = scope
        self._watched = (*SEARCH_VARIABLES, *watched)
        self._line = _SourceLine(file="", words=[], is_evidence=True)

    @contextlib.contextmanager
    def at_line(self, file: str, words: list[str], *, is_evidence: bool) -> Iterator[None]:
        """Attribute the changes that are noticed inside the block to this statement."""
        outer_line = self._line
        self._line = _SourceLine(file, words, is_evidence)
        try:
            yield
        finally:
            self._line = outer_line

    def on_assignment(self, name: str, value: str, *, is_certain: bool) -> None:
        """Apply an assignment. If it may not be reached, a variable that it changes is unknown."""
        state = self._scope.state
        variables = state.variables
        if name in self._watched:
            self._record_line([f"{name}={value}"])

        if name == "PATH":
            old_directories = variables.get("PATH", "").split(":")
            python = self._scope.find_python(value.split(":"))
            if python is not None and posixpath.dirname(python) not in old_directories:
                self.python = python

        if is_certain or variables.get(name) == value:
            variables[name] = value
        elif name in SEARCH_VARIABLES:
            variables[name] = value
            state.guessed.add(name)
        else:
            state.forget(name)

    def on_source(self, name: str, arguments: list[str]) -> bool:
        """Record a `source`. Return whether the file is an environment manager's own.

        Such a file need not be read.
        """
        self._record_line(["source", name])
        scope = self._scope
        path = scope.find_command(name, search_workdir=True) or scope.absolute_path(name)

        if path.endswith(CONDA_PROFILES):
            scope.conda_roots.append(path.rpartition("/etc/")[0])
            return True
        if posixpath.basename(path) != "activate":
            return False

        bin_directory = posixpath.dirname(path)
        scope.conda_roots.append(posixpath.dirname(bin_directory))
        if arguments:
            self.python = self._find_conda_python(arguments[0])
        else:
            self.python = scope.find_python([bin_directory])
        return True

    def on_eval(self, text: str) -> None:
        substitution = text.partition("$(")[2]
        if _SHELL_HOOK.search(substitution):
            self._record_line(["eval", text])

    def on_shell_start(self, name: str, flags: str) -> None:
        bash_env = self._scope.variables.get("BASH_ENV")
        if "l" in flags or "i" in flags:
            self._record([name, "-" + flags, "(reads its start-up files)"])
        elif name == "bash" and bash_env:
            self._record(["bash", "sources", bash_env, "(BASH_ENV)"])

    def on_program(self, argv: list[str]) -> bool:
        """Record what an environment manager is told to do. Return whether the program is one."""
        name = posixpath.basename(argv[0])
        is_conda = name in programs.CONDAS

        wrapped = programs.unwrap(argv)
        if wrapped is not None and programs.WRAPPERS[name].subcommand:
            self._record(argv[: len(argv) - len(wrapped.argv)])
            if is_conda:
                self._select_conda_python(argv[0], wrapped.options, operands=[])
            return True

        if is_conda and argv[1:2] == ["activate"]:
            self._record_line(argv)
            value_options = programs.WRAPPERS[name].value_options
            options, operands = programs.split_options(argv[2:], value_options)
            self._select_conda_python(argv[0], options, operands)
            return True

        if [name, *argv[1:2]] in LOAD_COMMANDS:
            self._record_line(argv)
            return True

        return is_conda

    def _select_conda_python(
        self, program: str, options: dict[str, str], operands: list[str]
    ) -> None:
        root_option = options.get("-r") or options.get("--root-prefix")
        if root_option:
            self._scope.conda_roots.append(root_option)

        path = self._scope.realpath(self._scope.find_command(program) or "/") or ""
        program_root = path.rsplit("/", 2)[0]  # it is ROOT/bin/conda
        if program_root:
            self._scope.conda_roots.append(program_root)

        names = [options[key] for key in ("-p", "--prefix", "-n", "--name") if key in options]
        names += operands
        self.python = self._find_conda_python(names[0] if names else "base")

    def _find_conda_python(self, environment: str) -> str | None:
        prefixes = self._scope.list_conda_prefixes(environment)
        return self._scope.find_python([f"{prefix}/bin" for prefix in prefixes])

    def _record_line(self, words: list[str]) -> None:
        """Keep the current statement as evidence. Outside a script, keep these words."""
        self._record(self._line.words or words)

    def _record(self, words: list[str]) -> None:
        words = [word.replace(LITERAL_DOLLAR, "$") for word in words]
        text = " ".join(Redactor(self._scope.variables).words(words))
        if self._line.file:
            text = f"{self._line.file}: {text}"

        if self._line.is_evidence and text not in self.evidence:
            self.evidence.append(text)
