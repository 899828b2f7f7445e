"""Reads a command line, and the scripts that it leads to, without running anything.

It tells whether the command only wraps its arguments, and what it does to the environment. Where
in doubt, a command is an application: that costs a note in the report, and the other mistake
starts somebody's job.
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
from envcheck.core.job.changes import EnvironmentChanges
from envcheck.core.job.scope import ExpansionTooLarge, Scope
from envcheck.core.job.shell import ALWAYS, MAYBE, NEVER, Script, Statement
from envcheck.core.plan import Launch

JOB_COMMAND = "\x02"  # stands for the command line that a job gives to the ENTRYPOINT
MAX_DEPTH = 24
MAX_STATEMENTS = 20_000

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
_DECLARATIONS = ("export", "declare", "typeset", "local", "readonly")
_ARGV0 = re.compile(r"\$\{?0")
_ARGV0_BEFORE_ARGUMENTS = re.compile(r'"?\$\{?0\}?"? +(?="?\$\{?@)')  # as in "$0" "$@"


@dataclass(frozen=True)
class CommandAnalysis:
    """What a command line would do if it were run."""

    # What goes before a command. It is None unless the command line only wraps its arguments.
    prefix: tuple[str, ...] | None
    takes_shell_string: bool  # it takes the command as one string of shell code
    evidence: tuple[str, ...]  # the lines that change the environment
    python: str | None  # the interpreter that they select
    switches_user: bool = False  # it runs a program such as sudo or gosu

    def wrap(self, argv: Sequence[str]) -> list[str]:
        """Return the command line that runs `argv` through this wrapper, if it is a wrapper."""
        if self.prefix is None:
            return list(argv)
        if self.takes_shell_string:
            return [*self.prefix, " ".join(map(shlex.quote, argv))]
        return [*self.prefix, *argv]


@dataclass(frozen=True)
class _Frame:
    """Where a command stands."""

    file: str = ""
    argv0: str = ""  # $0
    depth: int = 0
    reach: float = ALWAYS
    # The line that sources a file is the evidence, and the file's own lines are not.
    is_sourced: bool = False
    is_final: bool = True  # the command takes over the process


def read_wrapper(tree: FileSystem, launch: Launch, watched: Sequence[str] = ()) -> CommandAnalysis:
    """Return what the ENTRYPOINT does when it is given a command."""
    return read_command(tree, launch, [*launch.entrypoint, JOB_COMMAND], watched)


def read_command(
    tree: FileSystem, launch: Launch, argv: Sequence[str], watched: Sequence[str] = ()
) -> CommandAnalysis:
    """Return what a command line does. A line that sets a `watched` variable is evidence too."""
    reader = _CommandReader(Scope(tree, launch), watched)
    try:
        reader.read_command(list(argv), _Frame())
    except (RecursionError, ExpansionTooLarge):  # a script that nests or grows without end
        reader.runs_application = True

    prefix = None
    if reader.runs_job_command and not reader.runs_application:
        prefix = (*argv[:-1], *reader.argv0_padding)

    return CommandAnalysis(
        prefix=prefix,
        takes_shell_string=reader.takes_shell_string,
        evidence=tuple(reader.changes.evidence),
        python=reader.changes.python,
        switches_user=reader.switches_user,
    )


def read_statement(
    tree: FileSystem, launch: Launch, statement: Statement
) -> tuple[dict[str, str], str | None]:
    """Return the variables after one line of a script, and the interpreter that it selects."""
    scope = Scope(tree, launch)
    reader = _CommandReader(scope, watched=())
    with contextlib.suppress(RecursionError, ExpansionTooLarge):
        argv = scope.expand(statement.words, argv0="", arguments=[])
        reader.read_command(argv, _Frame(is_final=False))

    return scope.variables, reader.changes.python


class _CommandReader:
    """Follows a command through wrappers, shells, scripts and functions."""

    def __init__(self, scope: Scope, watched: Sequence[str]) -> None:
        self.changes = EnvironmentChanges(scope, watched)
        self.runs_job_command = False
        self.runs_application = False
        self.takes_shell_string = False
        self.switches_user = False
        self.argv0_padding: list[str] = []  # what must go before the job's command, to be $0

        self._scope = scope
        self._functions: dict[str, list[Statement]] = {}
        self._statements_left = MAX_STATEMENTS

    def read_command(self, argv: list[str], frame: _Frame) -> None:
        frame = replace(frame, depth=frame.depth + 1)
        argv = self._apply_assignments(argv, frame)
        if argv and not argv[0].startswith("$("):
            # A variable may hold a command with its options, or nothing.
            argv = argv[0].split() + argv[1:]

        if frame.depth > MAX_DEPTH:
            self.runs_application = True
        elif argv[:1] == [JOB_COMMAND]:
            self.runs_job_command = True
        elif argv and not self._read_builtin(argv, frame):
            self._read_program(argv, frame)

    def _apply_assignments(self, words: list[str], frame: _Frame) -> list[str]:
        """Apply the leading assignments, and return the words after them."""
        for index, word in enumerate(words):
            match = _ASSIGNMENT.fullmatch(word)
            if match is None:
                return words[index:]

            name, plus, value = match.groups()
            if plus:
                value = self._scope.variables.get(name, "") + value
            self.changes.on_assignment(name, value, is_certain=frame.reach == ALWAYS)

        return []

    def _read_builtin(self, argv: list[str], frame: _Frame) -> bool:
        """Follow a builtin or a function, and return whether the command is one."""
        name, *arguments = argv

        if name in _DECLARATIONS:
            assignments = [word for word in arguments if _ASSIGNMENT.fullmatch(word)]
            self._apply_assignments(assignments, frame)
        elif name in ("source", ".") and arguments:
            self._read_source(arguments[0], arguments[1:], frame)
        elif name == "eval":
            code = " ".join(arguments)
            self.changes.on_eval(code)
            self._read_code(code, arguments=[], frame=frame)
        elif name == "cd" and arguments:
            self._scope.workdir = self._scope.absolute_path(arguments[-1])
        elif name in self._functions and name not in programs.CONDAS:
            self._read_statements(self._functions[name], arguments, frame)
        else:
            return False

        return True

    def _read_program(self, argv: list[str], frame: _Frame) -> None:
        name = posixpath.basename(argv[0])
        if name in programs.USER_SWITCHERS:
            self.switches_user = True

        is_environment_manager = self.changes.on_program(argv)
        wrapped = programs.unwrap(argv)

        if wrapped is not None:
            is_final = frame.is_final or name == "exec"
            self.read_command(wrapped.argv, replace(frame, is_final=is_final))
        elif name in programs.SHELLS:
            self._read_shell(name, argv[1:], frame)
        elif not is_environment_manager:
            was_followed = self._read_executable_script(argv, frame)
            if not was_followed and _is_application(argv, frame):
                self.runs_application = True

    def _read_executable_script(self, argv: list[str], frame: _Frame) -> bool:
        """Follow a command if it is a shell script, and return whether it was followed."""
        path = self._scope.find_command(argv[0])
        if path is None:
            return False

        # The system's scripts are tools like any other.
        is_system_tool = posixpath.dirname(path) in programs.SYSTEM_DIRECTORIES
        if is_system_tool and not frame.is_final and JOB_COMMAND not in argv:
            return False

        text = self._scope.read_script(path)
        if text is None:
            return False

        interpreter = _read_shebang(text)
        if not any(posixpath.basename(word) in programs.SHELLS for word in interpreter):
            if not frame.is_sourced:
                self.runs_application = True
            return False

        self.read_command([*interpreter, path, *argv[1:]], frame)
        return True

    def _read_shell(self, name: str, words: list[str], frame: _Frame) -> None:
        flags, operands = programs.split_shell_options(words)
        if not operands:
            self.runs_application = True
            return

        self.changes.on_shell_start(name, flags)
        script, *arguments = operands
        if "c" in flags:
            self._read_inline_code(script, arguments, frame)
            return

        frame = replace(frame, argv0=self._scope.absolute_path(script))
        if not self._read_file(script, arguments, frame):
            self.runs_application = True

    def _read_inline_code(self, code: str, words: list[str], frame: _Frame) -> None:
        """Follow `sh -c CODE WORDS`."""
        # The first word is $0, which code that only says "$@" would drop.
        if words == [JOB_COMMAND]:
            if not _ARGV0.search(code) and not frame.file:
                self.argv0_padding = ["sh"]
            else:
                code = _ARGV0_BEFORE_ARGUMENTS.sub("", code)
            words = ["sh", JOB_COMMAND]

        argv0 = words[0] if words else "sh"
        self._read_code(code, words[1:], replace(frame, argv0=argv0))

    def _read_source(self, name: str, arguments: list[str], frame: _Frame) -> None:
        if posixpath.basename(frame.file) == "nvidia_entrypoint.sh" and "$" in name:
            # It sources each script of this directory, and most of them only print.
            directory = posixpath.dirname(frame.file) + "/entrypoint.d"
            for script in self._scope.list_scripts(directory):
                self._read_file(script, arguments=[], frame=frame)
            return

        is_activation_script = self.changes.on_source(name, arguments)
        if not is_activation_script:
            self._read_file(name, arguments, replace(frame, is_sourced=True))

    def _read_file(self, name: str, arguments: list[str], frame: _Frame) -> bool:
        """Follow a script, and return whether it could be read."""
        path = self._scope.find_command(name, search_workdir=True)
        if path is None:
            return False

        code = self._scope.read_script(path)
        if code is None:
            return False

        self._read_code(code, arguments, replace(frame, file=path))
        return True

    def _read_code(self, code: str, arguments: list[str], frame: _Frame) -> None:
        if JOB_COMMAND in code:
            self.takes_shell_string = True

        script = Script(code)
        self._functions.update(script.functions)
        self._read_statements(script.statements, arguments, frame)

    def _read_statements(
        self, statements: list[Statement], arguments: list[str], frame: _Frame
    ) -> None:
        # The parser has decided the script's tests for these arguments, and for no others.
        is_reach_exact = arguments == [JOB_COMMAND]

        for words, reach in statements:
            self._statements_left -= 1
            if self._statements_left < 0:
                self.runs_application = True
                return

            if reach == NEVER:
                if is_reach_exact:
                    continue
                reach = MAYBE

            argv = self._scope.expand(words, frame.argv0, arguments)
            if argv[:1] == ["set"]:
                arguments = _arguments_after_set(argv, arguments)
            elif argv[:1] == ["shift"]:
                if reach == ALWAYS:
                    arguments = arguments[1:]
            else:
                inner_frame = replace(frame, reach=min(frame.reach, reach), is_final=False)
                with self.changes.at_line(frame.file, words, is_evidence=not frame.is_sourced):
                    self.read_command(argv, inner_frame)

            is_reach_exact = is_reach_exact and arguments == [JOB_COMMAND]
            executes_job_command = argv[:1] == ["exec"] and JOB_COMMAND in argv
            if is_reach_exact and reach == ALWAYS and executes_job_command:
                return


def _is_application(argv: list[str], frame: _Frame) -> bool:
    """Return whether a program that is neither a wrapper nor a script may be the job itself."""
    program = argv[0]
    if frame.is_final or programs.is_workload(argv):
        return True
    if program in programs.PRINTERS or program.startswith("$("):
        return False
    if any(JOB_COMMAND in word for word in argv):
        return True
    if frame.is_sourced:
        return False

    is_in_system = posixpath.dirname(program) in programs.SYSTEM_DIRECTORIES
    return ("/" in program and not is_in_system) or program.startswith("$")


def _read_shebang(text: str) -> list[str]:
    """Return the command that runs a script."""
    if not text.startswith("#!"):
        return ["sh"]
    first_line = text.partition("\n")[0]
    return first_line[2:].split()


def _arguments_after_set(argv: list[str], arguments: list[str]) -> list[str]:
    """Return a script's arguments after a call of `set`."""
    if "--" in argv:
        return argv[argv.index("--") + 1 :]
    if len(argv) > 1 and not argv[1].startswith(("-", "+")):
        return argv[1:]
    return arguments
