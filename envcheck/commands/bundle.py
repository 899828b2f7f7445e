"""`envcheck bundle`."""

import argparse
from pathlib import Path

from envcheck import bundle, run

EXAMPLES = ("envcheck bundle --matrix envcheck.toml -o envcheck.pyz",)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--matrix",
        action="append",
        default=[],
        metavar="NAME|FILE",
        help="a shipped matrix, or a TOML file; several are merged in order",
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="such as envcheck.pyz")


def execute(arguments: argparse.Namespace) -> int:
    bundle.write(arguments.output, run.Options(matrix=arguments.matrix).load_matrix())
    return 0
