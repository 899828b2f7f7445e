"""What differs between two targets, and its JSON form."""

from dataclasses import dataclass
from typing import Any

from envcheck.core.findings import Finding
from envcheck.core.records import encode
from envcheck.model.report import InspectedTarget
from envcheck.model.stored_findings import finding_to_json

SCHEMA = 1
# The heading of each topic. Where no finding points at a change, this is the order of suspicion.
TOPIC_TITLES = {
    "component": "Components",
    "library": "Which copy loads",
    "driver": "Driver",
    "gpu": "GPU coverage",
    "entry-point": "Entry points",
    "variable": "Variables",
    "system": "System",
    "package": "Packages",
}
_RANKING_FIELDS = ("related_names", "is_routine")  # of a `Change`, and left out of its JSON


@dataclass(frozen=True)
class Change:
    """One thing that differs between the two targets."""

    topic: str  # a key of TOPIC_TITLES
    subject: str
    before: str | None  # None is "not there"
    after: str | None
    details: tuple[str, ...] = ()
    # The subjects, paths and packages by which a finding would name it, besides `subject`
    related_names: tuple[str, ...] = ()
    is_routine: bool = False  # it is seldom a cause: an addition, or a later patch release
    findings: tuple[str, ...] = ()  # the new ones that name it, as rule and subject

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in encode(self).items() if key not in _RANKING_FIELDS}


@dataclass(frozen=True)
class NotCompared:
    """Something that may have changed, and could not be compared."""

    subject: str
    reason: str


@dataclass(frozen=True)
class Difference:
    """The result of comparing two targets: the changes, and how their findings differ."""

    before: InspectedTarget
    after: InspectedTarget
    changes: tuple[Change, ...]  # the likeliest cause first
    new: tuple[Finding, ...]
    gone: tuple[Finding, ...]
    unmatched: tuple[Finding, ...]  # of `after`, on points where `before` could not be judged
    standing: tuple[Finding, ...]  # of both
    not_compared: tuple[NotCompared, ...]
    strict: bool = False

    @property
    def exit_status(self) -> int:
        """1 if `after` fails in a way that `before` is not known to, and otherwise 0."""
        return int(any(finding.blocks(self.strict) for finding in self.new + self.unmatched))

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "verdict": "fail" if self.exit_status else "pass",
            "before": _target_to_json(self.before),
            "after": _target_to_json(self.after),
            "changes": [change.to_json() for change in self.changes],
            "findings": {
                "new": list(map(finding_to_json, self.new)),
                "gone": list(map(finding_to_json, self.gone)),
                "unmatched": list(map(finding_to_json, self.unmatched)),
                "standing": list(map(finding_to_json, self.standing)),
            },
            "not_compared": encode(self.not_compared),
        }


def _target_to_json(target: InspectedTarget) -> dict[str, str | None]:
    return {
        "name": target.name,
        "id": target.id,
        "tier": target.facts.tier if target.facts else None,
    }
