"""The pinned cases in tests/unit/rules/pinned: facts, a matrix, and every finding that they give.

There is one file for each rule. The facts were gathered from real roots, and cut down to what the findings need.
"""

import json
from pathlib import Path
from typing import NamedTuple

from envcheck.core.facts.target import Facts
from envcheck.core.records import decode
from envcheck.matrix.document import tomllib
from envcheck.matrix.files import merged
from envcheck.matrix.place import KeyLocation

DIRECTORY = Path(__file__).parents[1] / "unit/rules/pinned"


class Pinned(NamedTuple):
    rule: str
    name: str
    facts: Facts
    matrix: object
    asked_tier: str | None
    findings: list[str]

    def __str__(self):
        return f"{self.rule}, {self.name}"


def load_pinned():
    cases = []
    for path in sorted(DIRECTORY.glob("*.json")):
        for case in json.loads(path.read_text("utf-8")):
            table = tomllib.loads(case.get("matrix", ""))
            matrix = merged("pinned", [(table, KeyLocation(path.name))])
            facts = decode(Facts, case["facts"])
            cases.append(
                Pinned(path.stem, case["case"], facts, matrix, case.get("tier"), case["findings"])
            )

    return cases


def name_of(finding):
    """Return a finding as the files spell it."""
    name = f"{finding.outcome.value} {finding.rule} {finding.subject}"
    return f"{name} on {finding.host}" if finding.host else name


PINNED = load_pinned()
