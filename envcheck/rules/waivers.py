"""`[[waive]]`: findings that the owner of a matrix has accepted, for a reason and perhaps for a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from fnmatch import fnmatchcase

from envcheck.core.findings import Finding, Outcome
from envcheck.matrix import Waiver
from envcheck.rules.registry import describe
from envcheck.rules.requirements import numbered

_WAIVABLE = (Outcome.FAIL, Outcome.WARN, Outcome.UNKNOWN)

EXPIRED = describe(
    "waiver-expired",
    """A waiver is past its last day, and waives nothing.

    Cause: Today is later than its `until`.

    Fix: Mend what it covered and delete it, or set a later `until`.
    """,
)
UNUSED = describe(
    "waiver-unused",
    """A waiver matches no finding.

    Cause: On no target of this run does its rule fail, warn or stay unknown for its subject. The fault was
    mended, or the subject is misspelt.

    Fix: Delete the waiver, or correct its subject.
    """,
)


def apply_waivers(findings: list[Finding], waivers: Sequence[Waiver], today: date) -> list[Finding]:
    """The findings of a whole run with the waivers applied, then those about the waivers themselves."""
    valid = [waiver for waiver in waivers if not _expired(waiver, today)]
    return [*(_waive(found, valid) for found in findings), *_audit(findings, waivers, today)]


def _expired(waiver: Waiver, today: date) -> bool:
    return waiver.until is not None and waiver.until < today


def _covers(waiver: Waiver, found: Finding) -> bool:
    if found.rule != waiver.rule or found.outcome not in _WAIVABLE:
        return False
    # Equality comes first: a subject may itself hold characters that mean something in a glob.
    return waiver.subject in (None, found.subject) or fnmatchcase(found.subject, waiver.subject or "")


def _waive(found: Finding, waivers: list[Waiver]) -> Finding:
    waiver = next((waiver for waiver in waivers if _covers(waiver, found)), None)
    if waiver is None:
        return found
    until = f" until {waiver.until}" if waiver.until else ""
    message = f"{found.message} Waived{until}: {waiver.reason.removesuffix('.')}."
    return replace(found, outcome=Outcome.WAIVED, message=message)


def _audit(findings: list[Finding], waivers: Sequence[Waiver], today: date) -> Iterator[Finding]:
    names = numbered(f"{waiver.rule} {waiver.subject or ''}".rstrip() for waiver in waivers)
    for name, waiver in zip(names, waivers, strict=True):
        used = any(_covers(waiver, found) for found in findings)
        reason = f"reason   {waiver.reason}"
        if _expired(waiver, today):
            message = f"The waiver of {name} held until {waiver.until}, and now waives nothing."
            fix = "Mend what it covered and delete it, or set a later `until`."
            fix = fix if used else "Delete it: nothing needs it any more."
            yield Finding(EXPIRED, name, Outcome.FAIL, message, (reason,), fix, declared=True)
        elif not used:
            others = [f"subject  {f.subject}" for f in findings if _covers(replace(waiver, subject=None), f)]
            fix = "Delete it, or correct its subject to one of those listed." if others else "Delete it."
            message, evidence = f"The waiver of {name} matches no finding.", (reason, *dict.fromkeys(others))
            yield Finding(UNUSED, name, Outcome.WARN, message, evidence, fix, declared=True)
