"""The variables that `apptainer exec` takes from the scripts of /.singularity.d/env, with nothing run.

Plain assignments, `export` and `unset` are worked out. Every other line is shell code: it is named, and what
it does is at best guessed.
"""

from __future__ import annotations

import posixpath
import re
import shlex
from typing import Mapping, NamedTuple

from envcheck.core.filesystem import FileSystem
from envcheck.core.job.entrypoint import read_statement
from envcheck.core.job.shell import ALWAYS, MAYBE, Script, Statement
from envcheck.core.job.tokens import LITERAL_DOLLAR, after_group
from envcheck.core.plan import DOCKER_PATH, Launch
from envcheck.core.redaction import Redactor
from envcheck.core.subjects.apptainer.data import ENV_FOLDER, LIBS_FOLDER

HOME = "/tmp/home"  # stands for the caller's, which is never the image's
MAX_SHOWN = 20
MAX_SCRIPT = 1 << 20
_FROM_DOCKER = ("10-docker2singularity.sh", "10-docker.sh")
_INERT = ("95-apps.sh", "99-runtimevars.sh")  # Apptainer's own, for --app and APPTAINERENV_*
_WORD = re.compile(r"([A-Za-z_]\w*)(?:(\+?=)(.*))?", re.DOTALL | re.ASCII)
_NAME = re.compile(r"\$([A-Za-z_]\w*)", re.ASCII)
_BRACES = re.compile(r"\$\{([A-Za-z_]\w*)(?:(:?)([-+])(.*))?\}", re.DOTALL | re.ASCII)
_CODE = re.compile(r"`|\$[(\d@*#?$!-]")
_SETTERS = ("export", "unset")
# Any other bare command may be a builtin or a function, such as `source`, `conda` or `module`, which sets anything.
_SETS_NOTHING = re.compile(
    r".*/.*|echo|printf|cat|mkdir|touch|ln|rm|cp|chmod|ulimit|umask|true|:|exit|return"
)


class Exports(NamedTuple):
    env: dict[str, str]
    code: tuple[str, ...]
    guessed: frozenset[str]  # the variables that the code sets, and those that are made from them
    settled: (
        frozenset[str] | None
    )  # after code that may set any variable, those that are known again

    def is_known(self, name: str) -> bool:
        return name not in self.guessed and (self.settled is None or name in self.settled)


class _NotPlain(Exception):
    """It takes a shell to tell."""


def read_scripts(tree: FileSystem) -> dict[str, str]:
    """The scripts' texts, by name. Raises Unreadable."""
    paths = tree.glob(ENV_FOLDER, "[!.]*.sh")
    return {posixpath.basename(path): _script(tree, path) for path in paths}


def _script(tree: FileSystem, path: str) -> str:
    """One that is too large stands as a line that takes a shell, so what it sets is not known."""
    node = tree.stat(path)
    return (
        f"source {shlex.quote(path)}"
        if node and node.size > MAX_SCRIPT
        else tree.text(path, MAX_SCRIPT) or ""
    )


def read_exports(scripts: Mapping[str, str], tree: FileSystem | None = None) -> Exports:
    """With a tree, lines such as `conda activate` are followed as far as they can be."""
    shell = _Shell(tree)
    for name in sorted(scripts):
        if name == "90-environment.sh" and "PATH" not in shell.variables:
            shell.export("PATH", DOCKER_PATH)
        if name == "99-base.sh":
            shell.export(
                "LD_LIBRARY_PATH", with_host_libraries(shell.variables.get("LD_LIBRARY_PATH", ""))
            )
        elif name not in _INERT:
            shell.read(f"{ENV_FOLDER}/{name}", scripts[name])
        if name in _FROM_DOCKER:
            folders = shell.variables["PATH"].split(":") if shell.variables.get("PATH") else []
            shell.export(
                "PATH", ":".join(folders + [f for f in DOCKER_PATH.split(":") if f not in folders])
            )
    env = {name: value for name, value in shell.variables.items() if name in shell.exported}
    code = tuple(Redactor(env).command(line)[:300] for line in shell.code[:MAX_SHOWN])
    settled = None if shell.settled is None else frozenset(shell.settled)
    return Exports({"PATH": DOCKER_PATH, **env}, code, frozenset(shell.guessed), settled)


def with_host_libraries(library_path: str) -> str:
    return f"{library_path}:{LIBS_FOLDER}" if library_path else LIBS_FOLDER


