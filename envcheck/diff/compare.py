"""`envcheck diff`: two sets of facts in, what changed out. Nothing here opens a file or starts a process.

A comparison is a generator over a `Pair`. It yields a `Change` only where both sides could be seen, and an
`Unseen` where one could not. List it in `_COMPARISONS`.
"""

import posixpath
from collections.abc import Sequence
from dataclasses import replace

from envcheck.core.engine import Registry
from envcheck.core.findings import Finding
from envcheck.core.kinds import Tier
from envcheck.diff import hardware, settings, software
from envcheck.diff.model import TOPICS, Change, Difference, Unseen
from envcheck.diff.sides import Pair, Side
from envcheck.diff.verdicts import is_of_the_matrix, verdicts
from envcheck.matrix import Matrix
from envcheck.model.report import Inspected
from envcheck.rules.builtin import RULES

_COMPARISONS = (
    Pair.caveats,
    software.components,
    software.builds,
    software.libraries,
    software.entry_points,
    software.packages,
    hardware.driver,
    hardware.machine,
    hardware.coverage,
    settings.variables,
    settings.system,
    settings.modules,
)


def compare(
    before: Inspected,
    after: Inspected,
    matrix: Matrix,
    asked_tier: Tier | None = None,
    strict: bool = False,
    rules: Registry = RULES,
) -> Difference:
    assert before.facts is not None
    assert after.facts is not None
    pair = Pair(
        Side(before.name, before.facts, matrix, is_saved=bool(before.origin)),
        Side(after.name, after.facts, matrix, is_saved=bool(after.origin)),
    )
    results = [result for comparison in _COMPARISONS for result in comparison(pair)]
    found = verdicts(pair, rules, asked_tier)
    changes = _ranked([each for each in results if isinstance(each, Change)], found.new)
    unseen = [each for each in results if isinstance(each, Unseen)]
    unseen += [
        Unseen(gap.subject, f"in {side.name}, {gap.reason}")
        for side in pair
        for gap in side.facts.gaps
    ]
    return Difference(before, after, changes, *found, tuple(dict.fromkeys(unseen)), strict)


def _ranked(changes: Sequence[Change], new: Sequence[Finding]) -> tuple[Change, ...]:
    """First what a new failure names, then what a new warning names, and last what is routine."""
    names_by_finding = [(found, _names_in(found)) for found in new]
    rows = []
    for change in changes:
        naming = [
            found
            for found, names in names_by_finding
            if not names.isdisjoint((change.subject, *change.clues))
        ]
        weight = min(((not f.blocks(), is_of_the_matrix(f)) for f in naming), default=(2, False))
        labels = tuple(dict.fromkeys(f"{found.rule} {found.subject}" for found in naming))
        rank = (weight, change.routine, list(TOPICS).index(change.topic), not _is_a_loss(change))
        rows.append((rank, replace(change, findings=labels)))
    return tuple(change for _, change in sorted(rows, key=lambda row: row[0]))


def _names_in(finding: Finding) -> set[str]:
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


def _is_a_loss(change: Change) -> bool:
    """A removal, a downgrade, or another copy in the place of the one that loaded."""
    return (
        change.after is None
        or bool(change.details)
        or software.is_downgrade(change.before, change.after)
    )
