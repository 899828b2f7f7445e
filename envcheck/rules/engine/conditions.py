"""The verdict on a `[[when]]` block of which it cannot be told whether it applies."""

from collections.abc import Sequence

from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, Outcome, line
from envcheck.matrix import Waiver
from envcheck.model.components import advise_on_unknown, describe_component
from envcheck.model.conditions import UndecidedBlock
from envcheck.rules.engine.define import define_rule_without_check
from envcheck.rules.engine.waivers import is_waived

CONDITION = define_rule_without_check(
    "matrix-condition",
    """Cannot determine whether a [[when]] block applies, and the target does not meet it.

    Cause: A component of its condition could not be searched for, or its version is known to fewer
    digits than the condition asks about. The outcome is `unknown`, and fails the run if the block
    would. Where only a Cray's release is not known, it fails only with `--strict`. A block that the
    target meets anyway passes.

    Fix: Meet the block's requirements, use only as many version digits in the condition as are
    known, or fix the problem that prevented the inspection.
    """,
)

# Many Cray systems state their release nowhere, and the shipped matrix has to work on those too.
_OFTEN_UNKNOWN = {"cray-cdt"}


def judge_undecided(
    facts: Facts, block: UndecidedBlock, added: Sequence[Finding], waivers: Sequence[Waiver]
) -> Finding:
    """Return the verdict on an undecided block. Applying it would add the findings in `added`."""
    doubts = "; ".join(describe_component(facts, name) for name in block.components)
    question = f"Cannot determine whether the block for {block.when.label} applies: {doubts}."

    complaints = []
    for finding in added:
        if finding.blocks(strict=True) and not is_waived(finding, waivers):
            complaints.append(finding)

    if not complaints:
        return Finding(
            rule=CONDITION.name,
            subject=block.subject,
            outcome=Outcome.PASS,
            message=f"{question} It would add no failure or warning.",
            declared=True,
        )

    would_fail = any(complaint.blocks() for complaint in complaints)
    return Finding(
        rule=CONDITION.name,
        subject=block.subject,
        outcome=Outcome.UNKNOWN,
        message=f"{question} If it does, the target does not meet it.",
        details=tuple(line("if so", complaint.message) for complaint in complaints),
        fix=(
            f"{advise_on_unknown(facts, block.components[0])} Or meet the block's requirements: "
            f"{complaints[0].fix}"
        ),
        declared=would_fail and not _OFTEN_UNKNOWN.issuperset(block.components),
    )
