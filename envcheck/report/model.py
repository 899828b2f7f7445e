"""The result of a run, and its JSON form."""

from dataclasses import dataclass
from typing import Any

from envcheck.core.facts import Facts
from envcheck.core.findings import Finding, Outcome
from envcheck.core.records import decode, encode
from envcheck.errors import TargetError

SCHEMA = 1
_EXIT_STATUS = {"pass": 0, "fail": 1, "error": TargetError.exit_status}


@dataclass(frozen=True)
class Inspected:
    name: str
    id: str | None
    facts: Facts | None  # None if it could not be inspected
    hosts: tuple[str, ...] = ()  # on which it was judged

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "id": self.id, "tier": self.facts and self.facts.tier, "facts": encode(self.facts)}


@dataclass(frozen=True)
class Report:
    targets: tuple[Inspected, ...]
    findings: tuple[Finding, ...]
    strict: bool = False

    @property
    def verdict(self) -> str:
        if any(target.facts is None for target in self.targets):
            return "error"
        return "fail" if any(found.blocks(self.strict) for found in self.findings) else "pass"

    @property
    def exit_status(self) -> int:
        return _EXIT_STATUS[self.verdict]

    def on_host(self, target: Inspected, host: str) -> tuple[str, list[Finding]]:
        """A host's verdict, and what is not well on it. What fails on every host fails on this one."""
        own = [found for found in self.ordered() if found.target == target.name and found.host in (host, None)]
        blocking = [found for found in own if found.blocks(self.strict)]
        doubts = [found for found in own if found.host and found.outcome in (Outcome.WARN, Outcome.UNKNOWN)]
        if not blocking:
            return "pass", doubts
        return "unknown" if all(found.outcome is Outcome.UNKNOWN for found in blocking) else "fail", blocking

    def ordered(self) -> list[Finding]:
        """What fails the run first, then by outcome."""
        return sorted(self.findings, key=lambda found: (not found.blocks(), list(Outcome).index(found.outcome)))

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "verdict": self.verdict,
            "strict": self.strict,
            "findings": encode(self.ordered()),
            "targets": [{**target.to_json(), "hosts": self._verdicts(target)} for target in self.targets],
        }

    def _verdicts(self, target: Inspected) -> dict[str, str]:
        return {host: self.on_host(target, host)[0] for host in target.hosts}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Report":
        targets = (
            Inspected(each["name"], each["id"], each["facts"] and decode(Facts, each["facts"]), tuple(each["hosts"]))
            for each in data["targets"]
        )
        return cls(tuple(targets), tuple(decode(Finding, found) for found in data["findings"]), data["strict"])
