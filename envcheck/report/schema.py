"""The JSON Schema of a report. Findings and facts are derived from their dataclasses.

Objects are left open, since a report of the same `schema` may gain fields.
"""

import dataclasses
import inspect
import types
import typing
from enum import Enum
from typing import Any

from envcheck.core.facts.collectives import CollectiveConfig
from envcheck.core.facts.target import Activation, Facts, Gap, Measurement, Settings, System
from envcheck.core.findings import Finding
from envcheck.core.health.records import Node
from envcheck.core.plan import TIERS
from envcheck.core.records import stored_fields
from envcheck.matrix.schema import DRAFT, Schema
from envcheck.model.report import SCHEMA

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_RELEASED_NAMES: dict[type, str] = {
    **{kind: f"facts.{kind.__name__}" for kind in (Facts, Activation, Gap, Settings, System)},
    Measurement: "facts.Figure",
    CollectiveConfig: "collectives.Way",
    Node: "records.Node",
}
_ALWAYS_IN_A_FINDING = [
    "target",
    "rule",
    "subject",
    "outcome",
    "host",
    "message",
    "evidence",
    "fix",
]


def report_schema() -> Schema:
    records: Schema = {}
    finding = _of(Finding, records)
    records[_name(Finding)]["properties"]["evidence"] = _of(tuple[str, ...], records)
    records[_name(Finding)]["required"] = _ALWAYS_IN_A_FINDING
    properties = {
        "schema": {"const": SCHEMA, "description": "The version of this format."},
        "verdict": {
            "enum": ["pass", "fail", "error"],
            "description": "error: a target could not be inspected.",
        },
        "strict": {"type": "boolean", "description": "Whether warnings fail the run."},
        "findings": {
            "type": "array",
            "items": finding,
            "description": "What fails the run comes first.",
        },
        "targets": {
            "type": "array",
            "items": _target(records),
            "description": "What was looked at.",
        },
    }
    return {
        "$schema": DRAFT,
        "title": "envcheck report",
        "description": "What `envcheck validate --json` writes. `envcheck inspect --json` has no verdict or findings.",
        "type": "object",
        "properties": properties,
        "required": ["schema", "targets"],
        "dependencies": {"verdict": ["findings"], "findings": ["verdict"]},
        "definitions": dict(sorted(records.items())),
    }


def _target(records: Schema) -> Schema:
    verdicts = {"type": "object", "additionalProperties": {"enum": ["pass", "fail", "unknown"]}}
    properties = {
        "name": {"type": "string", "description": "As it was given, and as its findings name it."},
        "id": {"type": ["string", "null"], "description": "Of the image or container."},
        "tier": {"enum": [*TIERS, None], "description": "How deep it was looked at."},
        "group": {"type": ["string", "null"], "description": "The cluster whose node it is."},
        "digest": {
            "type": ["string", "null"],
            "description": "Of the manifest, as a registry knows it.",
        },
        "origin": {
            "type": ["string", "null"],
            "description": "Of saved facts: the target that they came from.",
        },
        "error": {"type": ["string", "null"], "description": "Why there are no facts."},
        "hosts": {**verdicts, "description": "The verdict on each host."},
        "facts": {
            **_of(Facts | None, records),
            "description": "null if it could not be inspected.",
        },
    }
    return {"type": "object", "properties": properties, "required": ["name", "id", "tier", "facts"]}


def _of(kind: Any, records: Schema) -> Schema:
    """For each annotation that `core/records.py` can store. Dataclasses are added to `records`."""
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if kind in _SCALARS:
        return {"type": _SCALARS[kind]}
    if origin in (types.UnionType, typing.Union):
        return {"anyOf": [_of(each, records) for each in inner]}
    if origin is typing.Literal:
        return {"type": "string"}  # a report of the same `schema` may gain words too
    if origin is tuple:
        return {"type": "array", "items": _of(inner[0], records)}
    if origin is dict:
        return {"type": "object", "additionalProperties": _of(inner[1], records)}
    if issubclass(kind, Enum):
        return {"enum": [member.value for member in kind]}
    if _name(kind) not in records:
        records[_name(kind)] = {}  # a record may hold its own kind
        records[_name(kind)] = _record(kind, records)
    return {"$ref": f"#/definitions/{_name(kind)}"}


def _record(kind: Any, records: Schema) -> Schema:
    hints, fields = typing.get_type_hints(kind), stored_fields(kind)
    about = (inspect.getdoc(kind) or "").partition("\n\n")[0].replace("\n", " ")
    return {
        # A dataclass without a docstring is given its signature as one.
        **({} if about.startswith(f"{kind.__name__}(") else {"description": about}),
        "type": "object",
        "properties": {field.name: _of(hints[field.name], records) for field in fields},
        "required": [
            f.name for f in fields if f.default is f.default_factory is dataclasses.MISSING
        ],
    }


def _name(kind: Any) -> str:
    """Return the name of a record's definition. Users refer to it, so it stays when the class moves or is renamed."""
    return _RELEASED_NAMES.get(kind) or f"{kind.__module__.rpartition('.')[2]}.{kind.__name__}"
