"""The record of one all-reduce across nodes."""

from dataclasses import dataclass

from envcheck.core.facts.collectives import CollectiveConfig, Run


@dataclass(frozen=True)
class Logins:
    """The result of logging in over ssh from the launcher's node to the others."""

    origin: str
    port: int | None
    refused: dict[str, str]  # ssh's reason by node; empty for one that has no address


@dataclass(frozen=True)
class Round:
    """The attempts at an all-reduce on one group of nodes."""

    nodes: tuple[str, ...]
    runs: tuple[Run, ...]  # one for each launcher that was tried

    @property
    def best_run(self) -> Run:
        """The last run if its ranks found each other, or else the first."""
        last = self.runs[-1]
        if last.one_world:
            return last
        return self.runs[0]


@dataclass(frozen=True)
class AllReduceResult:
    """What came of trying one way to communicate across the nodes of a job."""

    config: CollectiveConfig
    is_used: bool  # something shows that the job communicates this way
    nodes: tuple[str, ...]  # those that can take part
    logins: Logins | None = None
    rounds: tuple[Round, ...] = ()
    skip_reason: str = ""  # why it was not tried
    lost_reason: str = ""  # a node stopped answering before the ranks were started
