"""A node that is reached over the network. A job there gets the node's own environment, and the node may hang."""

from __future__ import annotations

import contextlib
import re
import shlex
import subprocess
import time
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence

from envcheck.core.agent import KEPT, KEPT_PREFIX
from envcheck.core.facts.target import Facts
from envcheck.core.filesystem import FileSystem
from envcheck.core.kinds import Tier
from envcheck.core.loader.host_libraries import GPU_MARKS
from envcheck.core.plan import Launch, Plan
from envcheck.errors import TargetError, UsageError
from envcheck.model.progress import Progress
from envcheck.targets.base import BaseTarget, silent
from envcheck.targets.transport.collector import Command, NotStarted
from envcheck.targets.transport.prefix import PrefixTarget, output_of
from envcheck.targets.transport.remote_shell import NoShell, RemoteCommand, start_and_wait

GREETING = 60.0  # seconds for a node to start a command, if --timeout is less
HANGS = (
    "Look for a stuck file system or a login script that waits, or take the node out of service. "
    "If it is only slow, raise --timeout."
)
_HAS_GPU = " || ".join(
    "{ " + " && ".join(f"[ -e {path} ]" for path in row) + "; }" for row in GPU_MARKS
)
_GREET = f"if {_HAS_GPU}; then echo envcheck-gpu; fi"
# A shell cannot set a variable of any other name, and bash not these few.
_EXPORTABLE = re.compile(
    r"(?!(E?UID|PPID|SHELLOPTS|BASHOPTS|BASH_VERSINFO)$)[A-Za-z_]\w*", re.ASCII
)
# The agent puts these back for the job. A shim such as pyenv's changes PATH on the way to the interpreter.
_KEEP = "".join(
    f'[ -z "${{{name}+set}}" ] || export {KEPT_PREFIX}{name}="${name}"; ' for name in KEPT
)


def in_sh(argv: Sequence[str], env: Mapping[str, str]) -> str:
    """Return a script for /bin/sh. It exports what it can, since the arguments of env(1) can be read by anyone."""
    exports = ""
    others = []
    for name, value in env.items():
        if _EXPORTABLE.fullmatch(name):
            exports += f"export {name}={shlex.quote(value)}; "
        else:
            others.append(f"{name}={value}")

    if others:
        argv = ["/usr/bin/env", "--", *others, *argv]
    return f"{exports}exec {shlex.join(argv)}"


class Remote(PrefixTarget):
    weight = 0.03

    def __init__(self, name: str, host: str, hostname: str = "", timeout: float = 0.0) -> None:
        super().__init__(name, Launch("node", {}, hostname=hostname, remote=True))
        self.host = host  # as the user or the scheduler calls it
        self.start_timeout = max(GREETING, timeout)
        self.start_seconds = 0.0  # how long its first command took
        self._greeted: tuple[bool, str] | None = None

    @abstractmethod
    def _shell(self) -> Command:
        """Return the command that has /bin/sh run `startup.SHELL_SCRIPT` on the node."""

    @abstractmethod
    def _unreached(self, status: int | None, said: str) -> str:
        """The cause and the fix, where no command ran. The status is None if it hung."""

    def _start_shell(self, command: Command) -> subprocess.Popen[bytes]:
        """Return the process once its shell is ready. Raises NoShell."""
        return start_and_wait(command, self.start_timeout)

    def _script(self, script: str) -> Command:
        """Return a command that runs a script on the node. Starting it raises TargetError if no shell answers."""
        command = self._shell()

        def start_shell() -> subprocess.Popen[bytes]:
            try:
                return self._start_shell(command)
            except NoShell as failure:
                raise TargetError(self._unreached(failure.status, failure.said)) from None

        return RemoteCommand(
            argv=command.argv, env=command.env, script=script, start_shell=start_shell
        )

    @property
    def default_tier(self) -> Tier:  # type: ignore[override]
        return "gpu" if self._may_use_gpus(self._greeting[0]) else "exec"

    def is_reached(self) -> bool:
        return not self._greeting[1]

    def _may_use_gpus(self, present: bool) -> bool:
        return present

    @property
    def _greeting(self) -> tuple[bool, str]:
        """Whether it has a GPU, and why it cannot be reached. A node that hangs is waited for only once."""
        if self._greeted is None:
            self._greeted = self._greet()
        return self._greeted

    def _greet(self) -> tuple[bool, str]:
        started = time.monotonic()
        try:
            output = output_of(self._script(_GREET), "", self.start_timeout)
        except TargetError as error:
            return False, str(error)
        if output.status is None:
            return False, self._unreached(None, output.stderr)

        self.start_seconds = time.monotonic() - started
        return "envcheck-gpu" in output.stdout, ""

    @contextlib.contextmanager
    def _command(
        self, argv: Sequence[str], blank: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> Iterator[Command]:
        if not self.is_reached():
            raise TargetError(self._greeting[1])
        unset = f"unset {' '.join(blank)}; " if blank else ""
        yield self._script(_KEEP + unset + in_sh(argv, env or {}))

    def _files(
        self, progress: Progress
    ) -> contextlib.AbstractContextManager[tuple[FileSystem, Launch]]:
        raise TargetError(
            "no Python 3.7 or later starts there, and a node's files cannot be read from here. "
            "Name one with --python, such as that of the job's conda environment."
        )

    def _loader_variables(self) -> list[str]:
        return [name for name in KEPT if name.startswith("LD_")]

    def _check_start(self, program: str, failure: NotStarted) -> None:
        """The greeting has shown that commands start there."""


class Absent(BaseTarget):
    """A node of a cluster that cannot be asked."""

    weight = 0.0

    def __init__(self, name: str, reason: str) -> None:
        self.name, self._reason = name, reason

    def _gather(self, plan: Plan, progress: Progress) -> Facts:
        raise TargetError(self._reason)

    def _run(self, argv: list[str], plan: Plan, input: str) -> subprocess.CompletedProcess[str]:
        raise TargetError(self._reason)


class Cluster(BaseTarget):
    """Nodes under one name. Where one target is needed, a cluster of one node will do."""

    @abstractmethod
    @contextlib.contextmanager
    def members(self, progress: Progress = silent) -> Iterator[Sequence[BaseTarget]]: ...

    def _gather(self, plan: Plan, progress: Progress) -> Facts:
        with self.members(progress) as members:
            return self._only(members)._gather(plan, progress)

    def _run(self, argv: list[str], plan: Plan, input: str) -> subprocess.CompletedProcess[str]:
        with self.members() as members:
            return self._only(members)._run(argv, plan, input)

    def _only(self, members: Sequence[BaseTarget]) -> BaseTarget:
        if len(members) > 1:
            raise UsageError(
                f"{self.name} has {len(members)} nodes, and this takes one, such as {members[0].name}."
            )
        return members[0]
