"""The pinned cases in tests/unit/rules/pinned: facts, a matrix, and every finding that they give.

A file holds the cases of one rule. The facts were gathered from real roots, and cut down to what
the findings need.
"""

import json
from pathlib import Path
from typing import NamedTuple

from envcheck.core.facts.target import Facts
from envcheck.core.records import decode
from tests.support.rules import matrix_of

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


def read_cases(rule):
    """Return the cases of a rule, as JSON."""
    return json.loads((DIRECTORY / f"{rule}.json").read_text("utf-8"))


def decode_case(rule, case):
    matrix = matrix_of(case.get("matrix", ""))
    facts = decode(Facts, case["facts"])
    return Pinned(rule, case["case"], facts, matrix, case.get("tier"), case["findings"])


def load_pinned():
    rules = [path.stem for path in sorted(DIRECTORY.glob("*.json"))]
    return [decode_case(rule, case) for rule in rules for case in read_cases(rule)]


def name_of(finding):
    """Return a finding as the files spell it."""
    name = f"{finding.outcome.value} {finding.rule} {finding.subject}"
    return f"{name} on {finding.host}" if finding.host else name


PINNED = load_pinned()
