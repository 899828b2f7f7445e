"""Evaluates `NVIDIA_REQUIRE_*` expressions, as src/cli/dsl.c of NVIDIA/libnvidia-container does.

A space is "or" and a comma is "and". Terms are read from the left and only as far as needed, so a
malformed one is an error only on the hosts that reach it.
"""

from __future__ import annotations

import operator
import re
from typing import Callable, NamedTuple, Optional

_OPERATORS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
KEYS = ("cuda", "driver", "arch", "brand")

_TERM = re.compile(r"([^<>=!]+)([<>=!]+)(.+)", re.DOTALL)
_VERSION = re.compile(r"[0-9]{1,18}(\.+[0-9]{1,18})*\.*")


class RequirementError(ValueError):
    """A term that makes the hook refuse the container as "invalid expression"."""


class Term(NamedTuple):
    """One comparison, such as cuda>=12.4."""

    key: str
    comparison: str
    value: str

    def holds_for_version(self, version: tuple[int, ...]) -> bool:
        """Return whether a version satisfies the term. Parts that are left out count as zero."""
        required = tuple(int(part) for part in self.value.split(".") if part)
        length = max(len(version), len(required))

        compare = _OPERATORS[self.comparison]
        return bool(compare(_pad_version(version, length), _pad_version(required, length)))


# It returns whether a term holds on a host, or None if that is not known.
Judge = Callable[[Term], Optional[bool]]


def evaluate(expression: str, judge: Judge) -> bool | None:
    """Return whether an expression holds, or None if that is not known.

    Raise RequirementError if a malformed term is reached.
    """
    results = []
    for alternative in filter(None, expression.split(" ")):
        result = _evaluate_alternative(alternative, judge)
        if result:
            return True
        results.append(result)

    if None in results:
        return None
    return not results  # an empty expression holds


def _evaluate_alternative(alternative: str, judge: Judge) -> bool | None:
    result: bool | None = True
    for text in filter(None, alternative.split(",")):
        holds = judge(_parse_term(text))
        if holds is False:
            return False
        if holds is None:
            result = None

    return result


def _parse_term(text: str) -> Term:
    match = _TERM.fullmatch(text)
    if match is None or match.group(1).lower() not in KEYS or match.group(2) not in _OPERATORS:
        keys = ", ".join(KEYS)
        operators = " ".join(_OPERATORS)
        raise RequirementError(f'"{text}" is not one of {keys} with one of {operators} and a value')

    key, comparison, value = match.groups()
    term = Term(key.lower(), comparison, value)

    if term.key == "brand":
        if comparison not in ("=", "!="):
            raise RequirementError(f'"{text}": a brand takes only = and !=')
    elif not _VERSION.fullmatch(value):
        raise RequirementError(f'"{text}": a version has only digits and dots')

    return term


def _pad_version(version: tuple[int, ...], length: int) -> tuple[int, ...]:
    zeros = (0,) * (length - len(version))
    return (*version, *zeros)
