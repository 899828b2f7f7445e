"""Findings as plain text."""

import re

from envcheck.core.collect.environment import mask
from envcheck.core.findings import Finding
from envcheck.rules.wording import line

# Control characters, the marks that reorder or hide text, and what is not Unicode at all or not allowed in XML
_UNPRINTABLE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Text from a target, on one line, unable to move a cursor, forge a line or show a URL's credentials."""
    return _UNPRINTABLE.sub(lambda found: found.group().encode("unicode_escape").decode(), mask(text))


def details(finding: Finding) -> list[str]:
    """The evidence and the fix, a line each."""
    return [printable(text) for text in (*finding.evidence, *([line("fix", finding.fix)] if finding.fix else []))]


def as_text(finding: Finding) -> str:
    return "\n".join([printable(finding.message), *details(finding)])
