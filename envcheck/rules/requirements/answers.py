"""Turns the answer to one of a matrix's requirements into a finding."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from envcheck.core.findings import Evidence, Finding, Outcome, worst
from envcheck.core.version import ANY_BUILD, Range
from envcheck.matrix import Matrix, When
from envcheck.model.three_valued import ANY_VERSION
from envcheck.rules.engine.define import finding

Requirement = TypeVar("Requirement")

_OUTCOMES = {True: Outcome.PASS, False: Outcome.FAIL, None: Outcome.UNKNOWN}


class Answer(NamedTuple):
    """Whether the target meets one requirement, and what to say about it."""

    holds: bool | None  # None if it cannot be told
    message: str
    evidence: tuple[Evidence, ...] = ()
    fix: str = ""  # not shown if the requirement holds
    variables: tuple[str, ...] = ()  # those that the answer rests on


def judge_table(
    matrix: Matrix,
    get_table: Callable[[Matrix], dict[str, Requirement]],
    judge: Callable[[str, Requirement], Answer],
) -> Iterator[Finding]:
    """Yield one finding for each name in a table of the matrix.

    If several layers ask for a name, it gets the worst of their findings, and of equals the last.
    """
    for name in get_table(matrix):
        findings = []
        for layer in reversed(matrix.layers):
            table = get_table(layer.then)
            if name in table:
                answer = judge(name, table[name])
                findings.append(report_answer(name, answer, layer))

        yield worst(findings)


def report_answer(subject: str, answer: Answer, layer: When) -> Finding:
    """Return the finding for an answer to a requirement that `layer` makes."""
    return finding(
        subject=subject,
        outcome=_OUTCOMES[answer.holds],
        message=answer.message + layer.note,
        evidence=answer.evidence,
        fix="" if answer.holds else answer.fix,
        declared=True,
        variables=answer.variables,
    )


def describe_demand(title: str, wanted: Range | None) -> str:
    """Return what the matrix asks for, as the start of a sentence. None means absent."""
    if wanted is None:
        return f"The matrix forbids {title}"
    return f"The matrix requires {describe_range(title, wanted)}"


def describe_range(title: str, wanted: Range) -> str:
    """Return a title with its range of versions, or the title alone if any version will do."""
    if wanted == ANY_VERSION:
        return title
    if wanted.exact and wanted.exact.endswith(ANY_BUILD):
        return f"{title} {wanted.exact.removesuffix(ANY_BUILD)}"
    return f"{title} {wanted.text}"
