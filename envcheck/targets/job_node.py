"""What an all-reduce across nodes needs from a container, an ssh host or a Slurm node."""

from collections.abc import Sequence
from typing import Protocol

from envcheck.targets.transport.process import Command


class Scheduler(Protocol):
    """A scheduler's allocation. The nodes that share one form a job, and it starts their ranks."""

    @property
    def options(self) -> tuple[str, ...]:
        """The user's options for each step."""

    @property
    def gpus_per_node(self) -> int:
        """How many GPUs the job was given on each node."""

    def build_step_command(
        self, nodes: Sequence[str], argv: Sequence[str], mpi: str | None = "none"
    ) -> Command:
        """Return the command that runs one task on each node.

        If `mpi` is None, the site's default MPI plugin is used.
        """


class JobNode(Protocol):
    """A target as one node of a job."""

    @property
    def host(self) -> str:
        """The node's name, as the user or the scheduler gives it."""

    @property
    def ssh_port(self) -> int | None:
        """The port at which envcheck reaches the node, if the user named one."""

    @property
    def scheduler(self) -> Scheduler | None:
        """The allocation that starts the node's ranks, or None if a launcher does so over ssh."""

    @property
    def hardware(self) -> str:
        """A few words that tell the node from other kinds of node in the same target."""

    @property
    def start_seconds(self) -> float:
        """How long a rank takes to start there, where that counts against the ranks' own time."""

    def address(self) -> str | None:
        """Return the address at which other nodes reach this one, or None if only it can tell."""
