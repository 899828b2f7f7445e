"""Reads a command line, and the scripts that it leads to, without running anything.

It tells whether the command only wraps its arguments, and what it does to the environment. Where in doubt,
a command is an application: that costs a note in the report, and the other mistake starts somebody's job.
"""

from __future__ import annotations

import contextlib
import posixpath
import re
import shlex
from dataclasses import dataclass, replace
from typing import Sequence

from envcheck.core.filesystem import FileSystem
from envcheck.core.job import programs
from envcheck.core.job.changes import Changes
from envcheck.core.job.scope import Endless, Scope
from envcheck.core.job.shell import ALWAYS, MAYBE, NEVER, Script, Statement
from envcheck.core.plan import Launch

ARGUMENTS = "\x02"  # stands for the command line that a job gives to the ENTRYPOINT
MAX_DEPTH = 24
MAX_STATEMENTS = 20_000
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
_DECLARATIONS = ("export", "declare", "typeset", "local", "readonly")


@dataclass(frozen=True)
class Reading:
    prefix: (
        tuple[str, ...] | None
    )  # what goes before a command; None unless it only wraps its arguments
    joined: bool  # it takes the command as one string of shell
    evidence: tuple[str, ...]
    python: str | None
    switches_user: bool = False  # it runs a program such as sudo or gosu

    def around(self, argv: Sequence[str]) -> list[str]:
        """A command line as it is given to this wrapper; unchanged, if this is none."""
        if self.prefix is None:
            return list(argv)
        return (
            [*self.prefix, " ".join(map(shlex.quote, argv))]
            if self.joined
            else [*self.prefix, *argv]
        )


@dataclass(frozen=True)
class _Frame:
    """Where a command stands."""

    file: str = ""
    zero: str = ""
    depth: int = 0
    reach: float = ALWAYS
    sourced: bool = (
        False  # the line that sources the file is the evidence, not the file's own lines
    )
    final: bool = True  # the command takes over the process


def read_wrapper(tree: FileSystem, launch: Launch, watched: Sequence[str] = ()) -> Reading:
    """What the ENTRYPOINT does when it is given a command. Setting a `watched` variable is evidence too."""
    return read_command(tree, launch, [*launch.entrypoint, ARGUMENTS], watched)


def read_command(
    tree: FileSystem, launch: Launch, argv: Sequence[str], watched: Sequence[str] = ()
) -> Reading:
    reader = _Reader(Scope(tree, launch), watched)
    try:
        reader.command(list(argv), _Frame())
    except (RecursionError, Endless):  # a script that nests or grows without end
        reader.application = True
    prefix = (*argv[:-1], *reader.padding) if reader.hands_over and not reader.application else None
    return Reading(
        prefix=prefix,
        joined=reader.joined,
        evidence=tuple(reader.changes.evidence),
        python=reader.changes.python,
        switches_user=reader.switches_user,
    )


def read_statement(
    tree: FileSystem, launch: Launch, statement: Statement
) -> tuple[dict[str, str], str | None]:
    """The variables after one line of a script, and the interpreter that it selects."""
    scope = Scope(tree, launch)
    reader = _Reader(scope, ())
    with contextlib.suppress(RecursionError, Endless):
        reader.command(scope.expand(statement.words, "", []), _Frame(final=False))
    return scope.variables, reader.changes.python


