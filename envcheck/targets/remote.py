"""A node that is reached over the network. A job there gets the node's own environment, and the node may hang."""

from __future__ import annotations

import contextlib
import shlex
import subprocess
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence

from envcheck.core.agent import KEPT, KEPT_PREFIX
from envcheck.core.facts import Facts
from envcheck.core.knowledge.drivers import GPU_MARKS
from envcheck.core.plan import Launch, Plan
from envcheck.core.tree import Tree
from envcheck.errors import TargetError, UsageError
from envcheck.targets.base import Target, silent
from envcheck.targets.prefix import PrefixTarget, output_of
from envcheck.targets.transport import Command, NotStarted, Progress

GREETING = 60.0  # seconds for a node to run its first command
HANGS = "Look for a stuck file system or a login script that waits, or take the node out of service."
_HAS_GPU = " || ".join("{ " + " && ".join(f"[ -e {path} ]" for path in row) + "; }" for row in GPU_MARKS)
_GREET = f"echo; if {_HAS_GPU}; then echo envcheck-gpu; fi; echo envcheck-reached"
# The agent puts these back for the job. A shim such as pyenv's changes PATH on the way to the interpreter.
_KEEP = "".join(f'[ -z "${{{name}+set}}" ] || export {KEPT_PREFIX}{name}="${name}"; ' for name in KEPT)


def in_sh(argv: Sequence[str], env: Mapping[str, str]) -> str:
    """A line for /bin/sh. Only env(1) can set a variable of any name."""
    settings = ["/usr/bin/env", "--", *(f"{name}={value}" for name, value in env.items())] if env else []
    return f"exec {shlex.join([*settings, *argv])}"


class Remote(PrefixTarget):
    weight = 0.03

    def __init__(self, name: str, host: str, hostname: str = "") -> None:
        super().__init__(name, Launch("node", {}, hostname=hostname, remote=True))
        self.host = host  # as the user or the scheduler calls it
        self._greeted: tuple[bool, str] | None = None

    @abstractmethod
    def _shell(self, script: str) -> Command:
        """A script, run by /bin/sh on the node."""

    @abstractmethod
    def _unreached(self, status: int | None, said: str) -> str:
        """The cause and the fix, where the first command did not run. The status is None if it hung."""

    @property
    def default_tier(self) -> str:  # type: ignore[override]
        return "gpu" if self._may_use_gpus(self._greeting[0]) else "exec"

    def is_reached(self) -> bool:
        return not self._greeting[1]

    def _may_use_gpus(self, present: bool) -> bool:
        return present

    @property
    def _greeting(self) -> tuple[bool, str]:
        """Whether it has a GPU, and why it cannot be reached. A node that hangs is waited for only once."""
        if self._greeted is None:
            output = output_of(self._shell(_GREET), "", GREETING)
            lines = output.stdout.splitlines()
            trouble = "" if "envcheck-reached" in lines else self._unreached(output.status, output.stderr)
            self._greeted = "envcheck-gpu" in lines, trouble
        return self._greeted

    @contextlib.contextmanager
    def _command(
        self, argv: Sequence[str], blank: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> Iterator[Command]:
        if not self.is_reached():
            raise TargetError(self._greeting[1])
        unset = f"unset {' '.join(blank)}; " if blank else ""
        yield self._shell(_KEEP + unset + in_sh(argv, env or {}))

    def _files(self, progress: Progress) -> contextlib.AbstractContextManager[tuple[Tree, Launch]]:
        raise TargetError(
            "no Python 3.7 or later starts there, and a node's files cannot be read from here. "
            "Name one with --python, such as that of the job's conda environment."
        )

    def _loader_variables(self) -> list[str]:
        return [name for name in KEPT if name.startswith("LD_")]

    def _check_start(self, program: str, failure: NotStarted) -> None:
        """The greeting has shown that commands start there."""


class Absent(Target):
    """A node of a cluster that cannot be asked."""

    weight = 0.0

    def __init__(self, name: str, reason: str) -> None:
        self.name, self._reason = name, reason

    def _gather(self, plan: Plan, progress: Progress) -> Facts:
        raise TargetError(self._reason)

    def _run(self, argv: list[str], plan: Plan, input: str) -> subprocess.CompletedProcess[str]:
        raise TargetError(self._reason)


class Cluster(Target):
    """Nodes under one name. Where one target is needed, a cluster of one node will do."""

    @abstractmethod
    @contextlib.contextmanager
    def members(self, progress: Progress = silent) -> Iterator[Sequence[Target]]: ...

    def _gather(self, plan: Plan, progress: Progress) -> Facts:
        with self.members(progress) as members:
            return self._only(members)._gather(plan, progress)

    def _run(self, argv: list[str], plan: Plan, input: str) -> subprocess.CompletedProcess[str]:
        with self.members() as members:
            return self._only(members)._run(argv, plan, input)

    def _only(self, members: Sequence[Target]) -> Target:
        if len(members) > 1:
            raise UsageError(f"{self.name} has {len(members)} nodes, and this takes one, such as {members[0].name}.")
        return members[0]
