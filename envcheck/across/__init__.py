"""What can be seen only across nodes or containers: whether they can run one job together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from envcheck.core.facts import Facts
from envcheck.core.findings import Finding
from envcheck.core.plan import Plan
from envcheck.matrix import Matrix
from envcheck.targets import Progress, Target


class Gathered(NamedTuple):
    group: str  # the name that the user typed
    target: Target
    facts: Facts


def judge(gathered: Sequence[Gathered], plan: Plan, matrix: Matrix, progress: Progress) -> list[Finding]:
    """Called once in a run, while the members are open. A finding's target is the name of its group or set."""
    return []
