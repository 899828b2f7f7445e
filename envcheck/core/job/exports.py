"""The variables that `apptainer exec` takes from the scripts of /.singularity.d/env.

Nothing is run. Plain assignments, `export` and `unset` are worked out. Every other line is shell
code: it is reported, and what it does is at best guessed.
"""

from __future__ import annotations

import posixpath
import re
import shlex
from typing import Mapping, NamedTuple

from envcheck.core.filesystem import FileSystem
from envcheck.core.job.conditions import ALWAYS, MAYBE
from envcheck.core.job.entrypoint import read_statement
from envcheck.core.job.flow import Statement, list_statements
from envcheck.core.job.tokens import LITERAL_DOLLAR, skip_group
from envcheck.core.plan import DOCKER_PATH, Launch
from envcheck.core.redaction import Redactor
from envcheck.core.subjects.apptainer.data import ENV_DIRECTORY, HOST_LIBS_DIRECTORY

PLACEHOLDER_HOME = "/tmp/home"  # stands for the caller's, which is never the image's
MAX_SCRIPT_SIZE = 1 << 20
MAX_SHOWN_LINES = 20
MAX_SHOWN_LENGTH = 300
MAX_GUESSED_LINES = 200
# Linux starts no program with a longer variable (MAX_ARG_STRLEN), and a few lines can double one
# for ever.
MAX_VALUE_LENGTH = 128 << 10

_DOCKER_SCRIPTS = ("10-docker2singularity.sh", "10-docker.sh")
# Apptainer's own, for --app and APPTAINERENV_*
_IGNORED_SCRIPTS = ("95-apps.sh", "99-runtimevars.sh")

# NAME, NAME=value or NAME+=value
_SETTING = re.compile(r"([A-Za-z_]\w*)(?:(\+?=)(.*))?", re.DOTALL | re.ASCII)
_BARE_VARIABLE = re.compile(r"\$([A-Za-z_]\w*)", re.ASCII)
# ${NAME}, ${NAME:-word} or ${NAME:+word}, with or without the colon
_BRACED_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?:(:?)([-+])(.*))?\}", re.DOTALL | re.ASCII)
# A command substitution, or a special parameter such as $1 or $$
_DYNAMIC_EXPANSION = re.compile(r"`|\$[(\d@*#?$!-]")

_SETTERS = ("export", "unset")
# Any other bare command may be a builtin or a function, such as `source`, `conda` or `module`,
# which can set any variable.
_SETS_NOTHING = re.compile(
    r".*/.*|echo|printf|cat|mkdir|touch|ln|rm|cp|chmod|ulimit|umask|true|:|exit|return"
)


class Exports(NamedTuple):
    """What the scripts export, and how far that can be trusted."""

    env: dict[str, str]
    code: tuple[str, ...]  # the lines that need a shell
    guessed: frozenset[str]  # the variables that the code sets, and those that are made from them
    # After code that may set any variable, those that are known again. None without such code.
    known_again: frozenset[str] | None

    def is_known(self, name: str) -> bool:
        if name in self.guessed:
            return False
        return self.known_again is None or name in self.known_again


class _NeedsShell(Exception):
    """Only a shell can tell what a statement does."""


def read_env_scripts(tree: FileSystem) -> dict[str, str]:
    """Return the texts of the scripts, by name. Raises Unreadable."""
    paths = tree.glob(ENV_DIRECTORY, "[!.]*.sh")
    return {posixpath.basename(path): _read_script(tree, path) for path in paths}


def _read_script(tree: FileSystem, path: str) -> str:
    node = tree.stat(path)
    if node and node.size > MAX_SCRIPT_SIZE:
        # This line needs a shell, so what the script sets counts as unknown.
        return f"source {shlex.quote(path)}"
    return tree.text(path, MAX_SCRIPT_SIZE) or ""