class _Shell:
    def __init__(self, tree: FileSystem | None) -> None:
        self.variables = {"HOME": HOME}
        self.exported = {"HOME"}
        self.code: list[str] = []
        self.guessed: set[str] = set()
        self.settled: set[str] | None = None
        self._may_have_ended = False
        self._tree = tree

    def export(self, name: str, value: str) -> None:
        self.variables[name] = value
        self.exported.add(name)

    def read(self, path: str, text: str) -> None:
        self._may_have_ended = False
        for statement in _statements(text):
            try:
                self._plain(statement)
            except (_NotPlain, RecursionError):
                self.code.append(
                    f"{path}: {' '.join(Redactor().words(statement.words))}".replace(
                        LITERAL_DOLLAR, "$"
                    )
                )
                self._doubt(statement.words)
                self._guess(statement)

    def _plain(self, statement: Statement) -> None:
        verb = statement.words[0] if statement.words[0] in _SETTERS else ""
        words = [_WORD.fullmatch(word) for word in statement.words[bool(verb) :]]
        settings = [word.groups() for word in words if word and (verb or word.group(2))]
        if statement.reach != ALWAYS or len(settings) != len(words):
            raise _NotPlain
        for name, operator, value in settings:
            if verb == "unset":
                self.variables.pop(name, None)
                self.exported.discard(name)
            elif operator:
                before = self.variables.get(name, "") if operator == "+=" else ""
                self.variables[name] = before + self._expand(re.sub(r"^~(?=/|$)", "$HOME", value))
            if verb == "export":
                self.exported.add(name)
            if operator or verb == "unset":
                self._settle(
                    name, re.findall(r"\$\{?(\w+)", value or "") + [name] * (operator == "+=")
                )

    def _settle(self, name: str, made_from: list[str]) -> None:
        if self._may_have_ended or self.guessed.intersection(made_from):
            self.guessed.add(name)
            return
        self.guessed.discard(name)
        if self.settled is not None:
            self.settled = (
                self.settled | {name}
                if self.settled.issuperset(made_from)
                else self.settled - {name}
            )

    def _doubt(self, words: list[str]) -> None:
        """Take note of what a line of code may change."""
        is_setter = words[0] in _SETTERS
        matches = [(word, _WORD.fullmatch(word)) for word in words[is_setter:]]
        others = [word for word, match in matches if not (match and (is_setter or match.group(2)))]
        if is_setter or not others:
            self.guessed.update(match.group(1) for _, match in matches if match)
        if others and (is_setter or not _SETS_NOTHING.fullmatch(others[0])):
            self.settled = set()
        self._may_have_ended = self._may_have_ended or others[:1] in (["return"], ["exit"])

    def _expand(self, text: str, raw: bool = False) -> str:
        """`raw` text stands inside ${...}, and still has its quotes and backslashes."""
        result, at = [], 0
        while at < len(text):
            name = _NAME.match(text, at)
            if raw and text[at] == "\\" and text[at + 1 : at + 2] in '"$`\\':
                piece, end = text[at + 1 : at + 2], at + 2
            elif _CODE.match(text, at):
                raise _NotPlain
            elif text.startswith("${", at):
                end = after_group(text, at + 2)
                piece = self._braces(text[at:end])
            elif name:
                piece, end = self.variables.get(name.group(1), ""), name.end()
            else:
                piece, end = (
                    "" if raw and text[at] == '"' else text[at].replace(LITERAL_DOLLAR, "$"),
                    at + 1,
                )
            result.append(piece)
            at = end
        return _bounded("".join(result))

    def _braces(self, text: str) -> str:
        match = _BRACES.fullmatch(text)
        if match is None or "\\\\" in text:  # Apptainer 1.4 takes a second round of backslashes off
            raise _NotPlain
        name, colon, sign, other = match.groups()
        is_set = bool(self.variables.get(name)) if colon else name in self.variables
        if sign and is_set == (sign == "+"):
            return self._expand(other, raw=True)
        return "" if sign == "+" else self.variables.get(name, "")

    def _guess(self, statement: Statement) -> None:
        if self._tree is None or len(self.code) > 10 * MAX_SHOWN:
            return
        variables, python = read_statement(self._tree, Launch("image", self.variables), statement)
        for name, value in variables.items():
            if value != self.variables.get(name) and not re.search("[`]|[$][(]", value):
                with_unset = re.sub(r"\$\{[^}]*\}|\$\w+", "", value)
                self.export(name, with_unset)
        folder, path = posixpath.dirname(python or ""), self.variables.get("PATH", DOCKER_PATH)
        if folder and path.split(":")[0] != folder:
            self.export("PATH", f"{folder}:{path}")


def _statements(text: str) -> list[Statement]:
    """An open quote or bracket swallows the line that is added here."""
    try:
        statements = Script(text + "\n\nexport").statements
    except RecursionError:
        statements = []
    if statements[-1:] == [Statement(["export"], ALWAYS)]:
        return statements[:-1]
    return [Statement(["(a quote, bracket or block is never closed)"], MAYBE)]


def _bounded(value: str) -> str:
    """Linux starts no program with a longer variable (MAX_ARG_STRLEN), and a few lines can double one for ever."""
    if len(value) > 128 << 10:
        raise _NotPlain
    return value
