"""What the parts of the reader of commands share: its state, its limits and its methods."""

from __future__ import annotations

import contextlib
import posixpath
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Iterator, Sequence

from envcheck.core.filesystem import FileSystem
from envcheck.core.job.calls import Action, Call, Frame
from envcheck.core.job.changes import EnvironmentChanges
from envcheck.core.job.conditions import ALWAYS
from envcheck.core.job.expansion import Expander, ExpansionTooLarge, Parameters
from envcheck.core.job.mounts import Mounts
from envcheck.core.job.scope import Scope
from envcheck.core.job.shell import Block
from envcheck.core.plan import Launch

JOB_COMMAND = "\x02"  # stands for the command line that a job gives to the ENTRYPOINT
MAX_STATEMENTS = 20_000
MAX_CALLS = 1000


class TooLong(Exception):
    """A script has more statements or calls than are read, or nests too deeply."""


@dataclass
class ShellProcess:
    """What a script shares with the files that it sources and the functions that it calls."""

    is_dash: bool = False
    exits_on_error: bool = False  # set -e
    exports_all: bool = False  # set -a
    is_running: float = ALWAYS  # no `exit` or `exec` has ended it


class Reader(ABC):
    """Reads one command line."""

    def __init__(
        self, tree: FileSystem, launch: Launch, watched: Sequence[str], *, decides_conditions: bool
    ) -> None:
        self.scope = Scope(tree, launch)
        self.expander = Expander(self.scope)
        self.mounts = Mounts(tree, launch)
        self.changes = EnvironmentChanges(self.scope, watched)
        self.functions: dict[str, Block] = {}
        self.process = ShellProcess()
        self.decides_conditions = decides_conditions

        self.calls: list[Call] = []
        self.is_complete = True  # it stayed within the limits
        self._statements_left = MAX_STATEMENTS

    @abstractmethod
    def read_statement(self, argv: list[str], parameters: Parameters, frame: Frame) -> float:
        """Follow a command of a shell, and return the truth of its exit status."""

    @abstractmethod
    def read_program(self, argv: list[str], frame: Frame) -> None:
        """Follow a command that is no builtin."""

    @abstractmethod
    def read_file(self, path: str, parameters: Parameters, frame: Frame) -> bool:
        """Follow a script, and return whether it could be read."""

    @abstractmethod
    def read_code(self, code: str, parameters: Parameters, frame: Frame) -> None:
        """Follow the text of a script."""

    @abstractmethod
    def read_block(self, block: Block, parameters: Parameters, frame: Frame) -> float:
        """Follow parsed commands, and return the truth of their exit status."""

    @contextlib.contextmanager
    def within_limits(self) -> Iterator[None]:
        """Leave the block if a script nests or grows without end."""
        try:
            yield
        except (RecursionError, ExpansionTooLarge, TooLong):
            self.is_complete = False

    def count_statement(self) -> None:
        self._statements_left -= 1
        if self._statements_left < 0:
            raise TooLong

    def record(self, action: Action, argv: list[str], frame: Frame) -> None:
        if not self.decides_conditions or argv == ["/dev/null"]:
            return
        if len(self.calls) >= MAX_CALLS:
            raise TooLong
        self.calls.append(Call(action, argv, frame, self.scope.state.copy()))

    def may_appear(self, path: str) -> bool:
        """Return whether an absent file may be mounted, or be made by an earlier command."""
        name = posixpath.basename(path)
        writers = [call for call in self.calls if call.action in (Action.RUN, Action.WRITE)]
        is_mentioned = any(name in word for call in writers for word in call.argv)
        return is_mentioned or bool(self.mounts.explain(path))

    @contextlib.contextmanager
    def enter_process(self, process: ShellProcess) -> Iterator[None]:
        """Read the block as a child process, which changes nothing for its parent."""
        outer_process = self.process
        self.process = process
        with self.scope.enter_child():
            yield
        self.process = outer_process
