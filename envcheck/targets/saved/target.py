"""Facts that were gathered earlier: the JSON of `inspect` or `validate`, or one facts object.

`FILE#NAME` names one target of a file that holds several.
"""

from __future__ import annotations

import codecs
import contextlib
import os
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from envcheck.core.facts.asked import Asked
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding
from envcheck.core.plan import Check, Plan
from envcheck.core.records import RecordError, encode
from envcheck.errors import TargetError, UsageError
from envcheck.fingerprint import fingerprint_of
from envcheck.model import report
from envcheck.model.host_setups import change_every_setup
from envcheck.model.progress import Progress
from envcheck.node_names import format_ranges
from envcheck.targets.archive.streams import is_tar
from envcheck.targets.base import BaseTarget, Target, ignore_progress
from envcheck.targets.saved import json_reader
from envcheck.targets.saved.entries import (
    SAVE_AGAIN_FIX,
    WHOLE_FILE,
    TargetEntry,
    TargetLabel,
    check_schema,
    decode_facts,
    decode_finding,
    decode_target,
)

MAX_TARGETS = 20_000
MAX_FINDINGS = 500_000
_TOO_LARGE_FIX = "Save fewer nodes in one file, with `envcheck inspect TARGET --json FILE`."
_MAX_RANGES_IN_MESSAGE = 8

_TAR_HEADER_SIZE = 512  # how much of a file tells JSON from an archive
# What may come before the first bracket, in UTF-8, UTF-16 or UTF-32
_LEADING_BYTES = b"\0 \t\r\n" + codecs.BOM_UTF8 + codecs.BOM_UTF16_LE


class SavedTarget(BaseTarget):
    """The saved facts of one target, or the reason why it had none."""

    takes_host_setup = False

    def __init__(self, name: str, entry: TargetEntry, findings: Sequence[Finding] = ()) -> None:
        label, facts = entry

        self.name = name
        self.id = label.id
        self.group = label.group
        self.digest = label.digest
        self.is_skipped = label.skipped
        self.stored_name = label.name
        self.origin = label.origin or label.name
        self.findings = tuple(findings)
        self.default_tier = facts.tier if isinstance(facts, Facts) else "static"
        self._facts = facts

    def _gather(self, plan: Plan, progress: Progress) -> Facts:
        """Return the saved facts, even those above the plan's tier.

        A failure that was seen does not go away because less is asked now.
        """
        asked = self._facts.asked if isinstance(self._facts, Facts) else None
        if option := _find_changed_option(plan, asked or Asked()):
            raise UsageError(
                f"{self.name}: {option} cannot change saved facts. "
                "Give it to the run that saves them."
            )
        if isinstance(self._facts, str):
            raise TargetError(self._facts)

        return change_every_setup(self._facts, lambda facts: _adapt_to_plan(facts, plan))

    def _run(self, argv: list[str], plan: Plan, input: str) -> subprocess.CompletedProcess[str]:
        raise TargetError("nothing can be run in saved facts")


class SavedRun(BaseTarget):
    """Several saved targets, and the findings of the run that saved them."""

    def __init__(
        self, name: str, members: Sequence[SavedTarget], findings: Sequence[Finding]
    ) -> None:
        self.name = name
        self.findings = tuple(findings)
        self._members = members

    @contextlib.contextmanager
    def members(self, progress: Progress = ignore_progress) -> Iterator[Sequence[BaseTarget]]:
        yield self._members

    def _gather(self, plan: Plan, progress: Progress) -> Facts:
        raise TargetError(f"it contains {len(self._members)} targets. Name one as FILE#NAME")

    def _run(self, argv: list[str], plan: Plan, input: str) -> subprocess.CompletedProcess[str]:
        raise TargetError("nothing can be run in saved facts")


def fingerprint_check(check: Check) -> str:
    """Return a hash of a check's definition, which shows whether a saved result still applies.

    Fields at their defaults are left out, so that adding a field does not outdate saved facts.
    """
    defaults = encode(Check("", ()))
    fields = {name: value for name, value in encode(check).items() if value != defaults[name]}
    return fingerprint_of(fields)


def fingerprint_command(command: Sequence[str]) -> str:
    """Return a hash of a stated command line, which may hold a secret, or "" for none."""
    return fingerprint_check(Check("", tuple(command))) if command else ""


def _find_changed_option(plan: Plan, asked: Asked) -> str:
    """Return the option that states another job than the facts were collected for, or ""."""
    if plan.env:
        return "--env"
    if plan.python and plan.python != asked.python:
        return "the matrix's `python` or --python"
    if plan.command and fingerprint_command(plan.command) != asked.command:
        return "the matrix's `[job] command` or --command"
    return ""


def _adapt_to_plan(facts: Facts, plan: Plan) -> Facts:
    facts = _drop_outdated_checks(facts, plan.checks)
    if facts.tier == "static" and plan.executes and not facts.tier_limit:
        return replace(facts, tier_limit="these facts were saved at tier static")
    return facts


