"""The record of one all-reduce across nodes."""

from dataclasses import dataclass

from envcheck.core.facts.collectives import CollectiveConfig, Run


@dataclass(frozen=True)
class Logins:
    origin: str
    port: int | None
    refused: dict[str, str]  # ssh's reason by node; empty for one that has no address


@dataclass(frozen=True)
class Round:
    nodes: tuple[str, ...]
    runs: tuple[Run, ...]  # one for each launcher that was tried

    @property
    def run(self) -> Run:
        """The one that got furthest, or else the first."""
        return self.runs[-1] if self.runs[-1].one_world else self.runs[0]


@dataclass(frozen=True)
class AllReduceResult:
    way: CollectiveConfig
    used: bool  # something shows that the job communicates this way
    nodes: tuple[str, ...]  # that can take part
    logins: Logins | None = None
    rounds: tuple[Round, ...] = ()
    skipped: str = ""
    lost: str = ""  # a node stopped answering before the ranks were started
