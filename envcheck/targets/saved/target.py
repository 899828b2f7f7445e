"""Facts that were gathered earlier: the JSON of `inspect` or `validate`, or one facts object.

`FILE#NAME` is one target of a file that holds several.
"""

from __future__ import annotations

import codecs
import contextlib
import hashlib
import json
import math
import os
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from envcheck.core.components.table import BY_NAME
from envcheck.core.facts import target as format_of_facts
from envcheck.core.facts.asked import Asked
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding
from envcheck.core.plan import TIERS, Check, Plan
from envcheck.core.records import RecordError, decode, encode
from envcheck.errors import TargetError, UsageError
from envcheck.model import report as model
from envcheck.model.progress import Progress
from envcheck.model.stored_findings import finding_from_json
from envcheck.node_names import ranges
from envcheck.targets.archive.streams import is_tar
from envcheck.targets.base import BaseTarget, Target, silent
from envcheck.targets.saved import json_reader as saved_json

# Every field has a default, so without these any JSON object would be the facts of a healthy, empty target.
_ESSENTIAL = ("schema", "tier", "system", "env", "python", "entry_points", "components", "gaps")
MAX_TARGETS, MAX_FINDINGS = 20_000, 500_000
_AGAIN = "Save the facts again with `envcheck inspect TARGET --json FILE`."
_SMALLER = "Save fewer nodes in one file, with `envcheck inspect TARGET --json FILE`."
_UNSEEN = "it could not be inspected when the facts were saved"
_BLANK = b"\0 \t\r\n" + codecs.BOM_UTF8 + codecs.BOM_UTF16_LE


@dataclass(frozen=True)
class _Label:
    """What a report says of a target beside its facts."""

    name: str
    id: str | None = None
    group: str | None = None
    digest: str | None = None
    origin: str | None = None
    error: str | None = None


class Saved(BaseTarget):
    """The facts of one target, or why it had none."""

    def __init__(
        self, name: str, label: _Label, facts: Facts | str, findings: Sequence[Finding] = ()
    ) -> None:
        self.name, self.id, self.group, self.digest = name, label.id, label.group, label.digest
        self.stored_name, self.origin, self.findings = (
            label.name,
            label.origin or label.name,
            tuple(findings),
        )
        self.default_tier = facts.tier if isinstance(facts, Facts) else "static"
        self._facts = facts

    def _gather(self, plan: Plan, progress: Progress) -> Facts:
        """All that was seen counts, whatever the tier: a failure does not go away for being asked about less."""
        if plan.env or plan.python:
            option = "--env" if plan.env else "--python"
            raise UsageError(
                f"{self.name}: {option} cannot change saved facts. Give it to the run that saves them."
            )
        if isinstance(self._facts, str):
            raise TargetError(self._facts)
        facts, asked = self._facts, self._facts.asked or Asked()
        same = {
            check.name
            for check in plan.checks
            if asked.checks.get(check.name) == fingerprint(check)
        }
        others = {
            figure for check in plan.checks if check.name not in same for figure in check.figures
        }
        too_shallow = facts.tier == "static" and plan.executes
        return replace(
            facts,
            asked=asked,
            checks=tuple(ran for ran in facts.checks if ran.name in same),
            figures=tuple(figure for figure in facts.figures if figure.name not in others),
            tier_limit=facts.tier_limit or "these facts were saved at tier static" * too_shallow,
        )

    def _run(self, argv: list[str], plan: Plan, input: str) -> subprocess.CompletedProcess[str]:
        raise TargetError("nothing can be run in saved facts")


class SavedRun(BaseTarget):
    """Several targets, and the findings of the time."""

    def __init__(self, name: str, members: Sequence[Saved], findings: Sequence[Finding]) -> None:
        self.name, self.findings = name, tuple(findings)
        self._members = members

    @contextlib.contextmanager
    def members(self, progress: Progress = silent) -> Iterator[Sequence[BaseTarget]]:
        yield self._members

    def _gather(self, plan: Plan, progress: Progress) -> Facts:
        raise TargetError(f"it holds {len(self._members)} targets. Name one as FILE#NAME")

    def _run(self, argv: list[str], plan: Plan, input: str) -> subprocess.CompletedProcess[str]:
        raise TargetError("nothing can be run in saved facts")


def fingerprint(check: Check) -> str:
    """Fields at their defaults are left out, so that a new one does not outdate saved facts."""
    defaults = encode(Check("", ()))
    stated = {name: value for name, value in encode(check).items() if value != defaults[name]}
    return hashlib.sha256(json.dumps(stated, sort_keys=True).encode()).hexdigest()[:16]


def file_of(text: str) -> str:
    """The path in `FILE#NAME`."""
    return text if os.path.lexists(text) else text.partition("#")[0]


def is_saved(text: str) -> bool:
    """Whether it names a file that starts as JSON does, or that is meant to."""
    path = file_of(text)
    try:
        if not os.path.isfile(path):
            return False
        with open(path, "rb") as file:
            start = file.read(512)
    except (OSError, ValueError):
        return False
    return starts_as_json(start) or (
        path.endswith(".json") and start.isascii() and not is_tar(start)
    )


def starts_as_json(start: bytes) -> bool:
    return start.lstrip(_BLANK)[:1] in (b"{", b"[") and not is_tar(start)


