"""Vendor versions, and ranges of them.

Vendor versions are not PEP 440 (24.10-1.1.4.0, 2.21.5.60304-76), so only their leading integers
count, and only to the precision written: 12.4 stands for everything from 12.4.0 up to, but not
including, 12.5. A range is a set of such spans, and so is a version that is only partly known.
"""

from __future__ import annotations

import functools
import math
import re
import unicodedata
from dataclasses import dataclass
from typing import NamedTuple

_DOTTED = r"[0-9]{1,30}(?:\.[0-9]{1,30})*"
# The numbers at the start of a version, after any Debian epoch such as "1:"
_LEADING_NUMBERS = re.compile(rf"\s*(?:[0-9]+:(?=[0-9]))?[vV]?({_DOTTED})")
# One part of a range. The groups are the operator, the numbers, and a wildcard such as ".x".
_CLAUSE = re.compile(rf"(==|!=|~=|<=|>=|<|>|=)?v?({_DOTTED})((?:\.[x*])*)", re.IGNORECASE)
# One part of a range of names: "*", or else an operator and a name, which are the groups
_NAME_CLAUSE = re.compile(r"\s*(?:\*|(!=|={0,3})\s*([a-z][\w-]*))\s*")
_TRAILING_ZEROS = re.compile(r"(?:\.0)+(?!\.?[0-9])")  # the ".0" of 2.7.0 and of 2.7.0rc1
_SPACE_AFTER_OPERATOR = re.compile(r"(?<=[<>=~^])\s+")
_TYPOGRAPHIC_SIGNS = str.maketrans(
    {"\u2265": ">=", "\u2264": "<=", "\u2260": "!=", "\u2013": "-", "\u2014": "-"}
)

# Common mistakes, for which the error suggests a correction
_MISSPELT_OPERATORS = {
    "=>": ">=",
    "=<": "<=",
    "<>": "!=",
    "=!": "!=",
    "=~": "~=",
    ">>": ">",
    "<<": "<",
}
_FROM_TO = rf"v?({_DOTTED})\s*(?:-|\.\.+|to)\s*v?({_DOTTED})"  # such as "12.1-12.4"
_BUILD_SUFFIX = r"[-+~_]\w|\.?(?![xX]\b)[A-Za-z]"  # such as "+cu124" or "rc1", but not ".x"
_DECIMAL_COMMA = r"[<>=]*\s*[0-9]+(,[0-9]+)+"  # such as "12,4"

ANY_BUILD = "+*"  # after an exact version, it allows a label such as "+cu124"

_EXAMPLES = 'write a range such as "12.4", ">=12.4,<13" or "*"'
_NAME_EXAMPLES = 'write one such as "gnu", "!=gnu" for any other, or "*"'


class RangeError(ValueError):
    """A text is not a valid range. The message says why, and what was probably meant."""


class _Span(NamedTuple):
    """The versions from `start` up to, but not including, `end`.

    Neither has trailing zeros, so the tuples compare as versions do.
    """

    start: tuple[float, ...]
    end: tuple[float, ...]


_ALL_VERSIONS = _Span(start=(), end=(math.inf,))


@functools.lru_cache(maxsize=1 << 12)
def version_numbers(text: str) -> tuple[int, ...]:
    """Return the leading integers of a version, or () if it has none."""
    match = _LEADING_NUMBERS.match(text)
    if not match:
        return ()
    return tuple(map(int, match.group(1).split(".")))


def versions_agree(one: str, other: str) -> bool:
    """Return whether two versions are the same as far as both are known: 2.21 may be 2.21.5."""
    return all(left == right for left, right in zip(version_numbers(one), version_numbers(other)))


