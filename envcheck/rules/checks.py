"""The matrix's own commands."""

from collections.abc import Iterator

from envcheck.core.facts.checks import Checked
from envcheck.core.findings import Finding, Outcome, line
from envcheck.core.plan import Check
from envcheck.model.case import Case
from envcheck.model.wording import listed
from envcheck.rules.engine.define import finding, rule


@rule("check")
def check(case: Case) -> Iterator[Finding]:
    """A command from the matrix's [[check]] fails, or its output is not as stated.

    Cause: It does not start, does not exit 0 in time, lacks a pattern of `find` or `figures`, prints one of
    `forbid`, or repeats a value of `distinct`.

    Fix: The finding has the end of its output. Mend the target, or the pattern.
    """
    ran = {each.name: each for each in case.facts.checks}
    for wanted in case.matrix.check:
        if wanted.name in ran:
            yield _checked(wanted, ran[wanted.name])
        elif case.leaves_out(wanted.tier):
            message = f"The check {wanted.name} was not run: it needs tier {wanted.tier}."
            yield finding(wanted.name, Outcome.SKIP, message, (), f"Run with --tier {wanted.tier}.")
        else:
            message = (
                f"The check {wanted.name} is declared, and these facts were gathered without it."
            )
            yield finding(
                wanted.name,
                Outcome.UNKNOWN,
                message,
                (),
                "Gather them again with this matrix.",
                declared=True,
            )


def _checked(wanted: Check, ran: Checked) -> Finding:
    faults = [f"printed {text!r}" for text in ran.forbidden]
    faults += [
        f"printed no {'number for ' * (pattern not in wanted.find)}/{pattern}/"
        for pattern in ran.missing
    ]
    if wanted.distinct and (len(ran.values) < 2 or len(set(ran.values)) < len(ran.values)):
        faults.append(
            f"gave {listed(ran.values, 6) or 'nothing'} for /{wanted.distinct}/, "
            "and not two or more values that all differ"
        )
    if not (ran.error or faults):
        return finding(
            wanted.name, Outcome.PASS, f"The check {wanted.name} passed in {ran.seconds:g} s."
        )
    fix = (
        "Raise its timeout, or find what it waits for."
        if ran.timed_out
        else "Mend what its output shows, or the check."
    )
    message = f"The check {wanted.name} ({wanted.argv[0]}) {ran.error or listed(faults)}."
    return finding(
        wanted.name, Outcome.FAIL, message, [line("output", text) for text in ran.output], fix
    )
