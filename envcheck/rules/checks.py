"""Judges the commands that a matrix declares under `[[check]]`."""

from collections.abc import Iterator

from envcheck.core.facts.checks import Checked
from envcheck.core.findings import Finding, Outcome, line
from envcheck.core.plan import Check
from envcheck.model.case import Case
from envcheck.model.wording import format_list
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag

_MAX_VALUES_SHOWN = 6


@rule("check", tags=[Tag.RUNS])
def check(case: Case) -> Iterator[Finding]:
    """A command from the matrix's [[check]] fails, or its output is not as specified.

    Cause: The command does not start or does not exit 0 in time. Or its output does not match a
    pattern in `find` or `figures`, matches a pattern in `forbid`, or repeats a value of `distinct`.

    Fix: The finding shows the end of the output. Fix the target, or correct the pattern.
    """
    results = {result.name: result for result in case.facts.checks}

    for spec in case.matrix.check:
        if spec.name in results:
            yield _judge_result(spec, results[spec.name])
        elif case.is_below_tier(spec.tier):
            message = f"The check {spec.name} was not run: it needs tier {spec.tier}."
            yield finding(spec.name, Outcome.SKIP, message, fix=f"Run with --tier {spec.tier}.")
        else:
            message = (
                f"The check {spec.name} is declared, and these facts were collected without it."
            )
            fix = "Collect the facts again with this matrix."
            yield finding(spec.name, Outcome.UNKNOWN, message, fix=fix, declared=True)


def _judge_result(spec: Check, result: Checked) -> Finding:
    problems = _list_output_problems(spec, result)
    if not result.error and not problems:
        message = f"The check {spec.name} passed in {result.seconds:g} s."
        return finding(spec.name, Outcome.PASS, message)

    if result.timed_out:
        fix = "Increase its timeout, or find out what it is waiting for."
    else:
        fix = "Fix the problem shown in its output, or correct the check in the matrix."

    return finding(
        subject=spec.name,
        outcome=Outcome.FAIL,
        message=f"The check {spec.name} ({spec.argv[0]}) {result.error or format_list(problems)}.",
        evidence=[line("output", text) for text in result.output],
        fix=fix,
    )


def _list_output_problems(spec: Check, result: Checked) -> list[str]:
    """Return a phrase for each way in which the output is not as the check states."""
    problems = [f"printed {text!r}" for text in result.forbidden]

    for pattern in result.missing:
        if pattern in spec.find:
            problems.append(f"printed nothing that matches /{pattern}/")
        else:
            problems.append(f"printed no number for /{pattern}/")

    values = result.values
    has_repeats = len(set(values)) < len(values)
    if spec.distinct and (len(values) < 2 or has_repeats):
        shown = format_list(values, _MAX_VALUES_SHOWN) or "nothing"
        problems.append(
            f"gave {shown} for /{spec.distinct}/, but two or more values that all differ are "
            "required"
        )

    return problems
