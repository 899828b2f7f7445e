"""`envcheck bundle`: write the health check and a matrix as one file."""

import argparse

from envcheck.bundle import build_bundle
from envcheck.cli.options import add_matrix_option
from envcheck.outputs import OutputKind
from envcheck.run.options import Options

EXAMPLES = ("envcheck bundle --matrix envcheck.toml -o envcheck.pyz",)


def configure(parser: argparse.ArgumentParser) -> None:
    add_matrix_option(parser)
    parser.add_argument(
        "-o",
        "--output",
        action="append",
        required=True,
        metavar="FILE",
        help="such as envcheck.pyz",
    )


def execute(arguments: argparse.Namespace) -> int:
    matrix = Options(matrix=arguments.matrix).load_matrix()
    arguments.outputs.write({OutputKind.BUNDLE: build_bundle(matrix)})
    return 0
