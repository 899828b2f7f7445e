"""Which findings can be the cause of another, and the order in which failures are listed."""

from collections.abc import Iterable

from envcheck.core.engine import Registry, Rule
from envcheck.core.findings import Finding, Outcome
from envcheck.matrix import Matrix
from envcheck.rules.engine.tags import Tag

# The stages of a job's start. The `position` of a failure to load begins with one.
INSTALLATION, LOADING, OTHER, LATE_EXTENSION = range(4)


def may_explain(matrix: Matrix, finding: Finding) -> bool:
    """Return whether a finding can be the reason why something that was really run has failed.

    A failure on a declared host is about another machine. A rule that may be waived explains
    nothing either, so that the real run still fails.
    """
    host = matrix.hosts.get(finding.host) if finding.host else None
    is_elsewhere = host is not None and bool(host.source)
    may_be_waived = any(waiver.rule == finding.rule for waiver in matrix.waive)

    return finding.outcome is Outcome.FAIL and not is_elsewhere and not may_be_waived


def is_explained(rule: Rule, findings: Iterable[Finding], matrix: Matrix) -> bool:
    """Return whether these findings hold a cause for a rule.

    This serves rules that have no check, and so are given no `Causes`. They name their causes, and
    use no tags.
    """
    return any(
        finding.rule in rule.explained_by and may_explain(matrix, finding) for finding in findings
    )


def causes_first(findings: list[Finding], registry: Registry) -> list[Finding]:
    """Return the findings with the failures in the order in which the job would meet them."""

    def position_of(finding: Finding) -> tuple[int, ...]:
        if finding.outcome is not Outcome.FAIL:
            return (OTHER,)
        if registry.has_tag(finding.rule, Tag.INSTALLATION):
            return (INSTALLATION,)
        return finding.position or (OTHER,)

    return sorted(findings, key=position_of)
