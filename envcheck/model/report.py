"""The result of a run, and its JSON form."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, Outcome
from envcheck.core.records import decode, encode
from envcheck.errors import TargetError
from envcheck.model.stored_findings import finding_from_json, finding_to_json

SCHEMA = 1
NODES = "nodes"  # the target of a finding about the nodes that belong to no group
Verdict = Literal["pass", "fail", "error"]
HostVerdict = Literal["pass", "fail", "unknown"]

_EXIT_STATUS = {"pass": 0, "fail": 1, "error": TargetError.exit_status}
_LABELS = ("group", "digest", "origin", "error")


@dataclass(frozen=True)
class Inspected:
    name: str  # no other target of the run has it
    id: str | None
    facts: Facts | None  # None if it could not be inspected
    hosts: tuple[str, ...] = ()  # on which it was judged
    group: str | None = None  # the name of the cluster whose node it is
    digest: str | None = None  # of the manifest, as a registry knows it
    origin: str | None = None  # of saved facts: the name of the target that they were gathered from
    error: str | None = None  # why there are no facts

    @property
    def fleet(self) -> str | None:
        """The name of the nodes that it is compared and folded with; None if it is no node."""
        is_node = (
            self.facts.system.kind == "node"
            if self.facts
            else self.name.startswith(("ssh://", "slurm://"))
        )
        return self.group or (NODES if is_node else None)

    def to_json(self) -> dict[str, Any]:
        labels = {label: getattr(self, label) for label in _LABELS}
        tier = self.facts and self.facts.tier
        return {
            "name": self.name,
            "id": self.id,
            "tier": tier,
            **labels,
            "facts": encode(self.facts),
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Inspected":
        facts = data["facts"] and decode(Facts, data["facts"])
        return cls(
            data["name"], data["id"], facts, tuple(data.get("hosts", ())), *map(data.get, _LABELS)
        )


@dataclass(frozen=True)
class Report:
    """A finding's target is the name of one of `targets`, or of a set of them, or "" for the matrix itself."""

    targets: tuple[Inspected, ...]
    findings: tuple[Finding, ...]
    strict: bool = False

    @cached_property
    def verdict(self) -> Verdict:
        if any(target.facts is None for target in self.targets):
            return "error"
        return "fail" if any(found.blocks(self.strict) for found in self.findings) else "pass"

    @property
    def exit_status(self) -> int:
        return _EXIT_STATUS[self.verdict]

    def ordered(self) -> list[Finding]:
        """What fails the run first, then by outcome."""
        return sorted(self.findings, key=urgency)

    @cached_property
    def by_target(self) -> dict[str, list[Finding]]:
        """The findings under the name of their target, each list in order."""
        index: dict[str, list[Finding]] = {}
        for found in self.ordered():
            index.setdefault(found.target, []).append(found)
        return index

    def about(self, name: str) -> list[Finding]:
        return self.by_target.get(name, [])

    def verdict_of(self, target: Inspected) -> Verdict:
        if target.facts is None:
            return "error"
        return (
            "fail"
            if any(found.blocks(self.strict) for found in self.about(target.name))
            else "pass"
        )

    def on_host(self, target: Inspected, host: str) -> tuple[HostVerdict, list[Finding]]:
        """Return a host's verdict, and what is not well on it.

        What fails on every host fails on this one. A host with an `unknown` of its own is never a pass, even where
        the run is one.
        """
        own = [found for found in self.about(target.name) if found.host in (host, None)]
        blocking = [found for found in own if found.blocks(self.strict)]
        doubts = [
            found
            for found in own
            if found.host and found.outcome in (Outcome.WARN, Outcome.UNKNOWN)
        ]
        if not blocking:
            is_unknown = any(found.outcome is Outcome.UNKNOWN for found in doubts)
            return "unknown" if is_unknown else "pass", doubts
        return "unknown" if all(
            found.outcome is Outcome.UNKNOWN for found in blocking
        ) else "fail", blocking

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "verdict": self.verdict,
            "strict": self.strict,
            "findings": [finding_to_json(finding) for finding in self.ordered()],
            "targets": [
                {**target.to_json(), "hosts": self._verdicts(target)} for target in self.targets
            ],
        }

    def _verdicts(self, target: Inspected) -> dict[str, str]:
        return {host: self.on_host(target, host)[0] for host in target.hosts}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Report":
        targets = tuple(map(Inspected.from_json, data["targets"]))
        return cls(targets, tuple(map(finding_from_json, data["findings"])), data["strict"])


def urgency(found: Finding) -> tuple[bool, int]:
    """The key by which findings are put in order."""
    return not found.blocks(), found.outcome.rank
