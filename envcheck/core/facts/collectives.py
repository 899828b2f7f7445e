"""All-reduces that were really run. Rank r gives r + 1, so n ranks must each get n (n + 1) / 2."""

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
    """What one process, or one GPU, last said."""

    step: str = ""  # the call that it had come to
    rank: int | None = None
    size: int | None = None  # of the world that it saw
    sum: float | None = None  # the first element of its result
    uniform: bool = True  # the other elements agree with the first
    error: str = ""
    node: str = ""  # where it ran, in an all-reduce across nodes


@dataclass(frozen=True)
class Run:
    kind: str = ""  # mpi, nccl, rccl, or the package of a framework
    variant: str = ""  # of MPI: host, cuda or rocm. Of a framework: its backend or its module
    entries: tuple[str, ...] = ()  # labels of the entry points that it stands for
    library: str = ""
    launcher: str = ""  # as a job would call it
    expected: int = 2  # ranks
    ranks: tuple[Rank, ...] = ()
    ended: RunEnd = "skipped"
    detail: str = ""  # the exit status, signal, deadline or reason
    output: str = ""  # kept only if it did not work
    seconds: float = 0.0
    network: str = ""  # that NCCL chose for traffic between nodes, such as IB or Socket
    transports: tuple[str, ...] = ()  # that NCCL connected these GPUs with, such as P2P or SHM
    bandwidth: float | None = None  # of the bus, in GB/s
    provider: str = ""  # that a libfabric plugin chose, such as efa or tcp

    @property
    def total(self) -> int:
        return self.expected * (self.expected + 1) // 2

    @property
    def one_world(self) -> bool:
        seen = [(each.rank, each.size) for each in self.ranks]
        return len(seen) == self.expected and set(seen) == {
            (rank, self.expected) for rank in range(self.expected)
        }

    @property
    def worked(self) -> bool:
        right = all(
            each.step == "done" and each.sum == self.total and each.uniform for each in self.ranks
        )
        return self.one_world and right and bool(self.ranks)

    @property
    def failed(self) -> bool:
        return self.ended not in ("skipped", "no-gpu") and not self.worked


@dataclass(frozen=True)
class CollectiveConfig:
    """How this machine would take part in an all-reduce with others. The first five fields are as in a `Run`."""

    kind: str = ""
    variant: str = ""
    entries: tuple[str, ...] = ()
    library: str = ""
    launcher: str = ""
    python: str = ""  # that runs the probe
    task: str = "{}"  # the probe's request

    @property
    def on_gpu(self) -> bool:
        return self.kind in ("nccl", "rccl") or self.variant == "nccl"

    @property
    def is_open_mpi(self) -> bool:
        return bool(json.loads(self.task).get("abi") == "openmpi")


@dataclass(frozen=True)
class Collectives:
    runs: tuple[Run, ...] = ()
    adapters: bool = False  # the device files of a fabric's adapters are there
    ways: tuple[CollectiveConfig, ...] = ()

    def of_kind(self, *kinds: str) -> list[Run]:
        return [run for run in self.runs if run.kind in kinds]