@dataclass(frozen=True)
class Range:
    """A set of versions. Make one with `parse`; `a & b` accepts what both accept."""

    text: str  # in its plain spelling: ">= v2.21" becomes ">=2.21"
    spans: tuple[_Span, ...] = (_ALL_VERSIONS,)
    exact: str | None = None  # the only version or name that it accepts
    refused: tuple[str, ...] = ()  # the names that it does not accept

    @classmethod
    def parse(cls, text: str) -> Range:
        """Return the range that a text such as ">=12.4,<13" stands for, or raise RangeError."""
        cleaned = _normalise_signs(text)
        if cleaned.startswith("==="):
            return _parse_exact(cleaned[3:].strip())

        clauses = _SPACE_AFTER_OPERATOR.sub("", cleaned).replace(",", " ").split()
        if not clauses:
            raise RangeError(f"the range is empty; {_EXAMPLES}")

        result = cls("*")
        for clause in clauses:
            result &= _parse_clause(clause, cleaned)

        if not result.spans:
            advice = _explain_contradiction(cleaned, clauses)
            raise RangeError(f'no version can satisfy "{cleaned}"; {advice}')
        return result

    @classmethod
    def parse_names(cls, text: str) -> Range:
        """Return a range for something that has a name in place of a version, or raise RangeError.

        Examples are "gnu", "!=gnu,!=pgi" and "*". Case is ignored.
        """
        cleaned = _normalise_signs(text).lower()

        result = cls("*")
        for clause in cleaned.split(","):
            match = _NAME_CLAUSE.fullmatch(clause)
            if not match:
                raise RangeError(f'"{text}" is not a name; {_NAME_EXAMPLES}')

            operator, name = match.groups()
            if operator == "!=":
                result &= cls(f"!={name}", refused=(name,))
            elif name:
                result &= cls(name, exact=name)

        if not result.spans or result.exact in result.refused:
            raise RangeError(
                f'no name can satisfy "{cleaned}"; for alternatives, give each an [[allow]] row'
            )
        return result

    def __and__(self, other: Range) -> Range:
        clauses = dict.fromkeys(f"{self.text},{other.text}".split(","))
        clauses.pop("*", None)

        exact_versions = [version for version in (self.exact, other.exact) if version]
        one_build = [version for version in exact_versions if not version.endswith(ANY_BUILD)]
        exact = next(iter(one_build or exact_versions), None)
        is_contradictory = not all(_is_exactly(exact or "", version) for version in exact_versions)

        return Range(
            text=",".join(clauses) or "*",
            spans=() if is_contradictory else _intersect_spans(self.spans, other.spans),
            exact=exact,
            refused=self.refused + other.refused,
        )

    def accepts(self, version: str | None, *, complete: bool = False) -> bool | None:
        """Return whether the version is in the range, or None if too little of it is known.

        A `complete` version, such as a Python distribution's, has no further digits: 2.6 is 2.6.0.
        """
        if not self.spans or version in self.refused:
            return False
        if self.refused and not version:
            return None

        if self.exact is not None and not _is_exactly(version or "", self.exact):
            may_match = not version or (not complete and self.exact.startswith(version + "."))
            return None if may_match else False

        if self.spans == (_ALL_VERSIONS,):
            return True
        return self._accepts_numbers(version_numbers(version or ""), complete)

    def _accepts_numbers(self, prefix: tuple[int, ...], complete: bool) -> bool | None:
        if not prefix:
            return None

        start, end = _make_span(prefix)
        if complete:
            return any(span.start <= start < span.end for span in self.spans)

        if any(span.start <= start and end <= span.end for span in self.spans):
            return True

        overlaps = any(span.start < end and start < span.end for span in self.spans)
        return None if overlaps else False


def _is_exactly(version: str, exact: str) -> bool:
    if not exact.endswith(ANY_BUILD):
        return version == exact
    return _name_release(version) == _name_release(exact)


def _name_release(version: str) -> str:
    """Return a version without its build, spelled so that 2.7rc1 and 2.7.0rc1 are the same."""
    without_build = version.partition("+")[0]
    return _TRAILING_ZEROS.sub("", without_build)


def _make_span(prefix: tuple[int, ...]) -> _Span:
    """Return the span of all versions that start with these numbers."""
    start = list(prefix)
    while start and start[-1] == 0:
        start.pop()

    end = (*prefix[:-1], prefix[-1] + 1)
    return _Span(tuple(start), end)


