"""`envcheck schema`."""

import argparse
import json

from envcheck.matrix.schema import matrix_schema
from envcheck.report.schema import report_schema
from envcheck.run.pipeline import waivable

EXAMPLES = ("envcheck schema matrix > envcheck.schema.json", "envcheck schema report")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("format", choices=("matrix", "report"))


def execute(arguments: argparse.Namespace) -> int:
    print(as_json(arguments.format), end="")
    return 0


def as_json(name: str) -> str:
    schema = matrix_schema(waivable()) if name == "matrix" else report_schema()
    return json.dumps(schema, indent=1) + "\n"
