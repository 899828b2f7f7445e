"""`[[waive]]`: findings that the owner of a matrix has accepted, for a reason and perhaps for a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date

from envcheck.core.findings import Finding, Outcome, line
from envcheck.core.formats.sonames import library_name
from envcheck.matrix import Matrix, Waiver
from envcheck.model.answers import numbered
from envcheck.model.wording import base, listed
from envcheck.rules.engine.define import describe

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


def is_waived(found: Finding, waivers: Sequence[Waiver]) -> bool:
    """Return whether these waivers together cover all that a finding is about."""
    covered = {name for waiver in waivers for name in _covered_by(waiver, found)}
    return covered == set(_plain_names(found))


def fails_the_run(found: Finding, waivers: Sequence[Waiver]) -> bool:
    """Return whether a finding fails the run without `--strict`, once these waivers are applied."""
    return found.blocks() and not is_waived(found, waivers)


def is_waived_apart(matrix: Matrix, rule: str, package: str, path: str) -> bool:
    """Return whether a waiver names this library of a package, and none names the whole package."""
    return bool(matrix.waivers_of(rule, base(path))) and not matrix.waivers_of(rule, package)


def about_library(found: Finding, path: str) -> Finding:
    """Return a package's finding as one about a single library of it, which a waiver can then name."""
    return replace(found, subject=f"{base(path)} in {found.subject}", subjects=(base(path),))


def _plain_names(found: Finding) -> tuple[str, ...]:
    names = found.subjects or (found.subject,)
    return tuple(part for name in names for part in _split_libraries(name))


def _split_libraries(name: str) -> list[str]:
    """Return each library of a list such as "liba.so.1, libb.so.2", which a plugin's rule may give as one subject."""
    parts = name.split(", ")
    return parts if all(map(library_name, parts)) else [name]


def _covered_by(waiver: Waiver, found: Finding) -> tuple[str, ...]:
    """Return those of a finding's plain names that a waiver covers."""
    if found.rule != waiver.rule or found.outcome not in _WAIVABLE:
        return ()

    names = _plain_names(found)
    if waiver.subject == found.subject:
        return names

    # A glob is never tried on a list of names: "libcudnn*" would match the libraries after the first too.
    is_a_list = len(names) > 1 and any(name in found.subject for name in names)
    if not is_a_list and waiver.names(found.subject):
        return names

    return tuple(name for name in names if waiver.names(name))


def _waive(found: Finding, waivers: list[Waiver]) -> Finding:
    # Where several waivers name one subject, the first gives the reason.
    waiver_by_name: dict[str, Waiver] = {}
    for waiver in waivers:
        for name in _covered_by(waiver, found):
            waiver_by_name.setdefault(name, waiver)

    if not waiver_by_name:
        return found

    rest = [name for name in _plain_names(found) if name not in waiver_by_name]
    if rest:
        note = f"A waiver covers {listed(list(waiver_by_name))}, and none covers {listed(rest)}."
        return replace(found, message=f"{found.message} {note}")

    reasons = dict.fromkeys(map(_reason_of, waiver_by_name.values()))
    note = f" Waived{'; and'.join(reasons)}."
    return replace(found, outcome=Outcome.WAIVED, message=found.message + note, waiver_note=note)


def _reason_of(waiver: Waiver) -> str:
    """Return the words that follow "Waived", such as " until 2027-03-01: the host mounts it"."""
    until = f" until {waiver.until}" if waiver.until else ""
    return f"{until}: {waiver.reason.removesuffix('.')}"


def _audit(findings: list[Finding], waivers: Sequence[Waiver], today: date) -> Iterator[Finding]:
    names = numbered(f"{waiver.rule} {waiver.subject or ''}".rstrip() for waiver in waivers)
    for name, waiver in zip(names, waivers, strict=True):
        used = any(_covered_by(waiver, found) for found in findings)
        reason = line("reason", waiver.reason)
        if _expired(waiver, today):
            message = f"The waiver of {name} held until {waiver.until}, and now waives nothing."
            fix = "Mend what it covered and delete it, or set a later `until`."
            fix = fix if used else "Delete it: nothing needs it any more."
            yield Finding(EXPIRED.name, name, Outcome.FAIL, message, (reason,), fix, declared=True)
        elif not used:
            for_all = replace(waiver, subject=None)
            others = [
                line("subject", other)
                for found in findings
                for other in _covered_by(for_all, found)
            ]
            fix = (
                "Delete it, or correct its subject to one of those listed."
                if others
                else "Delete it."
            )
            message, evidence = (
                f"The waiver of {name} matches no finding.",
                (reason, *dict.fromkeys(others)),
            )
            yield Finding(UNUSED.name, name, Outcome.WARN, message, evidence, fix, declared=True)
