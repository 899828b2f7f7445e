"""Follows a command through wrappers, shells, scripts and functions, without running anything.

It reads in one of two ways. To tell whether a command may be run, it takes every branch, and
where in doubt a program is an application: the other mistake starts somebody's job. To find the
job, it decides the conditions that it can, keeps the variables up to date, and records each call.
"""

from __future__ import annotations

import posixpath
import re
from dataclasses import replace
from typing import NamedTuple, Sequence

from envcheck.core.filesystem import FileSystem
from envcheck.core.job import environments, programs
from envcheck.core.job.calls import Action, Frame
from envcheck.core.job.conditions import ALWAYS, MAYBE
from envcheck.core.job.expansion import Parameters
from envcheck.core.job.flow import Position
from envcheck.core.job.launchers import LaunchedCommand, find_launched_command
from envcheck.core.job.programs import WrappedCommand
from envcheck.core.job.reader import JOB_COMMAND, Reader, ShellProcess, TooLong
from envcheck.core.job.scope import Scope
from envcheck.core.job.script_walker import ScriptWalker, is_dash
from envcheck.core.job.shell import Block, parse_script
from envcheck.core.job.shell_builtins import Builtins
from envcheck.core.plan import Launch

MAX_DEPTH = 24

_ARGV0 = re.compile(r"\$\{?0")
_ARGV0_BEFORE_ARGUMENTS = re.compile(r'"?\$\{?0\}?"? +(?="?\$\{?@)')  # as in "$0" "$@"


class Handover(NamedTuple):
    """The CMD that an ENTRYPOINT is given."""

    argv: list[str]
    observed: Launch | None  # what the ENTRYPOINT really leaves for it, if that was seen


