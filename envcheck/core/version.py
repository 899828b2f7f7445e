"""Vendor versions, and ranges of them.

Vendor versions are not PEP 440 (24.10-1.1.4.0, 2.21.5.60304-76), so only their leading integers count, and
only to the precision written: 12.4 stands for everything from 12.4.0 up to, and without, 12.5. A range is a
set of such spans, and so is a version that is only partly known.
"""

from __future__ import annotations

import math
import re
import unicodedata
from dataclasses import dataclass
from typing import NamedTuple

_DOTTED = r"[0-9]{1,30}(?:\.[0-9]{1,30})*"
_LEADING = re.compile(rf"\s*(?:[0-9]+:(?=[0-9]))?[vV]?({_DOTTED})")  # "1:" is a Debian epoch
_CLAUSE = re.compile(rf"(==|!=|~=|<=|>=|<|>|=)?v?({_DOTTED})((?:\.[x*])*)", re.IGNORECASE)
_SIGNS = str.maketrans(
    {"\u2265": ">=", "\u2264": "<=", "\u2260": "!=", "\u2013": "-", "\u2014": "-"}
)
_MISSPELT = {"=>": ">=", "=<": "<=", "<>": "!=", "=!": "!=", "=~": "~=", ">>": ">", "<<": "<"}
_EXAMPLES = 'write a range such as "12.4", ">=12.4,<13" or "*"'
_NAME_EXAMPLES = 'write one such as "gnu", "!=gnu" for any other, or "*"'


class RangeError(ValueError):
    """The text is no range. The message says why, and what was probably meant."""


class _Span(NamedTuple):
    """From `start` up to, and without, `end`. Neither has trailing zeros, so tuples compare as versions."""

    start: tuple[float, ...]
    end: tuple[float, ...]


_ALL = _Span((), (math.inf,))


def numbers(text: str) -> tuple[int, ...]:
    """The leading integers of a version, or () if it has none."""
    match = _LEADING.match(text)
    return tuple(int(part) for part in match.group(1).split(".")) if match else ()


def agree(one: str, other: str) -> bool:
    """Whether two versions are the same as far as both are known: 2.21 may be 2.21.5."""
    return all(a == b for a, b in zip(numbers(one), numbers(other)))


@dataclass(frozen=True)
class Range:
    """A set of versions. Make one with `parse`; `a & b` accepts what both accept."""

    text: str  # in its plain spelling: ">= v2.21" becomes ">=2.21"
    spans: tuple[_Span, ...] = (_ALL,)
    exact: str | None = None
    refused: tuple[str, ...] = ()  # names

    @classmethod
    def parse(cls, text: str) -> Range:
        cleaned = unicodedata.normalize("NFKC", text).translate(_SIGNS).strip()
        if cleaned.startswith("==="):
            return _exact(cleaned[3:].strip())
        words = re.sub(r"(?<=[<>=~^])\s+", "", cleaned).replace(",", " ").split()
        if not words:
            raise RangeError(f"the range is empty; {_EXAMPLES}")
        result = cls("*")
        for word in words:
            result &= _clause(word, cleaned)
        if not result.spans:
            raise RangeError(
                f'no version can satisfy "{cleaned}"; {_contradiction(cleaned, words)}'
            )
        return result

    @classmethod
    def of_names(cls, text: str) -> Range:
        """For what has a name in place of a version: "gnu", "!=gnu,!=pgi" or "*". Case does not count."""
        cleaned = unicodedata.normalize("NFKC", text).translate(_SIGNS).strip().lower()
        result = cls("*")
        for word in cleaned.split(","):
            match = re.fullmatch(r"\s*(?:\*|(!=|={0,3})\s*([a-z][\w-]*))\s*", word)
            if not match:
                raise RangeError(f'"{text}" is not a name; {_NAME_EXAMPLES}')
            operator, name = match.groups()
            if name:
                result &= (
                    cls(f"!={name}", refused=(name,)) if operator == "!=" else cls(name, exact=name)
                )
        if not result.spans or result.exact in result.refused:
            raise RangeError(
                f'no name can satisfy "{cleaned}"; for alternatives, give each an [[allow]] row'
            )
        return result

    def __and__(self, other: Range) -> Range:
        clauses = dict.fromkeys(c for c in f"{self.text},{other.text}".split(",") if c != "*")
        exacts = {self.exact, other.exact} - {None}
        overlaps = (
            _Span(max(a.start, b.start), min(a.end, b.end)) for a in self.spans for b in other.spans
        )
        spans = tuple(span for span in overlaps if span.start < span.end) if len(exacts) < 2 else ()
        return Range(
            ",".join(clauses) or "*", spans, self.exact or other.exact, self.refused + other.refused
        )

    def accepts(self, version: str | None, *, complete: bool = False) -> bool | None:
        """Whether the version is in the range; None if too little of it is known to tell.

        A `complete` version, such as a Python distribution's, has no further digits: 2.6 is 2.6.0.
        """
        if not self.spans or version in self.refused:
            return False
        if self.refused and not version:
            return None
        if self.exact is not None and version != self.exact:
            partial = not version or (not complete and self.exact.startswith(version + "."))
            return None if partial else False
        if self.spans == (_ALL,):
            return True
        known = numbers(version or "")
        if not known:
            return None
        start, end = _span(known)
        if complete:
            return any(span.start <= start < span.end for span in self.spans)
        if any(span.start <= start and end <= span.end for span in self.spans):
            return True
        return None if any(span.start < end and start < span.end for span in self.spans) else False


