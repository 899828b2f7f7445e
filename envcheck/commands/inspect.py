"""`envcheck inspect`."""

import argparse
import sys

from envcheck import run
from envcheck.commands.options import TARGET, add_target_options, options_of
from envcheck.report import files, terminal
from envcheck.report.inspection import show_facts
from envcheck.report.model import SCHEMA

EXAMPLES = ("envcheck inspect train:1.4", "envcheck inspect container://trainer --json facts.json")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", nargs="?", default="node", metavar="TARGET", help=TARGET)
    add_target_options(parser, "also list every library of every entry point")


def execute(arguments: argparse.Namespace) -> int:
    if arguments.json:
        files.claim(arguments.json)
    options = options_of(arguments)
    matrix = options.load_matrix()
    with terminal.showing_progress(terminal.console(sys.stderr)) as progress:
        target = run.inspect(arguments.target, options, matrix, progress)
    if arguments.json:
        files.write_json(arguments.json, {"schema": SCHEMA, "targets": [target.to_json()]})
    if target.facts is not None:
        show_facts(terminal.console(sys.stdout), target, target.facts, arguments.verbose)
    return 0