class CommandReader(Reader):
    """Reads one command line. What it learns is in its attributes."""

    def __init__(
        self,
        tree: FileSystem,
        launch: Launch,
        watched: Sequence[str] = (),
        *,
        decides_conditions: bool = False,
        handover: Handover | None = None,
    ) -> None:
        super().__init__(tree, launch, watched, decides_conditions=decides_conditions)
        self.runs_job_command = False
        self.runs_application = False
        self.takes_shell_string = False
        self.switches_user = False
        self.job_user = launch.user  # who runs the job's command
        self.argv0_padding: list[str] = []  # what must go before the job's command, to be $0

        self._builtins = Builtins(self)
        self._handover = handover

    def read_statement(self, argv: list[str], parameters: Parameters, frame: Frame) -> float:
        count = self._builtins.count_assignments(argv)
        assignments, argv = argv[:count], argv[count:]
        if argv and not argv[0].startswith("$(") and not self.scope.first_file(argv[:1]):
            # A variable may hold a command with its options, or nothing.
            argv = argv[0].split() + argv[1:]

        if not argv or self._builtins.has(argv[0]):
            self._builtins.assign(assignments, parameters, frame)
            truth = self._builtins.run(argv, parameters, frame) if argv else None
        else:
            with self.scope.enter_child():
                self._builtins.assign(assignments, parameters, frame, export=True)
                self.read_program(argv, frame)
            truth = None

        return self._guess_success(argv, frame) if truth is None else truth

    def read_program(self, argv: list[str], frame: Frame) -> None:
        frame = self._descend(frame)
        if argv[0] == JOB_COMMAND:
            self.runs_job_command = True
            self.job_user = self.scope.state.user
            return

        frame = self._take_over(argv, frame)
        name = posixpath.basename(argv[0])
        if name in programs.USER_SWITCHERS:
            self.switches_user = True

        is_environment_manager = self.changes.on_program(argv)
        wrapped = programs.unwrap(argv)

        if self.decides_conditions and self._read_launcher(argv, frame):
            return
        if wrapped is not None:
            self._read_wrapper(argv, wrapped, frame)
        elif name in programs.SHELLS:
            self._read_shell(argv, frame)
        elif is_environment_manager:
            self.record(Action.RUN, argv, frame)
        elif not self._read_executable_script(argv, frame):
            self.record(Action.RUN, argv, frame)
            if _is_application(argv, frame):
                self.runs_application = True

    def read_file(self, path: str, parameters: Parameters, frame: Frame) -> bool:
        code = self.scope.read_script(path)
        if code is None:
            return False

        self.read_code(code, replace(parameters, file=path), replace(frame, file=path))
        return True

    def read_code(self, code: str, parameters: Parameters, frame: Frame) -> None:
        if JOB_COMMAND in code:
            self.takes_shell_string = True
        self.read_block(parse_script(code), parameters, frame)

    def read_block(self, block: Block, parameters: Parameters, frame: Frame) -> float:
        walker = ScriptWalker(self, parameters, self._descend(frame))
        truth = walker.walk_block(block, Position())
        return MAYBE if walker.has_returned else truth

    def _descend(self, frame: Frame) -> Frame:
        if frame.depth >= 2 * MAX_DEPTH:  # a script takes two steps: its shell, and its text
            raise TooLong
        return replace(frame, depth=frame.depth + 1)

    def _guess_success(self, argv: list[str], frame: Frame) -> float:
        """Return whether a command succeeds. One that a script does not ask about is meant to."""
        name = posixpath.basename(argv[0]) if argv else ""
        if not self.decides_conditions:
            return ALWAYS if name == "export" else MAYBE

        is_question = programs.PROBES.fullmatch(name) or programs.HOST_PROGRAMS.fullmatch(name)
        is_found = not argv or self._builtins.has(argv[0]) or self.scope.find_command(argv[0])
        return ALWAYS if is_found and not frame.is_guarded and not is_question else MAYBE

    def _take_over(self, argv: list[str], frame: Frame) -> Frame:
        """Return the frame of a command. If it is the CMD, take over what was seen of its start."""
        handover = self._handover
        if handover is None or argv != handover.argv or frame.is_direct:
            return frame

        if handover.observed is not None:
            self._handover = None
            self.scope.state = replace(
                Scope(self.scope.tree, handover.observed).state, user=self.scope.state.user
            )
            # The calls so far have really been made, and did not stop the job.
            self.calls = [
                replace(call, frame=replace(call.frame, is_guarded=True)) for call in self.calls
            ]

        # However an ENTRYPOINT gets there, the CMD is meant to run.
        return replace(frame, reach=ALWAYS, is_vital=True, is_guarded=False, is_sourced=False)

    def _read_wrapper(self, argv: list[str], wrapped: WrappedCommand, frame: Frame) -> None:
        name = posixpath.basename(argv[0])
        if frame.is_direct or argv[0] not in programs.WRAPPING_BUILTINS:
            self.record(Action.WRAP, argv, frame)

        command = wrapped.argv
        if name == "uv":
            command = environments.complete_uv_command(wrapped)

        frame = replace(frame, is_final=frame.is_final or name == "exec", is_direct=False)
        if self.decides_conditions and name in programs.CONDAS:
            self._builtins.enter_conda_environment(wrapped.options, operands=[], frame=frame)
        elif self.decides_conditions or name in programs.USER_SWITCHERS:
            environments.apply_wrapper(self.scope, name, wrapped, is_certain=frame.reach == ALWAYS)

        self.read_statement(command, Parameters("", []), frame)

    def _read_launcher(self, argv: list[str], frame: Frame) -> bool:
        """Follow the command of a launcher, or of `su -c`. Return whether it is one of those."""
        launched = find_launched_command(argv)
        if launched is not None and launched.argv:
            self.record(Action.LAUNCH, argv, frame)
            self._read_launched_command(launched, replace(frame, is_direct=False))
            return True

        name = posixpath.basename(argv[0])
        if name not in ("su", "runuser") or "-c" not in argv[1:-1] or "-u" in argv:
            return False

        self.record(Action.WRAP, argv, frame)
        index = argv.index("-c")
        others = [*argv[1:index], *argv[index + 2 :]]
        users = [word for word in others if not word.startswith(("-", "/"))]
        is_known_user = len(users) == 1 and frame.reach == ALWAYS
        user = users[0] if is_known_user else environments.UNKNOWN_USER
        environments.switch_user(self.scope, "su", user)

        with self.enter_process(ShellProcess()):
            self.read_code(argv[index + 1], Parameters("sh", []), frame)
        return True

    def _read_launched_command(self, launched: LaunchedCommand, frame: Frame) -> None:
        for name, value in launched.variables.items():
            self.scope.state.export(name, value)
        if launched.workdir:
            self.scope.state.workdir = self.scope.absolute_path(launched.workdir)

        # mpirun also looks in the working directory.
        program, *arguments = launched.argv
        path = self.scope.find_command(program, search_workdir=True)
        if path and not self.scope.find_command(program):
            program = path

        if launched.is_guess and path is None:
            frame = replace(frame, reach=MAYBE)
        self.read_program([program, *arguments], frame)

    def _read_executable_script(self, argv: list[str], frame: Frame) -> bool:
        """Follow a command if it is a shell script, and return whether it was followed."""
        path = self.scope.find_command(argv[0])
        if path is None:
            return False

        # The system's scripts are tools like any other.
        is_system_tool = posixpath.dirname(path) in programs.SYSTEM_DIRECTORIES
        may_be_job = frame.is_final or (self.decides_conditions and frame.is_last)
        if is_system_tool and not may_be_job and JOB_COMMAND not in argv:
            return False
        if self.decides_conditions and _is_known_by_name(path):
            return False

        text = self.scope.read_script(path)
        if text is None:
            return False

        interpreter = _read_shebang(text)
        names = [posixpath.basename(word) for word in interpreter]
        is_python_source = path.endswith(".py") and not text.startswith("#!")
        if is_python_source or not set(names).intersection(programs.SHELLS):
            if not frame.is_sourced:
                self.runs_application = True
            return False

        self.record(Action.WRAP, argv, frame)
        self.read_program([*interpreter, path, *argv[1:]], replace(frame, is_direct=False))
        return True

    def _read_shell(self, argv: list[str], frame: Frame) -> None:
        name = posixpath.basename(argv[0])
        flags, operands = programs.split_shell_options(argv[1:])
        if not operands:
            self.record(Action.RUN, argv, frame)
            self.runs_application = True
            return

        self.record(Action.WRAP, argv, frame)
        self.changes.on_shell_start(name, flags)

        program = self.scope.realpath(self.scope.find_command(argv[0]) or "/")
        process = ShellProcess(is_dash=is_dash(program), exits_on_error="e" in flags)
        script, *arguments = operands
        with self.enter_process(process):
            if self.decides_conditions:
                self._builtins.start_shell(name, flags, frame)

            if "c" in flags:
                self._read_inline_code(script, arguments, frame)
            else:
                self._read_script_file(script, arguments, frame)

    def _read_script_file(self, name: str, arguments: list[str], frame: Frame) -> None:
        path = self.scope.first_file([name]) or self.scope.find_command(name)
        self.record(Action.READ, [path or name], frame)

        if path is None or not self.read_file(path, Parameters(path, arguments), frame):
            self.runs_application = True

    def _read_inline_code(self, code: str, words: list[str], frame: Frame) -> None:
        """Follow `sh -c CODE WORDS`."""
        # The first word is $0, which code that only says "$@" would drop.
        if words == [JOB_COMMAND]:
            if not _ARGV0.search(code) and not frame.file:
                self.argv0_padding = ["sh"]
            else:
                code = _ARGV0_BEFORE_ARGUMENTS.sub("", code)
            words = ["sh", JOB_COMMAND]

        frame = self._take_over([code], replace(frame, is_direct=False))
        argv0 = words[0] if words else "sh"
        self.read_code(code, Parameters(argv0, words[1:]), frame)


def _is_application(argv: list[str], frame: Frame) -> bool:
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
    return programs.is_application(argv) or program.startswith("$")


def _is_known_by_name(path: str) -> bool:
    """Return whether a program's name says more than its text would, if it is a script."""
    is_idler = programs.IDLERS.fullmatch(posixpath.basename(path)) and "bin/" in path
    return bool(is_idler) or programs.is_python(path) or "/shims/" in path


def _read_shebang(text: str) -> list[str]:
    """Return the command that runs a script."""
    if not text.startswith("#!"):
        return ["sh"]
    first_line = text.partition("\n")[0]
    return first_line[2:].split()
