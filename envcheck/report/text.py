"""Findings as plain text."""

import re
from collections.abc import Sequence

from envcheck.core.collect.environment import mask, secrets_of
from envcheck.core.facts import Facts
from envcheck.core.findings import Finding
from envcheck.names import without_login
from envcheck.rules.wording import line

# Control characters, the marks that reorder or hide text, and what is not Unicode at all or not allowed in XML
_UNPRINTABLE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\ud800-\udfff\ufffe\uffff]"
)
_SETTING = re.compile(r"\b(?=(\w+)=(.+))", re.DOTALL)  # at any depth, as in --engine-option=--env=NAME=VALUE


def printable(text: str) -> str:
    """Text from a target, on one line, unable to move a cursor, forge a line or show a URL's credentials."""
    return _UNPRINTABLE.sub(lambda found: found.group().encode("unicode_escape").decode(), mask(text))


def complaint(message: str, words: Sequence[str]) -> str:
    """An error on one line. It may quote the command line, where a secret can be in any place, the wrong ones too."""
    for word in words:
        value = re.sub(r"^(--[\w-]+=)+", "", word)
        message = without_login(message, value)
    secrets = secrets_of(setting for word in words for setting in _SETTING.findall(word))
    return " ".join(map(printable, mask(message, secrets).splitlines()))


def details(finding: Finding) -> list[str]:
    """The evidence and the fix, a line each."""
    return [printable(text) for text in (*finding.evidence, *([line("fix", finding.fix)] if finding.fix else []))]


def as_text(finding: Finding) -> str:
    return "\n".join([printable(finding.message), *details(finding)])


def short_path(facts: Facts, path: str) -> str:
    """Below site-packages, the same for every Python."""
    sites = (site for site in (facts.python.sys_path if facts.python else ()) if site.endswith("-packages"))
    return next((f"...{path[len(site) :]}" for site in sites if path.startswith(f"{site}/")), path)
