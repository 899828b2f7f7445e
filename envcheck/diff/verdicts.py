"""Findings that are new or gone. One counts as either only if the other side could have had it."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import date
from typing import NamedTuple

from envcheck.core.engine import Registry
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, Outcome
from envcheck.core.kinds import Tier
from envcheck.diff.sides import Pair, Side, at_tier
from envcheck.model.report import urgency
from envcheck.rules.builtin import RULES
from envcheck.rules.engine.tags import Tag
from envcheck.rules.engine.waivers import apply_waivers
from envcheck.rules.evaluation import evaluate

Name = tuple[str, str, str | None]


class Verdicts(NamedTuple):
    new: tuple[Finding, ...]
    gone: tuple[Finding, ...]
    unmatched: tuple[Finding, ...]
    standing: tuple[Finding, ...]


class _Judged:
    def __init__(self, side: Side, rules: Registry, tier: Tier, asked_tier: Tier | None) -> None:
        self.found = _judge(side, rules, side.facts, asked_tier)
        # What it would have been at the tier of the other side
        self.shallow = (
            self.found
            if side.facts.tier == tier
            else _judge(side, rules, at_tier(side.facts, tier), None)
        )
        self.complaints = {
            name: found for name, found in self.found.items() if found.blocks(strict=True)
        }
        self.gaps = {gap.subject for gap in side.facts.gaps}
        self._doubts = {
            name[1:] for name, found in self.found.items() if found.outcome is Outcome.UNKNOWN
        }

    def is_known_to_lack(self, name: Name, other: "_Judged") -> bool:
        """Whether it is really free of a complaint of the other side."""
        own, there = self.found.get(name), other.shallow.get(name)
        if (
            there is None
            or there.outcome is not other.found[name].outcome
            or there.outcome is Outcome.UNKNOWN
        ):
            return False
        if name in self.shallow and self.shallow[name].outcome is there.outcome:
            return False
        if own is not None:
            return own.outcome not in (Outcome.UNKNOWN, Outcome.SKIP)
        return name[1:] not in self._doubts and self.gaps <= other.gaps


def verdicts(pair: Pair, rules: Registry, asked_tier: Tier | None = None) -> Verdicts:
    old, now = (_Judged(side, rules, pair.tier, asked_tier) for side in pair)
    new, unmatched, standing = [], [], []
    for name, found in now.complaints.items():
        was = old.complaints.get(name)
        if was and (
            was.outcome is found.outcome
            or (was.outcome is Outcome.FAIL and found.outcome is Outcome.WARN)
        ):
            standing.append(found)
        elif not pair.other_jobs and old.is_known_to_lack(name, now):
            new.append(found)
        else:
            unmatched.append(found)
    gone = (
        found
        for name, found in old.complaints.items()
        if name not in now.complaints and not pair.other_jobs and now.is_known_to_lack(name, old)
    )
    return Verdicts(*map(_ordered, (new, gone, unmatched, standing)))


def _judge(
    side: Side, rules: Registry, facts: Facts, asked_tier: Tier | None
) -> dict[Name, Finding]:
    """Each node is its own host, under a name of its own, so a host counts only if it is declared."""
    findings = [
        replace(found, target=side.name)
        for found in evaluate(
            facts, side.matrix, rules=rules, asked_tier=asked_tier, is_saved=side.is_saved
        )
    ]
    waived = apply_waivers(findings, side.matrix.waive, date.today())[: len(findings)]
    return {
        (f.rule, f.subject, f.host if side.matrix.hosts else None): f
        for f in reversed(_ordered(waived))
    }


def _ordered(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(
        sorted(findings, key=lambda found: (urgency(found), is_of_the_matrix(found), found.rule))
    )


def is_of_the_matrix(found: Finding) -> bool:
    """Such a finding says that a version moved, where the others say that something broke."""
    return RULES.has_tag(found.rule, Tag.VERSIONS)
