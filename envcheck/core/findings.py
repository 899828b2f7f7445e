"""What a rule says about one subject."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Iterable


class Outcome(str, Enum):
    """In the order in which reports show them."""

    FAIL = "fail"
    UNKNOWN = "unknown"
    WARN = "warn"
    WAIVED = "waived"
    SKIP = "skip"
    PASS = "pass"

    @property
    def rank(self) -> int:
        """0 for the worst."""
        return _RANKS[self]


_RANKS = {outcome: rank for rank, outcome in enumerate(Outcome)}


@dataclass(frozen=True)
class Finding:
    """One verdict. Target, rule, subject and host name it, and stay the same between runs."""

    rule: str
    subject: str
    outcome: Outcome
    message: str
    evidence: tuple[str, ...] = ()
    fix: str = ""
    # About something that the user asked for by name, where "could not tell" must stop the gate.
    declared: bool = False
    target: str = ""
    host: str | None = None
    # The plain names in a subject that lists several or decorates one, as "cudnn for torch" does. Waivers match these.
    subjects: tuple[str, ...] = ()

    def blocks(self, strict: bool = False) -> bool:
        """Whether this finding fails the run. Under `strict`, warnings do."""
        if self.outcome is Outcome.UNKNOWN:
            return self.declared or strict
        return self.outcome is Outcome.FAIL or (strict and self.outcome is Outcome.WARN)


def worst(findings: Iterable[Finding]) -> Finding:
    """Of equals, the first."""
    return min(findings, key=lambda found: found.outcome.rank)


def best(findings: Iterable[Finding]) -> Finding:
    return max(findings, key=lambda found: found.outcome.rank)