def read_exports(scripts: Mapping[str, str], tree: FileSystem | None = None) -> Exports:
    """Return what the scripts export.

    With a file system, lines such as `conda activate` are followed as far as they can be.
    """
    shell = _StaticShell(tree)
    for name in sorted(scripts):
        if name == "90-environment.sh" and "PATH" not in shell.variables:
            shell.export("PATH", DOCKER_PATH)

        if name == "99-base.sh":
            library_path = shell.variables.get("LD_LIBRARY_PATH", "")
            shell.export("LD_LIBRARY_PATH", with_host_libraries(library_path))
        elif name not in _IGNORED_SCRIPTS:
            shell.read_script(f"{ENV_DIRECTORY}/{name}", scripts[name])

        if name in _DOCKER_SCRIPTS:
            shell.export("PATH", _with_default_directories(shell.variables.get("PATH", "")))

    return shell.exports()


def with_host_libraries(library_path: str) -> str:
    """Return a value of LD_LIBRARY_PATH with the directory that --nv and --rocm fill."""
    return f"{library_path}:{HOST_LIBS_DIRECTORY}" if library_path else HOST_LIBS_DIRECTORY


def _with_default_directories(path: str) -> str:
    """Return a value of PATH with those of the default directories that it lacks."""
    if not path:
        return DOCKER_PATH

    directories = path.split(":")
    missing = [directory for directory in DOCKER_PATH.split(":") if directory not in directories]
    return ":".join(directories + missing)