class _Reader:
    def __init__(self, scope: Scope, watched: Sequence[str]) -> None:
        self.changes = Changes(scope, watched)
        self.hands_over = self.application = self.joined = False
        self.switches_user = False
        self.padding: list[str] = []
        self._scope = scope
        self._functions: dict[str, list[Statement]] = {}
        self._budget = MAX_STATEMENTS

    def command(self, argv: list[str], frame: _Frame) -> None:
        frame = replace(frame, depth=frame.depth + 1)
        argv = self._assign(argv, frame)
        if argv and not argv[0].startswith("$("):
            argv = (
                argv[0].split() + argv[1:]
            )  # a variable may hold a command with its options, or nothing
        if frame.depth > MAX_DEPTH:
            self.application = True
        elif argv[:1] == [ARGUMENTS]:
            self.hands_over = True
        elif argv and not self._builtin(argv, frame):
            self._program(argv, frame)

    def _assign(self, words: list[str], frame: _Frame) -> list[str]:
        """Take note of leading assignments, and return the rest."""
        for index, word in enumerate(words):
            match = _ASSIGNMENT.fullmatch(word)
            if match is None:
                return words[index:]
            name, plus, value = match.groups()
            value = self._scope.variables.get(name, "") + value if plus else value
            self.changes.assign(name, value, certain=frame.reach == ALWAYS)
        return []

    def _builtin(self, argv: list[str], frame: _Frame) -> bool:
        name, rest = argv[0], argv[1:]
        if name in _DECLARATIONS:
            self._assign([word for word in rest if _ASSIGNMENT.fullmatch(word)], frame)
        elif name in ("source", ".") and rest:
            self._source(rest[0], rest[1:], frame)
        elif name == "eval":
            self.changes.evaluate(" ".join(rest))
            self._text(" ".join(rest), [], frame)
        elif name == "cd" and rest:
            self._scope.workdir = self._scope.path(rest[-1])
        elif name in self._functions and name not in programs.CONDAS:
            self._statements(self._functions[name], rest, frame)
        else:
            return False
        return True

    def _program(self, argv: list[str], frame: _Frame) -> None:
        name, wrapped = posixpath.basename(argv[0]), programs.unwrap(argv)
        if name in programs.USER_SWITCHERS:
            self.switches_user = True

        manages = self.changes.manage(argv)
        if wrapped is not None:
            self.command(wrapped[1], replace(frame, final=frame.final or name == "exec"))
        elif name in programs.SHELLS:
            self._shell(name, argv[1:], frame)
        elif not manages and not self._script(argv, frame) and self._is_application(argv, frame):
            self.application = True

    def _is_application(self, argv: list[str], frame: _Frame) -> bool:
        if frame.final or programs.starts_a_job(argv):
            return True
        if argv[0] in programs.PRINTERS or argv[0].startswith("$("):
            return False
        foreign = "/" in argv[0] and posixpath.dirname(argv[0]) not in programs.SYSTEM_FOLDERS
        given_arguments = any(ARGUMENTS in word for word in argv)
        return given_arguments or (not frame.sourced and (foreign or argv[0].startswith("$")))

    def _script(self, argv: list[str], frame: _Frame) -> bool:
        """Follow a command if it is a shell script. Those of the system are tools like any other."""
        path = self._scope.find(argv[0])
        if path is None or (
            posixpath.dirname(path) in programs.SYSTEM_FOLDERS
            and not frame.final
            and ARGUMENTS not in argv
        ):
            return False
        text = self._scope.text(path)
        if text is None:
            return False
        interpreter = text.partition("\n")[0][2:].split() if text.startswith("#!") else ["sh"]
        if not any(posixpath.basename(word) in programs.SHELLS for word in interpreter):
            self.application = self.application or not frame.sourced
            return False
        self.command([*interpreter, path, *argv[1:]], frame)
        return True

    def _shell(self, name: str, words: list[str], frame: _Frame) -> None:
        letters, rest = programs.shell_options(words)
        if rest:
            self.changes.start_shell(name, letters)
        if "c" in letters and rest:
            self._inline(rest[0], rest[1:], frame)
        elif not rest or not self._file(
            rest[0], rest[1:], replace(frame, zero=self._scope.path(rest[0]))
        ):
            self.application = True

    def _inline(self, text: str, words: list[str], frame: _Frame) -> None:
        # The first word after `sh -c TEXT` is $0, which a script that only says "$@" would drop.
        if words == [ARGUMENTS] and not re.search(r"\$\{?0", text) and not frame.file:
            self.padding = ["sh"]
            words = ["sh", ARGUMENTS]
        elif words == [ARGUMENTS]:
            text, words = re.sub(r'"?\$\{?0\}?"? +(?="?\$\{?@)', "", text), ["sh", ARGUMENTS]
        self._text(text, words[1:], replace(frame, zero=words[0] if words else "sh"))

    def _source(self, name: str, arguments: list[str], frame: _Frame) -> None:
        if posixpath.basename(frame.file) == "nvidia_entrypoint.sh" and "$" in name:
            # It sources each part of this folder, and most parts only print.
            for part in self._scope.scripts_in(posixpath.dirname(frame.file) + "/entrypoint.d"):
                self._file(part, [], frame)
        elif not self.changes.source(name, arguments):
            self._file(name, arguments, replace(frame, sourced=True))

    def _file(self, name: str, arguments: list[str], frame: _Frame) -> bool:
        path = self._scope.find(name, here_too=True)
        text = None if path is None else self._scope.text(path)
        if path is not None and text is not None:
            self._text(text, arguments, replace(frame, file=path))
        return text is not None

    def _text(self, text: str, arguments: list[str], frame: _Frame) -> None:
        self.joined = self.joined or ARGUMENTS in text
        script = Script(text)
        self._functions.update(script.functions)
        self._statements(script.statements, arguments, frame)

    def _statements(self, statements: list[Statement], arguments: list[str], frame: _Frame) -> None:
        decided = arguments == [ARGUMENTS]  # what a script's tests were decided for
        for words, reach in statements:
            self._budget -= 1
            if self._budget < 0:
                self.application = True
                return
            if reach == NEVER and decided:
                continue
            reach = ALWAYS if reach == ALWAYS else MAYBE
            argv = self._scope.expand(words, frame.zero, arguments)
            if argv[:1] == ["set"]:
                arguments = _after_set(argv, arguments)
            elif argv[:1] == ["shift"]:
                arguments = arguments[1:] if reach == ALWAYS else arguments
            else:
                with self.changes.line(frame.file, words, shown=not frame.sourced):
                    self.command(argv, replace(frame, reach=min(frame.reach, reach), final=False))
            decided = decided and arguments == [ARGUMENTS]
            if decided and reach == ALWAYS and argv[:1] == ["exec"] and ARGUMENTS in argv:
                return


def _after_set(argv: list[str], arguments: list[str]) -> list[str]:
    if "--" in argv:
        return argv[argv.index("--") + 1 :]
    return argv[1:] if argv[1:] and not argv[1].startswith(("-", "+")) else arguments
