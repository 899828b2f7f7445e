"""`envcheck init`."""

import argparse
import contextlib
import sys

from envcheck import streams
from envcheck.cli.options import TARGET, add_target_options, add_verdict_options, options_of
from envcheck.errors import TargetError
from envcheck.init import draft as drafting
from envcheck.init.text import as_toml
from envcheck.model.report import Report
from envcheck.model.wording import count
from envcheck.outputs import OutputKind
from envcheck.report import secrets, terminal
from envcheck.report.text import printable
from envcheck.rules.target_error import TARGET_ERROR

EXAMPLES = (
    "envcheck init train:1.4 > envcheck.toml",
    "envcheck init train:1.4 --host gpu=H100,driver=550.54.15 > envcheck.toml",
    "envcheck init train:1.4 --matrix pytorch-infiniband > envcheck.toml    # which it then extends",
    "envcheck init train:1.4 --json good.json > envcheck.toml               # and keep the facts, for diff",
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", nargs="?", default="node", metavar="TARGET", help=TARGET)
    add_target_options(parser, "ask for every component, the minor ones too")
    add_verdict_options(parser)


def execute(arguments: argparse.Namespace) -> int:
    options = options_of(arguments)
    # A plugin's print must not end up in the matrix.
    with (
        terminal.showing_progress(terminal.console(sys.stderr), arguments.quiet) as progress,
        contextlib.redirect_stdout(sys.stderr),
    ):
        draft = drafting.draft(arguments.target, options, progress, arguments.verbose)
    secrets.add_given_secrets(arguments.redactor, options.env, draft.matrix)
    report = secrets.redact_report(draft.report, arguments.redactor)
    for found in report.findings:
        if found.rule == TARGET_ERROR.name:
            raise TargetError(f"{found.message} {found.fix}".strip())
    if arguments.json:
        arguments.outputs.write({OutputKind.REPORT: secrets.render_json(report.to_json())})
    streams.print_document(as_toml(draft, report.targets[0].name, options))
    _tell(report, printable(report.targets[0].name), arguments.quiet)
    return report.exit_status


def _tell(report: Report, name: str, quiet: bool) -> None:
    doubts = sum(found.blocks(strict=True) for found in report.findings)
    if report.exit_status:
        terminal.show_report(terminal.console(sys.stderr), report, quiet=True)
        message = "itself fails, as shown above, so it fails this matrix too. Mend it, and run `envcheck init` again."
        print(f"envcheck: {name} {message}", file=sys.stderr)
    elif not quiet:
        warned = f", with {count(doubts, 'finding')} that --strict would fail on" if doubts else ""
        print(f"envcheck: {name} passes this matrix{warned}.", file=sys.stderr)
