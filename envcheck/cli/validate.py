"""`envcheck validate`."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace

from envcheck.cli.destinations import REPORTS
from envcheck.cli.options import TARGET, add_target_options, add_verdict_options, options_of
from envcheck.core.redaction import Redactor
from envcheck.errors import UsageError
from envcheck.matrix import Matrix
from envcheck.model.report import Report
from envcheck.outputs import OutputKind
from envcheck.plugins.loading import load_plugins
from envcheck.pytest_plugin.result import Ending, TestRun
from envcheck.pytest_plugin.runner import run_pytest
from envcheck.report import junit, secrets, terminal
from envcheck.report.text import printable_error
from envcheck.run import pipeline

EXAMPLES = (
    "envcheck validate train:1.4",
    "envcheck validate train:1.4 --matrix envcheck.toml --report-dir reports",
    "envcheck validate train:1.4 --host gpu=A100,driver=535.104.05 --html report.html",
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [TARGET...] [options] [-- PYTEST ARGS]"
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=TARGET)
    add_options(parser)


def add_options(parser: argparse.ArgumentParser) -> None:
    add_target_options(parser, "also list what passed")
    add_verdict_options(parser)

    names = ", ".join(name for _, name in REPORTS.values())
    parser.add_argument("--junit", action="append", metavar="FILE", help="write JUnit XML")
    parser.add_argument(
        "--html", action="append", metavar="FILE", help="write one page that needs no network"
    )
    parser.add_argument(
        "--markdown", action="append", metavar="FILE", help="write a summary for a pull request"
    )
    parser.add_argument("--report-dir", action="append", metavar="DIR", help=f"write {names} there")
    parser.set_defaults(pytest=[])


def execute(arguments: argparse.Namespace) -> int:
    return judge(arguments, arguments.targets or ["node"])


def judge(
    arguments: argparse.Namespace,
    names: Sequence[str],
    relabel: Callable[[Report], Report] = lambda report: report,
) -> int:
    """Validate the targets, write the reports, show the verdict and return the exit status."""
    options = options_of(arguments)
    matrix = options.load_matrix()
    redactor: Redactor = arguments.redactor
    secrets.add_given_secrets(redactor, options.env, matrix)

    with terminal.showing_progress(terminal.console(sys.stderr), arguments.quiet) as progress:
        report = pipeline.validate(names, options, matrix, progress)
    report = secrets.redact_report(relabel(report), redactor)

    tests = TestRun(Ending.PASSED)
    if arguments.pytest:
        tests = _run_tests(report, options, arguments.pytest, redactor)

    kinds = [kind for kind in arguments.outputs.kinds if kind is not OutputKind.DIGEST]
    contents = {kind: _render(kind, report, matrix, tests) for kind in kinds}
    try:
        arguments.outputs.write(contents)
    except UsageError:
        _show_verdict(report, tests, arguments)
        raise

    _show_verdict(report, tests, arguments)
    return report.exit_status or int(not tests.passed)


def _run_tests(
    report: Report, options: pipeline.Options, pytest_words: Sequence[str], redactor: Redactor
) -> TestRun:
    # A test may print this machine's variables. Elsewhere they are left alone: CACHE_KEY may be an image's tag.
    tests_redactor = Redactor()
    tests_redactor.add_spellings(redactor.secrets)
    tests_redactor.add_environment(os.environ)

    tests = run_pytest(report, options, pytest_words, tests_redactor)
    problem = printable_error(tests.problem, tests_redactor)
    return replace(
        tests, problem=problem, junit=junit.merged(report, tests.junit, problem, tests_redactor)
    )


def _show_verdict(report: Report, tests: TestRun, arguments: argparse.Namespace) -> None:
    if tests.problem:
        print(f"envcheck: {tests.problem}")

    terminal.show_report(terminal.console(sys.stdout), report, arguments.verbose, arguments.quiet)
    if not tests.passed and not report.exit_status:
        print("FAIL  envcheck's own checks passed, and pytest's run did not.")


def _render(kind: OutputKind, report: Report, matrix: Matrix, tests: TestRun) -> bytes:
    if kind is OutputKind.REPORT:
        return secrets.render_json(report.to_json())

    if kind is OutputKind.JUNIT:
        text = tests.junit or junit.render(report)
    else:
        from envcheck.report import html, markdown  # Jinja takes long to import
        from envcheck.report.overview import Overview

        overview = Overview(report, matrix, tests.passed)
        text = (
            html.render(overview, load_plugins().rules)
            if kind is OutputKind.HTML
            else markdown.render(overview)
        )
    return text.encode("utf-8", "backslashreplace")
