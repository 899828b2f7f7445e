"""Which of a matrix's `[[when]]` blocks apply to a target."""

from dataclasses import replace

from envcheck.core.facts import Facts
from envcheck.core.findings import Finding, Outcome
from envcheck.matrix import Matrix, When, constrain
from envcheck.rules.registry import describe
from envcheck.rules.requirements import every, numbered, satisfied, state

CONDITION = describe(
    "matrix-condition",
    """Whether a [[when]] block applies cannot be told, so its constraints were not checked.

    Cause: A component of its condition could not be looked for, or its version is known to fewer digits than
    the condition asks about.

    Fix: Write the condition with no more digits than are known, or remove what kept envcheck from looking.
    """,
)


def apply_conditions(facts: Facts, matrix: Matrix) -> tuple[Matrix, list[Finding]]:
    """The matrix with every `when` that holds applied, and a `skip` for each that cannot be told."""
    result, skipped = replace(matrix, when=()), []
    for subject, when in zip(numbered(when.label for when in matrix.when), matrix.when, strict=True):
        answers = {name: satisfied(facts, name, wanted) for name, wanted in when.condition.items()}
        holds = every(answers.values())
        if holds:
            result = constrain(result, when)
        elif holds is None:
            doubts = [state(facts, name) for name, answer in answers.items() if answer is None]
            skipped.append(_skip(subject, when, doubts))
    return result, skipped


def _skip(subject: str, when: When, doubts: list[str]) -> Finding:
    message = f"What the matrix asks for with {when.label} was not checked: {'; '.join(doubts)}."
    evidence = (f"reason   {when.reason}",) if when.reason else ()
    fix = "Write the condition with no more digits than are known, or remove what kept envcheck from looking."
    return Finding(CONDITION, subject, Outcome.SKIP, message, evidence, fix, declared=True)