def _drop_outdated_checks(facts: Facts, checks: Sequence[Check]) -> Facts:
    """Return the facts with the results of only those checks that ran just as they are defined now.

    The measurements that a new or changed check would make are dropped too.
    """
    asked = facts.asked or Asked()
    unchanged = {
        check.name for check in checks if asked.checks.get(check.name) == fingerprint_check(check)
    }

    outdated_measurements: set[str] = set()
    for check in checks:
        if check.name not in unchanged:
            outdated_measurements.update(check.figures)

    results = tuple(result for result in facts.checks if result.name in unchanged)
    measurements = tuple(
        measurement
        for measurement in facts.figures
        if measurement.name not in outdated_measurements
    )
    return replace(facts, asked=asked, checks=results, figures=measurements)


def strip_target_name(text: str) -> str:
    """Return the FILE of `FILE#NAME`, or the whole text if there is a file of that name."""
    if os.path.lexists(text):
        return text
    return text.partition("#")[0]


def is_saved_facts(text: str) -> bool:
    """Return whether a target names a file that starts as JSON does, or is meant to be JSON."""
    path = strip_target_name(text)
    try:
        if not os.path.isfile(path):
            return False
        with open(path, "rb") as file:
            start = file.read(_TAR_HEADER_SIZE)
    except (OSError, ValueError):
        return False

    if is_json_start(start):
        return True
    return path.endswith(".json") and start.isascii() and not is_tar(start)


def is_json_start(start: bytes) -> bool:
    """Return whether the first bytes of a file are those of a JSON object or list."""
    first_character = start.lstrip(_LEADING_BYTES)[:1]
    return first_character in (b"{", b"[") and not is_tar(start)


def open_saved(text: str, copy: str | None = None) -> Target:
    """Return the target or targets that `FILE` or `FILE#NAME` holds. Raises TargetError.

    If `copy` is given, that file is read in place of FILE. In a report, a target whose facts are
    damaged fails only when it is gathered.
    """
    path = strip_target_name(text)
    try:
        data = _load_file(copy or path)
        if "targets" not in data:
            facts = decode_facts(data, WHOLE_FILE)
            return SavedTarget(text, TargetEntry(TargetLabel(name=text), facts))

        entries, findings = _unpack_report(data)
    except RecordError as error:
        raise TargetError(f"{path}: {error}") from None

    if path != text:
        name = text.removeprefix(f"{path}#")
        return SavedTarget(text, _find_entry(entries, name, path))

    if len(entries) == 1 and not entries[0].label.group:
        return SavedTarget(text, entries[0], findings)

    members = [SavedTarget(entry.label.name, entry) for entry in entries]
    return SavedRun(text, members, findings)


def _load_file(path: str) -> dict[str, Any]:
    """Return the file's object, in which the items of `targets` and `findings` are records."""
    data: dict[str, Any] = {}
    long_lists = {
        "targets": json_reader.LongList(decode_target, MAX_TARGETS),
        "findings": json_reader.LongList(decode_finding, MAX_FINDINGS),
    }

    try:
        with open(path, "rb") as file:
            json_reader.load(file, long_lists, data)
    except OSError as error:
        raise RecordError(f"{error.strerror}.") from None
    except RecordError:
        if "schema" in data:  # a newer schema explains whatever else is wrong
            check_schema(data, report.SCHEMA, "the report")
        raise
    except json_reader.InvalidJson as error:
        raise RecordError(
            f"the JSON is damaged or truncated at {error}. {SAVE_AGAIN_FIX}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise RecordError(f"the JSON is damaged ({error}). {SAVE_AGAIN_FIX}") from None
    except json_reader.LimitExceeded as error:
        raise RecordError(f"{error}. {_TOO_LARGE_FIX}") from None
    except MemoryError:
        data.clear()
        raise RecordError(
            f"it exceeds the memory limit of this process. {_TOO_LARGE_FIX}"
        ) from None

    if data.keys().isdisjoint({"targets", "tier", "system"}):
        raise RecordError(
            "it is JSON, but neither a report (with `targets`) nor facts (with `system`). "
            f"{SAVE_AGAIN_FIX}"
        )
    return data


def _unpack_report(data: dict[str, Any]) -> tuple[list[TargetEntry], list[Finding]]:
    """Return a report's targets and findings, or raise RecordError."""
    check_schema(data, report.SCHEMA, "the report")

    entries = data["targets"]
    if not isinstance(entries, list) or not entries:
        raise RecordError(f"`targets` should be a list of one target or more. {SAVE_AGAIN_FIX}")

    findings = data.get("findings", [])
    if not isinstance(findings, list):
        raise RecordError(f"`findings` should be a list. {SAVE_AGAIN_FIX}")

    return entries, findings


def _find_entry(entries: Sequence[TargetEntry], name: str, path: str) -> TargetEntry:
    """Return the one target with this name, in which all up to the last slash may be left out."""
    matches = []
    for entry in entries:
        short_name = entry.label.name.rpartition("/")[2]
        if name in (entry.label.name, short_name):
            matches.append(entry)

    if len(matches) == 1:
        return matches[0]

    all_names = format_ranges((entry.label.name for entry in entries), _MAX_RANGES_IN_MESSAGE)
    raise TargetError(
        f"{path} has {len(matches) or 'no'} targets called {name!r}. It contains {all_names}."
    )
