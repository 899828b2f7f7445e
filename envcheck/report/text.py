"""Findings as plain text."""

import re
from functools import lru_cache

from envcheck.core.ci_commands import escape_ci_commands
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, format_line
from envcheck.core.redaction import Redactor, redact

# Control characters, the marks that reorder or hide text, and what is not Unicode at all or not allowed in XML
_UNPRINTABLE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\ud800-\udfff\ufffe\uffff]"
)


@lru_cache(maxsize=4096)
def printable(text: str) -> str:
    """Return text from a target on one line, unable to move a cursor, command a CI runner or show a secret."""
    return escape_ci_commands(escape_unprintable(redact(text)))


def escape_unprintable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: match.group().encode("unicode_escape").decode(), text)


def printable_error(message: str, redactor: Redactor) -> str:
    """Return an error on one line. It may quote the command line, where a secret can be in any place."""
    return " ".join(map(printable, redactor.text(message).splitlines()))


def details(finding: Finding) -> list[str]:
    """The evidence and the fix, a line each."""
    return [
        printable(text)
        for text in (*finding.evidence, *([format_line("fix", finding.fix)] if finding.fix else []))
    ]


def as_text(finding: Finding) -> str:
    return "\n".join([printable(finding.message), *details(finding)])


def short_path(facts: Facts, path: str) -> str:
    """Below site-packages, the same for every Python."""
    sites = (
        site
        for site in (facts.python.sys_path if facts.python else ())
        if site.endswith("-packages")
    )
    return next((f"...{path[len(site) :]}" for site in sites if path.startswith(f"{site}/")), path)
