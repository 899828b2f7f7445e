"""What differs between two targets, and its JSON form."""

from dataclasses import dataclass
from typing import Any

from envcheck.core.findings import Finding
from envcheck.core.records import encode
from envcheck.model.report import Inspected
from envcheck.model.stored_findings import finding_to_json

SCHEMA = 1
# Where no finding points at a change, this is the order of suspicion.
TOPICS = {
    "component": "Components",
    "library": "Which copy loads",
    "driver": "Driver",
    "gpu": "GPU coverage",
    "entry-point": "Entry points",
    "variable": "Variables",
    "system": "System",
    "package": "Packages",
}


@dataclass(frozen=True)
class Change:
    topic: str
    subject: str
    before: str | None  # None is "not there"
    after: str | None
    details: tuple[str, ...] = ()
    clues: tuple[
        str, ...
    ] = ()  # the subjects, paths and packages by which a finding would name it, beside `subject`
    routine: bool = False  # it is seldom a cause: an addition, or a later patch release
    findings: tuple[str, ...] = ()  # the new ones that name it, as rule and subject

    def to_json(self) -> dict[str, Any]:
        return {
            key: value for key, value in encode(self).items() if key not in ("clues", "routine")
        }


@dataclass(frozen=True)
class Unseen:
    """Something that may have changed, and could not be compared."""

    subject: str
    reason: str


@dataclass(frozen=True)
class Difference:
    before: Inspected
    after: Inspected
    changes: tuple[Change, ...]  # the likeliest cause first
    new: tuple[Finding, ...]
    gone: tuple[Finding, ...]
    unmatched: tuple[
        Finding, ...
    ]  # of `after`, where `before` could not be judged on the same point
    standing: tuple[Finding, ...]  # of both
    unseen: tuple[Unseen, ...]
    strict: bool = False

    @property
    def exit_status(self) -> int:
        return int(any(found.blocks(self.strict) for found in self.new + self.unmatched))

    def to_json(self) -> dict[str, Any]:
        kinds = ("new", "gone", "unmatched", "standing")
        return {
            "schema": SCHEMA,
            "verdict": "fail" if self.exit_status else "pass",
            "before": _side(self.before),
            "after": _side(self.after),
            "changes": [change.to_json() for change in self.changes],
            "findings": {kind: list(map(finding_to_json, getattr(self, kind))) for kind in kinds},
            "not_compared": encode(self.unseen),
        }


def _side(target: Inspected) -> dict[str, str | None]:
    return {
        "name": target.name,
        "id": target.id,
        "tier": target.facts.tier if target.facts else None,
    }
