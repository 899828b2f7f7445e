"""The language of `NVIDIA_REQUIRE_*`, as NVIDIA/libnvidia-container reads it in src/cli/dsl.c.

A space is "or" and a comma is "and". Terms are read from the left and only as far as needed, so a malformed one
is an error only on the hosts that reach it.
"""

from __future__ import annotations

import operator
import re
from typing import Callable, Iterable, NamedTuple, Optional

_OPERATORS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
KEYS = ("cuda", "driver", "arch", "brand")


class RequirementError(ValueError):
    """A term that makes the hook refuse the container as "invalid expression"."""


class Term(NamedTuple):
    key: str
    comparison: str
    value: str

    def holds_for_version(self, version: tuple[int, ...]) -> bool:
        """Parts that are left out count as zero."""
        wanted = tuple(int(part) for part in self.value.split(".") if part)
        width = max(len(version), len(wanted))
        return bool(
            _OPERATORS[self.comparison](
                *((*each, *(0,) * width)[:width] for each in (version, wanted))
            )
        )


Judge = Callable[[Term], Optional[bool]]  # None if the host does not say


def evaluate(expression: str, judge: Judge) -> bool | None:
    """Raises RequirementError."""
    answer: bool | None = True
    doubt = False
    for alternative in filter(None, expression.split(" ")):
        answer = _all(judge(_term(text)) for text in alternative.split(",") if text)
        if answer:
            return True
        doubt = doubt or answer is None
    return None if doubt else answer


def _all(answers: Iterable[bool | None]) -> bool | None:
    result: bool | None = True
    for answer in answers:
        if answer is False:
            return False
        result = result and answer
    return result


def _term(text: str) -> Term:
    found = re.fullmatch(r"([^<>=!]+)([<>=!]+)(.+)", text, re.DOTALL)
    if found is None or found.group(1).lower() not in KEYS or found.group(2) not in _OPERATORS:
        raise RequirementError(
            f'"{text}" is not one of {", ".join(KEYS)} with one of {" ".join(_OPERATORS)} and a value'
        )
    term = Term(found.group(1).lower(), found.group(2), found.group(3))
    if term.key == "brand" and term.comparison not in ("=", "!="):
        raise RequirementError(f'"{text}": a brand takes only = and !=')
    if term.key != "brand" and not re.fullmatch(r"[0-9]{1,18}(\.+[0-9]{1,18})*\.*", term.value):
        raise RequirementError(f'"{text}": a version has only digits and dots')
    return term
