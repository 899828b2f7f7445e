"""Walks through one script or function for the reader of commands, and runs its builtins."""

from __future__ import annotations

import contextlib
import posixpath
import re
from dataclasses import replace
from typing import Iterator

from envcheck.core.filesystem import DIRECTORY, FILE, Unreadable
from envcheck.core.job import conditions, programs
from envcheck.core.job.calls import Action, Frame
from envcheck.core.job.conditions import ALWAYS, MAYBE, NEVER, as_truth
from envcheck.core.job.expansion import UNKNOWN_ARGUMENTS, Parameters, is_known
from envcheck.core.job.flow import Position, Walker
from envcheck.core.job.reader import JOB_COMMAND, Reader
from envcheck.core.job.shell import Command, Function

_FILE_TESTS = {"-e": None, "-f": FILE, "-d": DIRECTORY, "-r": None, "-s": FILE, "-x": None}
_WILDCARD_PATH = re.compile(r"(?=.*/)[\w./-]*(\*[\w./-]*){1,2}")
_MAX_MATCHES = 100
_ERREXIT = re.compile(r"([-+])(?:[a-z]*e[a-z]*|[a-z]*o errexit)")
_ALLEXPORT = re.compile(r"([-+])(?:[a-z]*a[a-z]*|[a-z]*o allexport)")


