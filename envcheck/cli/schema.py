"""`envcheck schema`: print the JSON Schema of matrices or of reports."""

import argparse
import json

from envcheck.matrix.schema import matrix_schema
from envcheck.report.schema import report_schema
from envcheck.run.options import list_waivable_rules

EXAMPLES = ("envcheck schema matrix > envcheck.schema.json", "envcheck schema report")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("format", choices=("matrix", "report"))


def execute(arguments: argparse.Namespace) -> int:
    print(render_schema(arguments.format), end="")
    return 0


def render_schema(name: str) -> str:
    """Return the schema of the format "matrix" or "report", as the text of a JSON file."""
    schema = matrix_schema(list_waivable_rules()) if name == "matrix" else report_schema()
    return json.dumps(schema, indent=1) + "\n"