def _span(prefix: tuple[int, ...]) -> _Span:
    """Every version that starts with these numbers."""
    start = list(prefix)
    while start and not start[-1]:
        start.pop()
    return _Span(tuple(start), (*prefix[:-1], prefix[-1] + 1))


def _exact(version: str) -> Range:
    if not version or re.search(r"[\s,]", version):
        raise RangeError('"===" takes one whole version and nothing else, such as "===2.6.0+cu124"')
    return Range("===" + version, exact=version)


def _clause(word: str, whole: str) -> Range:
    if word == "*":
        return Range("*")
    match = _CLAUSE.fullmatch(word)
    if not match:
        raise RangeError(f'"{whole}" is not a version range; {_likely(word, whole)}')
    operator, digits, wildcard = (match.group(1) or "").lstrip("="), match.group(2), match.group(3)
    prefix = numbers(digits)
    if operator == "~=" and (wildcard or len(prefix) < 2):
        raise RangeError(f'"{word}" is ambiguous; write "{digits}" or ">={digits}"')
    start, end = _span(prefix)
    below, above = _Span(_ALL.start, start), _Span(end, _ALL.end)
    spans = {
        "": (_Span(start, end),),
        "!=": (below, above),
        "<": (below,),
        ">": (above,),
        "<=": (_Span(_ALL.start, end),),
        ">=": (_Span(start, _ALL.end),),
        "~=": (_Span(start, _span(prefix[:-1] or prefix).end),),
    }
    return Range(operator + digits, spans[operator])


def _likely(word: str, whole: str) -> str:
    """What to write in place of a range that has this bad word in it."""
    pair = re.fullmatch(rf"v?({_DOTTED})\s*(?:-|\.\.+|to)\s*v?({_DOTTED})", whole)
    if pair and numbers(pair.group(1)) < numbers(pair.group(2)):
        return 'write ">={0},<={1}" to include {1}, or ">={0},<{1}" to leave it out'.format(
            *pair.groups()
        )
    if word[:2] in _MISSPELT:
        return f'did you mean "{whole.replace(word[:2], _MISSPELT[word[:2]])}"?'
    if "|" in whole or word.lower() == "or":
        return "for alternatives, give each an [[allow]] row"
    match = re.fullmatch(rf"([<>=!~^]*)v?({_DOTTED})(.*)", word)
    if not match:
        return _EXAMPLES
    operator, digits, rest = match.groups()
    if rest == "+":
        return f'did you mean ">={digits}"?'
    if operator in ("^", "~"):
        return f'write "{digits}" for that release, or ">={digits},<{numbers(digits)[0] + 1}"'
    if re.match(r"[-+~_]\w|\.?(?![xX]\b)[A-Za-z]", rest):
        exact = (
            f', or "==={digits}{rest}" for that very build' if operator in ("", "=", "==") else ""
        )
        return f'only the leading numbers are compared: write "{operator}{digits}"{exact}'
    return _EXAMPLES


def _contradiction(whole: str, words: list[str]) -> str:
    if re.fullmatch(r"[<>=]*\s*[0-9]+(,[0-9]+)+", whole):
        return f'a comma means "and". Did you mean "{whole.replace(",", ".")}"?'
    if len(words) == 1:
        return _EXAMPLES
    return (
        'every part must hold, to the precision written (">12" starts at 13). '
        "For alternatives, give each an [[allow]] row"
    )