class ScriptWalker(Walker):
    """Hands each command of a script to the reader, with its words expanded."""

    def __init__(self, reader: Reader, parameters: Parameters, frame: Frame) -> None:
        self._reader = reader
        self._scope = reader.scope
        self._parameters = parameters
        self._frame = frame
        self._is_running = ALWAYS  # no `return` has ended it

    @property
    def has_returned(self) -> bool:
        """Whether a `return` may have ended the script."""
        return self._is_running != ALWAYS

    def run(self, command: Command, position: Position) -> float:
        reader = self._reader
        reader.count_statement()

        reach = min(position.reach, self._is_running, reader.process.is_running)
        if reach == NEVER:
            if reader.decides_conditions or self._wraps_any_program():
                return MAYBE
            reach = MAYBE

        argv = reader.expander.expand_words(command.words, self._parameters)
        if reader.decides_conditions:
            argv = [match for word in argv for match in self._expand_wildcards(word)]
        frame = self._place_command(argv, replace(position, reach=reach))
        for output in command.outputs:
            path = reader.expander.expand_word(output, self._parameters)
            reader.record(Action.WRITE, [path], frame)

        if command.words[-1:] in (["$@"], ["${@}"]) and argv in ([], ["exec"]):
            # The script waits to be given its job, which is the same as to start a shell.
            reader.record(Action.RUN, ["true"], replace(frame, is_final=True, is_guarded=True))

        if self._run_control_builtin(argv, reach):
            return MAYBE

        file = frame.file
        with reader.changes.at_line(file, command.words, is_evidence=not self._frame.is_sourced):
            truth = reader.read_statement(argv, self._parameters, frame)

        if argv[:1] == ["exec"] and len(command.words) > 1:
            self._end_by_exec(argv, frame)
        return truth

    def decide_test(self, words: list[str]) -> float:
        if self._reader.decides_conditions:
            return conditions.decide_test(list(map(self._expand, words)), self._decide_unary_test)
        if self._wraps_any_program():
            return conditions.decide_test_for_any_program(words)
        return MAYBE

    def decide_pattern(self, subject: str, pattern: str) -> float:
        if self._reader.decides_conditions:
            return conditions.decide_pattern(self._expand(subject), self._expand(pattern))
        if self._wraps_any_program():
            return conditions.decide_pattern_for_any_program(subject, pattern)
        return MAYBE

    def define(self, function: Function) -> None:
        self._reader.functions[function.name] = function.body

    def forget(self, variable: str) -> None:
        if variable:
            self._scope.state.forget(variable)

    @contextlib.contextmanager
    def enter_subshell(self) -> Iterator[None]:
        was_running = self._is_running
        arguments = self._parameters.arguments
        with self._reader.enter_process(replace(self._reader.process)):
            yield

        self._is_running = was_running
        self._parameters.arguments = arguments

    def _wraps_any_program(self) -> bool:
        return self._parameters.arguments == [JOB_COMMAND]

    def _expand(self, word: str) -> str:
        """Return a word of a condition. The job is taken to be given no more variables."""
        return self._reader.expander.expand_word(word, self._parameters, drop_unset=True)

    def _expand_wildcards(self, word: str) -> list[str]:
        """Return the files that a word matches, or else the word."""
        if not _WILDCARD_PATH.fullmatch(word):
            return [word]

        matches = self._scope.glob("/", self._scope.absolute_path(word).lstrip("/"))
        return matches if 0 < len(matches) <= _MAX_MATCHES else [word]

    def _place_command(self, argv: list[str], position: Position) -> Frame:
        outer = self._frame
        process = self._reader.process
        is_guarded = outer.is_guarded or position.is_guarded

        ends_script = position.is_last or position.is_checked or argv[:1] == ["exec"]
        if process.exits_on_error and not position.is_chained:
            ends_script = True
        if (
            process.is_dash and argv[:1] == ["."] and not position.is_chained
        ):  # a special builtin, to POSIX
            ends_script = True

        return replace(
            outer,
            reach=min(outer.reach, position.reach),
            is_final=False,
            is_last=outer.is_last and position.is_last and not position.is_chained,
            is_direct=False,
            is_vital=outer.is_vital and ends_script and not position.is_background,
            is_guarded=is_guarded,
            is_background=outer.is_background or position.is_background,
        )

    def _decide_unary_test(self, option: str, operand: str) -> float:
        if option == "-v":
            return as_truth(operand in self._scope.variables)
        if option == "-t":  # a job has no terminal
            return NEVER
        if option not in _FILE_TESTS:
            return MAYBE
        if not operand:
            return NEVER

        path = self._scope.absolute_path(operand)
        if not is_known(path) or self._reader.mounts.find_volume(path):
            return MAYBE

        try:
            info = self._scope.tree.stat(path)
        except Unreadable:
            return MAYBE

        if info is None:
            return MAYBE if self._reader.may_appear(path) else NEVER
        if option == "-x":
            return as_truth(info.executable)
        if option == "-s":
            return as_truth(info.size > 0)
        return as_truth(_FILE_TESTS[option] in (None, info.kind))

    def _run_control_builtin(self, argv: list[str], reach: float) -> bool:
        """Apply a builtin that changes the arguments or ends the script. Return whether it is."""
        name = argv[0] if argv else ""
        if name == "set":
            self._apply_set(argv[1:], reach)
        elif name == "shift":
            self._apply_shift(argv[1:], reach)
        elif name not in ("exit", "return"):
            return False
        elif self._reader.decides_conditions:
            self._apply_exit(argv, reach)

        return True

    def _apply_set(self, words: list[str], reach: float) -> None:
        process = self._reader.process
        flags, operands = programs.split_shell_options(words)
        for option, value in zip(words, [*words[1:], ""]):
            text = f"{option} {value}" if option.endswith("o") and "e" not in option else option
            if _ERREXIT.fullmatch(text):
                process.exits_on_error = text[0] == "-" and reach == ALWAYS
            if _ALLEXPORT.fullmatch(text):
                process.exports_all = text[0] == "-"

        if "--" in words:
            self._set_arguments(words[words.index("--") + 1 :], reach)
        elif operands and not flags:
            self._set_arguments(operands, reach)

    def _apply_shift(self, words: list[str], reach: float) -> None:
        arguments = self._parameters.arguments
        count = words[0] if words else "1"

        if not self._reader.decides_conditions:
            if reach == ALWAYS:
                self._set_arguments(arguments[1:], reach)
        elif re.fullmatch("[0-9]", count) and UNKNOWN_ARGUMENTS not in arguments:
            self._set_arguments(arguments[int(count) :], reach)
        else:
            self._set_arguments([UNKNOWN_ARGUMENTS], reach)

    def _set_arguments(self, arguments: list[str], reach: float) -> None:
        if reach != ALWAYS and self._reader.decides_conditions:
            arguments = [UNKNOWN_ARGUMENTS]
        self._parameters.arguments = arguments

    def _apply_exit(self, argv: list[str], reach: float) -> None:
        if argv[0] == "return":
            self._is_running = min(self._is_running, 1 - reach)
            return

        # A script that gives up lacks a secret, a mount or a GPU. Its job is what comes with them.
        is_refusal = re.fullmatch("[1-9][0-9]*", "".join(argv[1:]))
        if not is_refusal:
            self._end_process(min(reach, self._frame.reach))

    def _end_by_exec(self, argv: list[str], frame: Frame) -> None:
        if self._reader.decides_conditions:
            if argv[1:]:
                self._end_process(frame.reach)
        elif JOB_COMMAND in argv and self._wraps_any_program() and frame.reach == ALWAYS:
            self._is_running = NEVER

    def _end_process(self, reach: float) -> None:
        process = self._reader.process
        process.is_running = min(process.is_running, 1 - reach)


def is_dash(real_path: str | None) -> bool:
    """Return whether a shell is dash, which has only what POSIX asks for."""
    return posixpath.basename(real_path or "") == "dash"
