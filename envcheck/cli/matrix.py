"""`envcheck matrix`."""

import argparse
import sys

from envcheck import streams
from envcheck.matrix import files, flat
from envcheck.report import terminal
from envcheck.run.pipeline import waivable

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
        rows: list[tuple[str, ...]] = [(name, files.summary(name)) for name in files.shipped()]
        terminal.show_table(terminal.console(sys.stdout), "Shipped matrices", rows)
        return 0
    streams.print_document(flat.resolved(arguments.matrix, waivable()))
    return 0
