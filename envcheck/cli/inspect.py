"""`envcheck inspect`."""

import argparse
import sys

from envcheck.cli.options import TARGET, add_target_options, options_of
from envcheck.errors import TargetError
from envcheck.model.report import SCHEMA, Report
from envcheck.node_names import ranges
from envcheck.outputs import OutputKind
from envcheck.report import secrets, terminal
from envcheck.report.inspection import show_inspection
from envcheck.run import pipeline

EXAMPLES = (
    "envcheck inspect train:1.4",
    "envcheck inspect container://trainer --json facts.json",
    "envcheck inspect slurm://gpu --quiet --json nodes.json",
    "envcheck inspect nodes.json#n17",
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", nargs="?", default="node", metavar="TARGET", help=TARGET)
    add_target_options(parser, "also list every library of every entry point")


def execute(arguments: argparse.Namespace) -> int:
    options = options_of(arguments)
    matrix = options.load_matrix()
    secrets.add_given_secrets(arguments.redactor, options.env, matrix)
    with terminal.showing_progress(terminal.console(sys.stderr), arguments.quiet) as progress:
        targets = pipeline.inspect_all(arguments.target, options, matrix, progress)
    report = secrets.redact_report(Report(tuple(targets), ()), arguments.redactor)
    errors = [target.error for target in report.targets if target.error is not None]
    if arguments.json and len(errors) < len(targets):
        saved = {"schema": SCHEMA, "targets": [target.to_json() for target in report.targets]}
        arguments.outputs.write({OutputKind.FACTS: secrets.render_json(saved)})
    if not arguments.quiet:
        with pipeline.blame_saved_facts(targets):
            show_inspection(terminal.console(sys.stdout), report, arguments.verbose)
    if errors:
        unseen = ranges(
            (target.name for target in report.targets if target.facts is None), terminal.MOST_RANGES
        )
        raise TargetError(
            errors[0] if len(errors) == 1 else f"{unseen} could not be inspected. {errors[0]}"
        )
    return 0
