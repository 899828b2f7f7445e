"""What an all-reduce across nodes needs of a target. Containers, ssh hosts and Slurm nodes offer it."""

from collections.abc import Sequence
from typing import Protocol

from envcheck.targets.transport.collector import Command


class Scheduler(Protocol):
    """One allocation. Nodes that share one are a job, and it starts their ranks."""

    @property
    def options(self) -> tuple[str, ...]:
        """The user's options for each step."""

    @property
    def gpus_each(self) -> int:
        """How many GPUs the job was given on each node."""

    def step(self, nodes: Sequence[str], argv: Sequence[str], mpi: str | None = "none") -> Command:
        """Return the command that runs one task on each node. With `mpi` None, the site's choice holds."""


class JobNode(Protocol):
    @property
    def host(self) -> str:
        """Its name, as the user or the scheduler gives it."""

    @property
    def ssh_port(self) -> int | None:
        """The port at which envcheck reaches it, if the user named one."""

    @property
    def scheduler(self) -> Scheduler | None:
        """What starts its ranks, if that is no launcher over ssh."""

    @property
    def hardware(self) -> str:
        """A few words that tell it from other kinds of node under the same name."""

    @property
    def start_seconds(self) -> float:
        """How long it takes to start a rank there, where that counts against the ranks' own time."""

    def address(self) -> str | None:
        """Return the address at which other nodes reach it, or None if only the node itself can tell."""
