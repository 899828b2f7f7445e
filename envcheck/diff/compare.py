"""Two sets of facts in, what changed out. Nothing here opens a file or starts a process.

A comparison is a generator over a `Pair`. It yields a `Change` only where both sides could be seen,
and a `NotCompared` where one could not. List a new one in `_COMPARISONS`.
"""

import posixpath
from collections.abc import Sequence
from dataclasses import replace

from envcheck.core.engine import Registry
from envcheck.core.findings import Finding
from envcheck.core.kinds import Tier
from envcheck.diff import components, hardware, libraries, packages, settings
from envcheck.diff.model import TOPIC_TITLES, Change, Difference, NotCompared
from envcheck.diff.sides import Pair, Side, list_limits
from envcheck.diff.verdicts import compare_findings, is_about_versions
from envcheck.diff.versions import is_downgrade
from envcheck.matrix import Matrix
from envcheck.model.report import InspectedTarget
from envcheck.rules.builtin import RULES

_COMPARISONS = (
    list_limits,
    components.compare_components,
    components.compare_framework_builds,
    components.compare_mpi_gpu_support,
    libraries.compare_libraries,
    packages.compare_entry_points,
    packages.compare_packages,
    hardware.compare_cuda_requirements,
    hardware.compare_machines,
    hardware.compare_gpu_coverage,
    settings.compare_variables,
    settings.compare_systems,
    settings.compare_modules,
)


def compare(
    before: InspectedTarget,
    after: InspectedTarget,
    matrix: Matrix,
    asked_tier: Tier | None = None,
    strict: bool = False,
    rules: Registry = RULES,
) -> Difference:
    """Return what changed from one target to the other. Both must have facts."""
    pair = Pair(_make_side(before, matrix), _make_side(after, matrix))

    changes = []
    not_compared = []
    for comparison in _COMPARISONS:
        for result in comparison(pair):
            if isinstance(result, Change):
                changes.append(result)
            else:
                not_compared.append(result)

    for side in pair:
        for gap in side.facts.gaps:
            not_compared.append(NotCompared(gap.subject, f"in {side.name}, {gap.reason}"))

    findings = compare_findings(pair, rules, asked_tier)
    return Difference(
        before=before,
        after=after,
        changes=_rank_changes(changes, findings.new),
        new=findings.new,
        gone=findings.gone,
        unmatched=findings.unmatched,
        standing=findings.standing,
        not_compared=tuple(dict.fromkeys(not_compared)),
        strict=strict,
    )


def _make_side(target: InspectedTarget, matrix: Matrix) -> Side:
    assert target.facts is not None
    return Side(target.name, target.facts, matrix, is_saved=bool(target.origin))


def _rank_changes(changes: Sequence[Change], new_findings: Sequence[Finding]) -> tuple[Change, ...]:
    """Return the changes, the likeliest cause first, each with the new findings that name it."""
    findings_with_names = [(finding, _collect_names(finding)) for finding in new_findings]

    ranked = []
    for change in changes:
        change_names = {change.subject, *change.related_names}
        findings = [finding for finding, names in findings_with_names if names & change_names]

        labels = dict.fromkeys(f"{finding.rule} {finding.subject}" for finding in findings)
        ranked.append((_compute_rank(change, findings), replace(change, findings=tuple(labels))))

    ranked.sort(key=lambda row: row[0])
    return tuple(change for _, change in ranked)


def _compute_rank(change: Change, findings: Sequence[Finding]) -> tuple[int, ...]:
    """Return the sort key of a change that these new findings name.

    First comes what a failure names, then what a warning names, and last what is routine.
    """
    finding_ranks = [(not finding.blocks(), is_about_versions(finding)) for finding in findings]
    return (
        not findings,
        *min(finding_ranks, default=(False, False)),
        change.is_routine,
        list(TOPIC_TITLES).index(change.topic),
        not _is_loss(change),
    )


def _collect_names(finding: Finding) -> set[str]:
    """Return the subjects, files, variables, packages and entry points that a finding is about."""
    names = {
        finding.subject,
        *finding.subjects,
        *finding.variables,
        *finding.packages,
        *finding.explains,
    }
    names.update(finding.paths)
    names.update(map(posixpath.basename, finding.paths))
    if finding.host:
        names.add(finding.host)

    return names - {""}


def _is_loss(change: Change) -> bool:
    """Return whether this is a removal, a downgrade, or another copy in place of the loaded one."""
    if change.after is None or change.details:
        return True
    return is_downgrade(change.before, change.after)