def _intersect_spans(spans: tuple[_Span, ...], others: tuple[_Span, ...]) -> tuple[_Span, ...]:
    overlaps = []
    for span in spans:
        for other in others:
            start = max(span.start, other.start)
            end = min(span.end, other.end)
            if start < end:
                overlaps.append(_Span(start, end))

    return tuple(overlaps)


def _normalise_signs(text: str) -> str:
    """Return the text with the signs that a word processor may have put in turned into ASCII."""
    return unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHIC_SIGNS).strip()


def _parse_exact(version: str) -> Range:
    if not version or re.search(r"[\s,]", version):
        raise RangeError('"===" takes one whole version and nothing else, such as "===2.6.0+cu124"')
    return Range("===" + version, exact=version)


def _parse_clause(clause: str, range_text: str) -> Range:
    if clause == "*":
        return Range("*")

    match = _CLAUSE.fullmatch(clause)
    if not match:
        advice = _suggest_correction(clause, range_text)
        raise RangeError(f'"{range_text}" is not a version range; {advice}')

    operator, digits, wildcard = match.groups(default="")
    operator = operator.lstrip("=")  # "=" and "==" mean the same as no operator
    prefix = version_numbers(digits)
    if operator == "~=" and (wildcard or len(prefix) < 2):
        raise RangeError(f'"{clause}" is ambiguous; write "{digits}" or ">={digits}"')

    return Range(operator + digits, _select_spans(operator, prefix))


def _select_spans(operator: str, prefix: tuple[int, ...]) -> tuple[_Span, ...]:
    """Return the versions that an operator followed by these numbers accepts."""
    start, end = _make_span(prefix)
    if operator == "~=":
        return (_Span(start, _make_span(prefix[:-1]).end),)

    lowest, highest = _ALL_VERSIONS
    below = _Span(lowest, start)
    above = _Span(end, highest)

    spans_by_operator = {
        "": (_Span(start, end),),
        "!=": (below, above),
        "<": (below,),
        ">": (above,),
        "<=": (_Span(lowest, end),),
        ">=": (_Span(start, highest),),
    }
    return spans_by_operator[operator]


def _suggest_correction(clause: str, range_text: str) -> str:
    """Return advice on what to write in place of a range that has this invalid clause."""
    from_to = re.fullmatch(_FROM_TO, range_text)
    if from_to:
        low, high = from_to.groups()
        if version_numbers(low) < version_numbers(high):
            return (
                f'write ">={low},<={high}" to include {high}, or ">={low},<{high}" to leave it out'
            )

    operator = clause[:2]
    if operator in _MISSPELT_OPERATORS:
        corrected = range_text.replace(operator, _MISSPELT_OPERATORS[operator])
        return f'did you mean "{corrected}"?'

    if "|" in range_text or clause.lower() == "or":
        return "for alternatives, give each an [[allow]] row"
    return _suggest_clause(clause)


def _suggest_clause(clause: str) -> str:
    """Return advice on a clause that is written as for another tool, such as "^12" or "12+"."""
    match = re.fullmatch(rf"([<>=!~^]*)v?({_DOTTED})(.*)", clause)
    if not match:
        return _EXAMPLES

    operator, digits, suffix = match.groups()
    if suffix == "+":
        return f'did you mean ">={digits}"?'

    if operator in ("^", "~"):
        next_major = version_numbers(digits)[0] + 1
        return f'write "{digits}" for that release, or ">={digits},<{next_major}"'

    if not re.match(_BUILD_SUFFIX, suffix):
        return _EXAMPLES

    advice = f'only the leading numbers are compared: write "{operator}{digits}"'
    if operator in ("", "=", "=="):
        advice += f', or "==={digits}{suffix}" for that exact build'
    return advice


def _explain_contradiction(range_text: str, clauses: list[str]) -> str:
    """Return advice on a range that no version can satisfy."""
    if re.fullmatch(_DECIMAL_COMMA, range_text):
        corrected = range_text.replace(",", ".")
        return f'a comma means "and". Did you mean "{corrected}"?'

    if len(clauses) == 1:
        return _EXAMPLES
    return (
        'every part must hold, to the precision written (">12" starts at 13). '
        "For alternatives, give each an [[allow]] row"
    )
