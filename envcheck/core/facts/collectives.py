"""The all-reduces that were run.

Rank r contributes r + 1, so with n ranks, each must get the sum n (n + 1) / 2.
"""

from __future__ import annotations

import json
from dataclasses import dataclass

from envcheck.core.compat import Literal

RunEnd = Literal[
    "exit",
    "crash",
    "hang",
    "slow",  # it was still at work when the time was up
    "skipped",  # it could not be run here
    "no-gpu",  # the driver shows none
]


@dataclass(frozen=True)
class Rank:
    """The last report of one process, or one GPU, in an all-reduce."""

    step: str = ""  # the call that it had reached
    rank: int | None = None
    size: int | None = None  # of the world that it saw
    sum: float | None = None  # the first element of its result
    uniform: bool = True  # the other elements agree with the first
    error: str = ""
    node: str = ""  # where it ran, in an all-reduce across nodes


@dataclass(frozen=True)
class Run:
    """One all-reduce that was run, and its result."""

    kind: str = ""  # mpi, nccl, rccl, or the package of a framework
    variant: str = ""  # of MPI: host, cuda or rocm. Of a framework: its backend or its module
    entries: tuple[str, ...] = ()  # labels of the entry points that it stands for
    library: str = ""
    launcher: str = ""  # as a job would call it
    expected: int = 2  # the number of ranks
    ranks: tuple[Rank, ...] = ()
    ended: RunEnd = "skipped"
    detail: str = ""  # the exit status, signal, deadline or reason
    output: str = ""  # kept only if it did not work
    seconds: float = 0.0
    network: str = ""  # the one that NCCL chose for traffic between nodes, such as IB or Socket
    transports: tuple[str, ...] = ()  # how NCCL connected these GPUs, such as P2P or SHM
    bandwidth: float | None = None  # of the bus, in GB/s
    provider: str = ""  # the one that a libfabric plugin chose, such as efa or tcp

    @property
    def total(self) -> int:
        """The sum that every rank must get."""
        return self.expected * (self.expected + 1) // 2

    @property
    def one_world(self) -> bool:
        """Whether each rank reported once, and saw a world of the expected size."""
        reported = [(rank.rank, rank.size) for rank in self.ranks]
        if len(reported) != self.expected:
            return False
        return set(reported) == {(number, self.expected) for number in range(self.expected)}

    @property
    def worked(self) -> bool:
        """Whether all ranks joined one world and got the right sum."""
        if not self.ranks or not self.one_world:
            return False
        return all(
            rank.step == "done" and rank.sum == self.total and rank.uniform for rank in self.ranks
        )

    @property
    def failed(self) -> bool:
        """Whether it was run and did not work."""
        return self.ended not in ("skipped", "no-gpu") and not self.worked


@dataclass(frozen=True)
class CollectiveConfig:
    """How this machine would take part in an all-reduce with others.

    The first five fields are as in a `Run`.
    """

    kind: str = ""
    variant: str = ""
    entries: tuple[str, ...] = ()
    library: str = ""
    launcher: str = ""
    python: str = ""  # the interpreter that runs the probe
    task: str = "{}"  # the probe's request

    @property
    def on_gpu(self) -> bool:
        return self.kind in ("nccl", "rccl") or self.variant == "nccl"

    @property
    def is_open_mpi(self) -> bool:
        return bool(json.loads(self.task).get("abi") == "openmpi")


@dataclass(frozen=True)
class Collectives:
    """The all-reduces that were run on the target, and those that it could run with others."""

    runs: tuple[Run, ...] = ()
    adapters: bool = False  # the device files of a fabric's adapters are there
    ways: tuple[CollectiveConfig, ...] = ()

    def of_kind(self, *kinds: str) -> list[Run]:
        return [run for run in self.runs if run.kind in kinds]
