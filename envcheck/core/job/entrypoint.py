"""Reads a command line, and the scripts that it leads to, without running anything.

It tells whether the command only wraps its arguments, and what it does to the environment.
"""

from __future__ import annotations

import shlex
from dataclasses import dataclass
from typing import Sequence

from envcheck.core.filesystem import FileSystem
from envcheck.core.job.calls import Frame
from envcheck.core.job.command_reader import CommandReader
from envcheck.core.job.expansion import Parameters
from envcheck.core.job.reader import JOB_COMMAND
from envcheck.core.plan import Launch


@dataclass(frozen=True)
class CommandAnalysis:
    """What a command line would do if it were run."""

    # What goes before a command. It is None unless the command line only wraps its arguments.
    prefix: tuple[str, ...] | None
    takes_shell_string: bool  # it takes the command as one string of shell code
    evidence: tuple[str, ...]  # the lines that change the environment
    python: str | None  # the interpreter that they select
    switches_user: bool = False  # it runs a program such as sudo or gosu
    user: str = ""  # who runs the command that it wraps; it starts with $ if that is unknown

    def wrap(self, argv: Sequence[str]) -> list[str]:
        """Return the command line that runs `argv` through this wrapper, if it is a wrapper."""
        if self.prefix is None:
            return list(argv)
        if self.takes_shell_string:
            return [*self.prefix, " ".join(map(shlex.quote, argv))]
        return [*self.prefix, *argv]


def read_wrapper(tree: FileSystem, launch: Launch, watched: Sequence[str] = ()) -> CommandAnalysis:
    """Return what the ENTRYPOINT does when it is given a command."""
    return read_command(tree, launch, [*launch.entrypoint, JOB_COMMAND], watched)


def read_command(
    tree: FileSystem, launch: Launch, argv: Sequence[str], watched: Sequence[str] = ()
) -> CommandAnalysis:
    """Return what a command line does. A line that sets a `watched` variable is evidence too."""
    reader = CommandReader(tree, launch, watched)
    with reader.within_limits():
        reader.read_statement(list(argv), Parameters("", []), Frame())

    prefix = None
    if reader.is_complete and reader.runs_job_command and not reader.runs_application:
        prefix = (*argv[:-1], *reader.argv0_padding)

    return CommandAnalysis(
        prefix=prefix,
        takes_shell_string=reader.takes_shell_string,
        evidence=tuple(reader.changes.evidence),
        python=reader.changes.python,
        switches_user=reader.switches_user,
        user=reader.job_user,
    )


def read_statement(
    tree: FileSystem, launch: Launch, words: list[str]
) -> tuple[dict[str, str], str | None]:
    """Return the variables after one line of a script, and the interpreter that it selects."""
    reader = CommandReader(tree, launch)
    parameters = Parameters("", [])
    with reader.within_limits():
        argv = reader.expander.expand_words(words, parameters)
        reader.read_statement(argv, parameters, Frame(is_final=False))

    return reader.scope.variables, reader.changes.python
