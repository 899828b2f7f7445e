"""`envcheck init`: print a matrix that a working target passes."""

import argparse
import contextlib
import sys

from envcheck import streams
from envcheck.cli.options import (
    TARGET_HELP,
    add_output_options,
    add_target_options,
    add_verdict_options,
    read_options,
)
from envcheck.errors import TargetError
from envcheck.init.draft import draft_matrix
from envcheck.init.text import render_toml
from envcheck.model.report import Report
from envcheck.model.wording import format_count
from envcheck.outputs import OutputKind
from envcheck.report import secrets, terminal
from envcheck.report.console import make_console, showing_progress
from envcheck.report.text import printable
from envcheck.rules.target_error import TARGET_ERROR

EXAMPLES = (
    "envcheck init train:1.4 > envcheck.toml",
    "envcheck init train:1.4 --host gpu=H100,driver=550.54.15 > envcheck.toml",
    "envcheck init train:1.4 --matrix pytorch-infiniband > envcheck.toml"
    "    # which it then extends",
    "envcheck init train:1.4 --json good.json > envcheck.toml"
    "               # and keep the facts, for diff",
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", nargs="?", default="node", metavar="TARGET", help=TARGET_HELP)
    add_target_options(parser)
    add_output_options(parser, verbose_help="require every component, including the minor ones")
    add_verdict_options(parser)


def execute(arguments: argparse.Namespace) -> int:
    options = read_options(arguments)
    arguments.redactor.add_variables(options.env.items())  # for the log; the matrix's come later

    # What a plugin prints must not end up in the matrix.
    with (
        showing_progress(quiet=arguments.quiet) as progress,
        contextlib.redirect_stdout(sys.stderr),
    ):
        proposal = draft_matrix(arguments.target, options, progress, everything=arguments.verbose)

    secrets.add_given_secrets(arguments.redactor, options.env, proposal.matrix)
    report = secrets.redact_report(proposal.report, arguments.redactor)
    _require_inspected(report)

    if arguments.json:
        arguments.outputs.write({OutputKind.REPORT: secrets.render_json(report.to_json())})

    name = report.targets[0].name
    streams.print_document(render_toml(proposal, name, options))

    if report.exit_status:
        _show_failure(report, name)
    elif not arguments.quiet:
        _show_success(report, name)
    return report.exit_status


def _require_inspected(report: Report) -> None:
    """Raise TargetError if the report says that a target could not be inspected."""
    for finding in report.findings:
        if finding.rule == TARGET_ERROR.name:
            raise TargetError(f"{finding.message} {finding.fix}".strip())


def _show_failure(report: Report, name: str) -> None:
    terminal.show_report(make_console(sys.stderr), report, quiet=True)
    print(
        f"envcheck: {printable(name)} itself fails, as shown above, so it fails this matrix too. "
        "Fix it, then run `envcheck init` again.",
        file=sys.stderr,
    )


def _show_success(report: Report, name: str) -> None:
    message = f"{printable(name)} passes this matrix"

    strict_failures = sum(finding.blocks(strict=True) for finding in report.findings)
    if strict_failures:
        message += f", with {format_count(strict_failures, 'finding')} that --strict would fail on"

    print(f"envcheck: {message}.", file=sys.stderr)