def open_saved(text: str, copy: str | None = None) -> Target:
    """Raises TargetError. In a file with several targets, a damaged one fails only when it is gathered."""
    path = file_of(text)
    try:
        data = _load(copy or path)
        if "targets" not in data:
            return Saved(text, _Label(text), _facts(data, "it"))
        entries, findings = _entries(data), _findings(data)
    except RecordError as error:
        raise TargetError(f"{path}: {error}") from None
    if path != text:
        wanted = text[len(path) + 1 :]
        chosen = [
            entry
            for entry in entries
            if wanted in (entry[0].name, entry[0].name.rpartition("/")[2])
        ]
        if len(chosen) != 1:
            held = ranges((label.name for label, _ in entries), 8)
            raise TargetError(
                f"{path} has {len(chosen) or 'no'} targets called {wanted!r}. It holds {held}."
            )
        return Saved(text, *chosen[0])
    if len(entries) == 1 and not entries[0][0].group:
        return Saved(text, *entries[0], findings)
    return SavedRun(text, [Saved(label.name, label, facts) for label, facts in entries], findings)


def _load(path: str) -> dict[str, Any]:
    """Return the file's object, in which each of `targets` and `findings` is a record already."""
    data: dict[str, Any] = {}
    long_lists = {
        "targets": saved_json.LongList(_read_entry, MAX_TARGETS),
        "findings": saved_json.LongList(_read_finding, MAX_FINDINGS),
    }
    try:
        with open(path, "rb") as file:
            saved_json.load(file, long_lists, data)
    except OSError as error:
        raise RecordError(f"{error.strerror}.") from None
    except RecordError:
        if "schema" in data:  # a newer one explains whatever else is wrong
            _check_schema(data, model.SCHEMA, "the report")
        raise
    except saved_json.Damaged as error:
        raise RecordError(f"the JSON is damaged or cut off at {error}. {_AGAIN}") from None
    except (ValueError, RecursionError) as error:
        raise RecordError(f"the JSON is damaged ({error}). {_AGAIN}") from None
    except saved_json.PastLimit as error:
        raise RecordError(f"{error}. {_SMALLER}") from None
    except MemoryError:
        data.clear()
        raise RecordError(f"it goes past the limit of this process's memory. {_SMALLER}") from None

    if not {"targets", "tier", "system"} & set(data):
        raise RecordError(
            f"it is JSON, but neither a report (with `targets`) nor facts (with `system`). {_AGAIN}"
        )
    return data


def _entries(data: dict[str, Any]) -> list[tuple[_Label, Facts | str]]:
    _check_schema(data, model.SCHEMA, "the report")
    entries = data["targets"]
    if not isinstance(entries, list) or not entries:
        raise RecordError(f"`targets` should be a list of one target or more. {_AGAIN}")
    return entries


def _read_entry(entry: Any, index: int) -> tuple[_Label, Facts | str]:
    label = _decoded(_Label, entry, f"targets[{index}]")
    if not label.name:
        raise RecordError(f"targets[{index}].name is empty. {_AGAIN}")
    return label, _facts_or_cause(label, entry, f"targets[{index}].facts")


def _facts_or_cause(label: _Label, entry: dict[str, Any], where: str) -> Facts | str:
    if entry.get("facts", ()) is None:
        cause = (label.error or "").removeprefix(f"{label.name}: ").removeprefix(f"{_UNSEEN}: ")
        return f"{_UNSEEN}: {cause}" if cause else f"{_UNSEEN}."
    try:
        return _facts(entry.get("facts"), where)
    except RecordError as error:
        return str(error)


def _findings(data: dict[str, Any]) -> list[Finding]:
    findings = data.get("findings", [])
    if not isinstance(findings, list):
        raise RecordError(f"`findings` should be a list. {_AGAIN}")
    return findings


def _read_finding(finding: Any, index: int) -> Any:
    with _naming(f"findings[{index}]", Finding):
        return finding_from_json(finding)


def _facts(data: Any, where: str) -> Facts:
    if not isinstance(data, dict):
        raise RecordError(f"{where} should be an object. {_AGAIN}")
    _check_schema(data, format_of_facts.SCHEMA, where)
    if lacking := [name for name in _ESSENTIAL if name not in data]:
        raise RecordError(f"{where} lacks {', '.join(lacking)}. {_AGAIN}")
    where = "facts" if where == "it" else where
    facts: Facts = _decoded(Facts, data, where)
    for part, tier in (("tier", facts.tier), ("asked.tier", facts.asked and facts.asked.tier)):
        if tier is not None and tier not in TIERS:
            raise RecordError(
                f"{where}.{part} is {tier!r}, and not one of {', '.join(TIERS)}. {_AGAIN}"
            )
    if not all(math.isfinite(figure.value) for figure in facts.figures):
        raise RecordError(f"{where}.figures has a value that is no number. {_AGAIN}")

    # A later release, or an add-on, may know components that no matrix here can name.
    return replace(
        facts, components={name: each for name, each in facts.components.items() if name in BY_NAME}
    )


def _check_schema(data: dict[str, Any], newest: int, where: str) -> None:
    schema = data.get("schema")
    if type(schema) is not int or schema < 1:
        raise RecordError(f"{where} has no valid `schema`. {_AGAIN}")
    if schema > newest:
        raise RecordError(
            f"{where} has schema {schema}, and this envcheck reads up to {newest}. Upgrade envcheck."
        )


def _decoded(record: type, data: Any, where: str) -> Any:
    with _naming(where, record):
        return decode(record, data)


@contextlib.contextmanager
def _naming(where: str, record: type) -> Iterator[None]:
    """Make an error about a record name its place in the file."""
    try:
        yield
    except RecordError as error:
        raise RecordError(f"{where}{str(error).removeprefix(record.__name__)}. {_AGAIN}") from None
