"""Turns the answer to one of a matrix's requirements into a finding."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from envcheck.core.findings import Evidence, Finding, Outcome, worst
from envcheck.core.version import Range
from envcheck.matrix import Matrix, When
from envcheck.model.answers import PRESENT
from envcheck.rules.engine.define import finding

T = TypeVar("T")
_OUTCOMES = {True: Outcome.PASS, False: Outcome.FAIL, None: Outcome.UNKNOWN}


class Answer(NamedTuple):
    holds: bool | None
    message: str
    evidence: tuple[Evidence, ...] = ()
    fix: str = ""
    variables: tuple[str, ...] = ()


def per_name(
    matrix: Matrix, table: Callable[[Matrix], dict[str, T]], judge: Callable[[str, T], Answer]
) -> Iterator[Finding]:
    """One finding for each name, however many layers ask for it: the worst, and of equals the last."""
    for name in table(matrix):
        asking = [layer for layer in reversed(matrix.layers) if name in table(layer.then)]
        found = [answered(name, judge(name, table(layer.then)[name]), layer) for layer in asking]
        yield worst(found)


def answered(subject: str, answer: Answer, layer: When) -> Finding:
    message, fix = answer.message + layer.note, "" if answer.holds else answer.fix
    return finding(
        subject,
        _OUTCOMES[answer.holds],
        message,
        answer.evidence,
        fix,
        declared=True,
        variables=answer.variables,
    )


def demand(title: str, wanted: Range | None) -> str:
    return (
        f"The matrix forbids {title}"
        if wanted is None
        else f"The matrix requires {titled_range(title, wanted)}"
    )


def titled_range(title: str, wanted: Range) -> str:
    return title if wanted == PRESENT else f"{title} {wanted.text}"