class _StaticShell:
    """Works out assignments without running anything, and tracks which values are uncertain."""

    def __init__(self, tree: FileSystem | None) -> None:
        self.variables = {"HOME": PLACEHOLDER_HOME}
        self._exported = {"HOME"}
        self._code: list[str] = []
        self._guessed: set[str] = set()
        self._known_again: set[str] | None = None
        self._script_may_have_ended = False
        self._tree = tree

    def exports(self) -> Exports:
        env = {name: value for name, value in self.variables.items() if name in self._exported}
        shown_lines = self._code[:MAX_SHOWN_LINES]

        return Exports(
            env={"PATH": DOCKER_PATH, **env},
            code=tuple(Redactor(env).command(line)[:MAX_SHOWN_LENGTH] for line in shown_lines),
            guessed=frozenset(self._guessed),
            known_again=None if self._known_again is None else frozenset(self._known_again),
        )

    def export(self, name: str, value: str) -> None:
        self.variables[name] = value
        self._exported.add(name)

    def read_script(self, path: str, text: str) -> None:
        self._script_may_have_ended = False

        for statement in _parse_statements(text):
            try:
                self._apply_plain_statement(statement)
            except (_NeedsShell, RecursionError):
                line = " ".join(Redactor().words(statement.words))
                self._code.append(f"{path}: {line}".replace(LITERAL_DOLLAR, "$"))
                self._mark_uncertain(statement.words)
                self._guess_effect(statement)

    def _apply_plain_statement(self, statement: Statement) -> None:
        """Apply assignments, an `export` or an `unset`. Raise _NeedsShell for anything else."""
        setter, words = _split_setter(statement.words)
        settings, other_words = _split_settings(setter, words)
        if statement.reach != ALWAYS or other_words:
            raise _NeedsShell

        for setting in settings:
            name, operator, value = setting.groups("")
            if setter == "unset":
                self.variables.pop(name, None)
                self._exported.discard(name)
            elif operator:
                expanded = self._expand(re.sub(r"^~(?=/|$)", "$HOME", value))
                if operator == "+=":
                    expanded = self.variables.get(name, "") + expanded
                self.variables[name] = expanded

            if setter == "export":
                self._exported.add(name)

            if operator or setter == "unset":
                made_from = re.findall(r"\$\{?(\w+)", value)
                if operator == "+=":
                    made_from.append(name)
                self._update_certainty(name, made_from)

    def _update_certainty(self, name: str, made_from: list[str]) -> None:
        """Make a variable that was just set as certain as those that its value is made from."""
        if self._script_may_have_ended or self._guessed.intersection(made_from):
            self._guessed.add(name)
            return

        self._guessed.discard(name)
        if self._known_again is None:
            return

        if self._known_again.issuperset(made_from):
            self._known_again.add(name)
        else:
            self._known_again.discard(name)

    def _mark_uncertain(self, words: list[str]) -> None:
        """Take note of the variables that a line of code may change."""
        setter, words = _split_setter(words)
        settings, other_words = _split_settings(setter, words)

        if setter or not other_words:
            for setting in settings:
                self._guessed.add(setting.group(1))
        if not other_words:
            return

        command = other_words[0]
        if setter or not _SETS_NOTHING.fullmatch(command):
            self._known_again = set()
        if command in ("return", "exit"):
            self._script_may_have_ended = True

    def _expand(self, text: str, *, in_braces: bool = False) -> str:
        """Return a text with its variables put in.

        A text inside ${...} still has its quotes and backslashes.
        """
        pieces = []
        position = 0
        while position < len(text):
            char = text[position]
            next_char = text[position + 1 : position + 2]
            variable = _BARE_VARIABLE.match(text, position)

            if in_braces and char == "\\" and next_char in '"$`\\':
                pieces.append(next_char)
                position += 2
            elif _DYNAMIC_EXPANSION.match(text, position):
                raise _NeedsShell
            elif text.startswith("${", position):
                end = skip_group(text, position + 2)
                pieces.append(self._expand_braces(text[position:end]))
                position = end
            elif variable:
                pieces.append(self.variables.get(variable.group(1), ""))
                position = variable.end()
            elif in_braces and char == '"':
                position += 1
            else:
                pieces.append(char.replace(LITERAL_DOLLAR, "$"))
                position += 1

        expanded = "".join(pieces)
        if len(expanded) > MAX_VALUE_LENGTH:
            raise _NeedsShell
        return expanded

    def _expand_braces(self, text: str) -> str:
        match = _BRACED_VARIABLE.fullmatch(text)
        if match is None or "\\\\" in text:  # Apptainer 1.4 takes a second round of backslashes off
            raise _NeedsShell

        name, colon, sign, word = match.groups()
        value = self.variables.get(name, "")
        is_set = bool(value) if colon else name in self.variables

        if (sign == "+" and is_set) or (sign == "-" and not is_set):
            return self._expand(word, in_braces=True)
        return value

    def _guess_effect(self, statement: Statement) -> None:
        """Apply what a line of code seems to do, such as putting a conda environment on PATH."""
        if self._tree is None or len(self._code) > MAX_GUESSED_LINES:
            return

        launch = Launch("image", self.variables)
        variables, python = read_statement(self._tree, launch, statement.words)
        for name, value in variables.items():
            has_substitution = "`" in value or "$(" in value
            if value != self.variables.get(name) and not has_substitution:
                without_unset_variables = re.sub(r"\$\{[^}]*\}|\$\w+", "", value)
                self.export(name, without_unset_variables)

        bin_directory = posixpath.dirname(python or "")
        path = self.variables.get("PATH", DOCKER_PATH)
        if bin_directory and path.split(":")[0] != bin_directory:
            self.export("PATH", f"{bin_directory}:{path}")


def _parse_statements(text: str) -> list[Statement]:
    # A line is added as a sentinel. An open quote or bracket swallows it.
    try:
        statements = list_statements(text + "\n\nexport")
    except RecursionError:
        statements = []

    if statements[-1:] == [Statement(["export"], ALWAYS)]:
        return statements[:-1]
    return [Statement(["(a quote, bracket or block is never closed)"], MAYBE)]


def _split_setter(words: list[str]) -> tuple[str, list[str]]:
    """Return a statement's `export` or `unset`, if it has one, and its other words."""
    if words[0] in _SETTERS:
        return words[0], words[1:]
    return "", words


def _split_settings(setter: str, words: list[str]) -> tuple[list[re.Match[str]], list[str]]:
    """Return the words that set a variable, and the others. A bare name counts after a setter."""
    settings = []
    other_words = []
    for word in words:
        match = _SETTING.fullmatch(word)
        if match and (setter or match.group(2)):
            settings.append(match)
        else:
            other_words.append(word)

    return settings, other_words
