"""`envcheck matrix`: print a matrix with `extends` resolved, or list the shipped ones."""

import argparse
import sys

from envcheck import streams
from envcheck.matrix import files, flat
from envcheck.report.console import make_console, show_table
from envcheck.run.options import list_waivable_rules

EXAMPLES = (
    "envcheck matrix",
    "envcheck matrix horovod-cuda-nccl",
    "envcheck matrix envcheck.toml > resolved.toml",
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "matrix", nargs="?", metavar="NAME|FILE", help="a shipped matrix, or a TOML file"
    )


def execute(arguments: argparse.Namespace) -> int:
    if arguments.matrix is None:
        rows = [(name, files.summarize_shipped(name)) for name in files.list_shipped()]
        show_table(make_console(sys.stdout), "Shipped matrices", rows)
    else:
        streams.print_document(flat.flatten_to_toml(arguments.matrix, list_waivable_rules()))

    return 0
