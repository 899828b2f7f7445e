"""What a command line would do, step by step, as the reader of scripts records it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from envcheck.core.job.conditions import ALWAYS
from envcheck.core.job.scope import ShellState


class Action(Enum):
    """What a call does. The first of its words names the program, file or directory."""

    RUN = "run"  # start a program that is not followed any further
    WRAP = "wrap"  # start a wrapper, a shell or a script, whose own calls follow
    LAUNCH = "launch"  # the same for a launcher such as mpirun, which is a part of the job
    READ = "read"  # have a shell run a file
    SOURCE = "source"
    ENTER = "enter"  # change the working directory
    WRITE = "write"  # redirect output to a file
    # These cannot work:
    SOURCE_IN_DASH = "source-in-dash"
    ACTIVATE_WITHOUT_HOOK = "activate-without-hook"
    ACTIVATE_ABSENT = "activate-absent"  # a conda environment


@dataclass(frozen=True)
class Frame:
    """Where a command stands, among all the scripts that lead to it."""

    file: str = ""  # the script; empty on the command line
    depth: int = 0
    reach: float = ALWAYS
    # The line that sources a file is the evidence, and the file's own lines are not.
    is_sourced: bool = False
    is_final: bool = True  # the command takes over the process
    is_last: bool = True  # no script has another command after it
    is_direct: bool = True  # the container engine itself executes it
    is_vital: bool = True  # its failure ends the job
    is_guarded: bool = False  # a script deals with its failure
    is_background: bool = False


@dataclass(frozen=True)
class Call:
    """One step of a command line."""

    action: Action
    argv: list[str]
    frame: Frame
    state: ShellState  # as it is just before the step

    @property
    def is_certain(self) -> bool:
        """Whether the step is taken, and is expected to work."""
        return self.frame.reach == ALWAYS and not self.frame.is_guarded
