"""Sorts the findings of two targets into new, gone and shared.

A finding counts as new or gone only if the other side could have had it.
"""

from collections.abc import Iterable
from dataclasses import replace
from datetime import date
from typing import NamedTuple

from envcheck.core.engine import Registry
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, Outcome
from envcheck.core.kinds import Tier
from envcheck.diff.sides import Pair, Side, limit_to_tier
from envcheck.model.report import urgency_key
from envcheck.rules.builtin import RULES
from envcheck.rules.engine.tags import Tag
from envcheck.rules.engine.waivers import apply_waivers
from envcheck.rules.evaluation import evaluate


class ComparedFindings(NamedTuple):
    """The findings of two targets, sorted as in `Difference`."""

    new: tuple[Finding, ...]
    gone: tuple[Finding, ...]
    unmatched: tuple[Finding, ...]
    standing: tuple[Finding, ...]


class _FindingKey(NamedTuple):
    """What makes a finding on one side the same as one on the other."""

    rule: str
    subject: str
    host: str | None


class _EvaluatedSide:
    """The findings of one target."""

    def __init__(
        self, side: Side, rules: Registry, common_tier: Tier, asked_tier: Tier | None
    ) -> None:
        self.findings = _evaluate_side(side, rules, side.facts, asked_tier)
        self.gap_subjects = {gap.subject for gap in side.facts.gaps}

        # What the findings would have been at the tier of the other side
        self.at_common_tier = self.findings
        if side.facts.tier != common_tier:
            limited_facts = limit_to_tier(side.facts, common_tier)
            self.at_common_tier = _evaluate_side(side, rules, limited_facts, asked_tier=None)

        self.problems: dict[_FindingKey, Finding] = {}  # what fails the run under --strict
        self._unknown_subjects: set[tuple[str, str | None]] = set()  # each with its host
        for key, finding in self.findings.items():
            if finding.blocks(strict=True):
                self.problems[key] = finding
            if finding.outcome is Outcome.UNKNOWN:
                self._unknown_subjects.add((key.subject, key.host))

    def is_known_to_lack(self, key: _FindingKey, other: "_EvaluatedSide") -> bool:
        """Return whether this side is really free of a problem that the other side has."""
        outcome = other.findings[key].outcome
        if outcome is Outcome.UNKNOWN:
            return False

        # At the tier that both share, the problem must show on the other side and not on this one.
        if not other._has_at_common_tier(key, outcome) or self._has_at_common_tier(key, outcome):
            return False

        if key in self.findings:
            return self.findings[key].outcome not in (Outcome.UNKNOWN, Outcome.SKIP)

        # No finding at all is proof only if nothing could have hidden it.
        if (key.subject, key.host) in self._unknown_subjects:
            return False
        return self.gap_subjects <= other.gap_subjects

    def _has_at_common_tier(self, key: _FindingKey, outcome: Outcome) -> bool:
        finding = self.at_common_tier.get(key)
        return finding is not None and finding.outcome is outcome


def compare_findings(
    pair: Pair, rules: Registry, asked_tier: Tier | None = None
) -> ComparedFindings:
    """Evaluate both targets, and return which of their problems are new, gone or shared."""
    before = _EvaluatedSide(pair.before, rules, pair.common_tier, asked_tier)
    after = _EvaluatedSide(pair.after, rules, pair.common_tier, asked_tier)
    is_comparable = not pair.has_one_sided_search_paths

    new = []
    unmatched = []
    standing = []
    for key, finding in after.problems.items():
        if key in before.problems and _is_same_or_milder(finding, before.problems[key]):
            standing.append(finding)
        elif is_comparable and before.is_known_to_lack(key, after):
            new.append(finding)
        else:
            unmatched.append(finding)

    gone = []
    for key, finding in before.problems.items():
        if is_comparable and key not in after.problems and after.is_known_to_lack(key, before):
            gone.append(finding)

    return ComparedFindings(
        new=_sort_findings(new),
        gone=_sort_findings(gone),
        unmatched=_sort_findings(unmatched),
        standing=_sort_findings(standing),
    )


def is_about_versions(finding: Finding) -> bool:
    """Return whether a finding says that a version moved, and not that something broke."""
    return RULES.has_tag(finding.rule, Tag.VERSIONS)


def _is_same_or_milder(finding: Finding, earlier: Finding) -> bool:
    if finding.outcome is earlier.outcome:
        return True
    return earlier.outcome is Outcome.FAIL and finding.outcome is Outcome.WARN


def _evaluate_side(
    side: Side, rules: Registry, facts: Facts, asked_tier: Tier | None
) -> dict[_FindingKey, Finding]:
    """Return the findings after waivers. Of several with one key, the most urgent is kept."""
    findings = evaluate(
        facts, side.matrix, rules=rules, asked_tier=asked_tier, is_saved=side.is_saved
    )
    findings = [replace(finding, target=side.name) for finding in findings]

    # The slice drops the findings about the waivers themselves, which come last.
    waived = apply_waivers(findings, side.matrix.waive, date.today())[: len(findings)]

    findings_by_key = {}
    for finding in reversed(_sort_findings(waived)):
        # Each node is its own host, under a name of its own, so only a declared host counts.
        host = finding.host if side.matrix.hosts else None
        findings_by_key[_FindingKey(finding.rule, finding.subject, host)] = finding
    return findings_by_key


def _sort_findings(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    ordered = sorted(
        findings,
        key=lambda finding: (urgency_key(finding), is_about_versions(finding), finding.rule),
    )
    return tuple(ordered)
