"""The generated schemas, and what they refuse."""

import json

from jsonschema import Draft7Validator

from tests.support.generate import generated

GENERATED = generated()
MATRIX, REPORT = (
    json.loads(GENERATED[f"schemas/{name}.schema.json"]) for name in ("matrix", "report")
)


def errors(schema, data):
    """Editors hand a TOML date to the validator as a string."""
    return [
        error.message
        for error in Draft7Validator(schema).iter_errors(json.loads(json.dumps(data, default=str)))
    ]


def tables(schema):
    """Each object of a schema that has named properties."""
    if isinstance(schema, dict) and schema.get("type") == "object" and "properties" in schema:
        yield schema
    for inner in (
        schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ()
    ):
        yield from tables(inner)
