"""`envcheck bundle`."""

import argparse

from envcheck import bundle
from envcheck.outputs import OutputKind
from envcheck.run import pipeline

EXAMPLES = ("envcheck bundle --matrix envcheck.toml -o envcheck.pyz",)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--matrix",
        action="append",
        default=[],
        metavar="NAME|FILE",
        help="a shipped matrix, or a TOML file; several are merged in order",
    )
    parser.add_argument(
        "-o",
        "--output",
        action="append",
        required=True,
        metavar="FILE",
        help="such as envcheck.pyz",
    )


def execute(arguments: argparse.Namespace) -> int:
    matrix = pipeline.Options(matrix=arguments.matrix).load_matrix()
    arguments.outputs.write({OutputKind.BUNDLE: bundle.build(matrix)})
    return 0
