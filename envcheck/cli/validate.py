"""`envcheck validate`: judge targets, write the reports and show the verdict."""

import argparse
import logging
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace

from envcheck.cli.destinations import REPORT_FORMATS
from envcheck.cli.options import (
    TARGET_HELP,
    add_output_options,
    add_target_options,
    add_verdict_options,
    read_options,
)
from envcheck.cli.positionals import split_targets_and_tests
from envcheck.core.redaction import Redactor
from envcheck.errors import UsageError
from envcheck.matrix import Matrix
from envcheck.model.report import Report
from envcheck.outputs import OutputKind
from envcheck.pytest_plugin.process import names_tests
from envcheck.pytest_plugin.result import Ending, TestRun
from envcheck.pytest_plugin.rule_server import serve_conftest_rules
from envcheck.pytest_plugin.runner import run_pytest
from envcheck.report import annotations, junit, secrets, terminal
from envcheck.report.console import make_console, showing_progress
from envcheck.report.text import printable_error
from envcheck.run import pipeline
from envcheck.run.options import Options

log = logging.getLogger(__name__)

EXAMPLES = (
    "envcheck validate train:1.4",
    "envcheck validate train:1.4 --matrix envcheck.toml --report-dir reports",
    "envcheck validate train:1.4 --host gpu=A100,driver=535.104.05 --html report.html",
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [TARGET...] [options] [-- PYTEST ARGS]"
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=TARGET_HELP)
    add_options(parser)


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add the options of `validate`, which `push` has too."""
    add_target_options(parser)
    add_output_options(parser, verbose_help="also list what passed")
    add_verdict_options(parser)

    parser.add_argument(
        "--dockerfile", metavar="FILE", help="the image's Dockerfile; findings give its lines"
    )

    parser.add_argument("--junit", action="append", metavar="FILE", help="write JUnit XML")
    parser.add_argument(
        "--html", action="append", metavar="FILE", help="write a self-contained HTML page"
    )
    parser.add_argument(
        "--markdown", action="append", metavar="FILE", help="write a summary for a pull request"
    )

    parser.add_argument(
        "--annotations",
        action="append",
        metavar="FILE",
        help="write the commands with which GitHub marks those lines",
    )

    file_names = ", ".join(report.file_name for report in REPORT_FORMATS)
    parser.add_argument(
        "--report-dir", action="append", metavar="DIR", help=f"write {file_names} there"
    )

    parser.add_argument(
        "--pytest",
        action="store_true",
        dest="as_session",
        help="run the findings as a pytest session, and spread any tests over workers",
    )

    parser.set_defaults(pytest=[])  # the command takes words after --


def execute(arguments: argparse.Namespace) -> int:
    targets, tests = split_targets_and_tests(arguments.targets)

    arguments.pytest = [*tests, *arguments.pytest]
    return validate_and_report(arguments, targets)


def validate_and_report(
    arguments: argparse.Namespace,
    names: Sequence[str],
    rename_targets: Callable[[Report], Report] | None = None,
) -> int:
    """Validate the targets, write the reports, show the verdict and return the exit status."""
    options = read_options(arguments)
    redactor: Redactor = arguments.redactor

    with serve_conftest_rules(arguments.pytest) as added_rules:
        options = replace(options, added_rules=added_rules)
        matrix = options.load_matrix()
        secrets.add_given_secrets(redactor, options.env, matrix)

        with showing_progress(quiet=arguments.quiet) as progress:
            report = pipeline.validate(names, options, matrix, progress)

    if rename_targets:
        report = rename_targets(report)
    report = secrets.redact_report(report, redactor)

    tests = TestRun(Ending.PASSED)
    if arguments.pytest or arguments.as_session:
        tests = _run_tests(report, options, _choose_pytest_words(arguments, report), redactor)

    contents = {}
    for kind in arguments.outputs.kinds:
        if kind is not OutputKind.DIGEST:  # `push` writes that one afterwards
            contents[kind] = _render_report(kind, report, matrix, options, tests)

    try:
        arguments.outputs.write(contents)
    except UsageError:
        _show_verdict(report, tests, arguments)
        raise

    _show_verdict(report, tests, arguments)
    if report.exit_status:
        return report.exit_status
    return 0 if tests.passed else 1


def _choose_pytest_words(arguments: argparse.Namespace, report: Report) -> list[str]:
    """Return pytest's arguments. The user's come last, and so override ours."""
    words = []
    if arguments.quiet or not arguments.as_session:
        words.append("-q")

    # Each worker would open a cluster anew, and find its nodes taken by the others.
    has_cluster = any(target.group for target in report.targets)
    if arguments.as_session and names_tests(arguments.pytest) and not has_cluster:
        words += ["-n", "auto"]

    return [*words, *arguments.pytest]


def _run_tests(
    report: Report, options: Options, pytest_words: Sequence[str], redactor: Redactor
) -> TestRun:
    """Run pytest with the words after `--`, and return its result with the merged JUnit report."""
    # A test may print this machine's variables, so their secrets are hidden in its output. They are
    # not hidden elsewhere, since the value of CACHE_KEY, say, may be an image's tag.
    test_redactor = Redactor()
    test_redactor.add_spellings(redactor.secrets)
    test_redactor.add_environment(os.environ)

    tests = run_pytest(report, options, pytest_words, test_redactor)
    log.debug("Ran pytest: %s\n%s", tests.ending.value, test_redactor.text(tests.traceback))

    problem = printable_error(tests.problem, test_redactor)
    merged_junit = junit.render_with_tests(report, tests.junit, problem, test_redactor)
    return replace(tests, problem=problem, junit=merged_junit)


def _render_report(
    kind: OutputKind, report: Report, matrix: Matrix, options: Options, tests: TestRun
) -> bytes:
    if kind is OutputKind.REPORT:
        return secrets.render_json(report.to_json())

    if kind is OutputKind.JUNIT:
        text = tests.junit or junit.render(report)
    elif kind is OutputKind.ANNOTATIONS:
        text = annotations.render(report)
    else:
        from envcheck.report import html, markdown  # Jinja takes long to import
        from envcheck.report.overview import Overview

        overview = Overview(report, matrix, tests_passed=tests.passed)
        if kind is OutputKind.HTML:
            text = html.render(overview, options.rules)
        else:
            text = markdown.render(overview)

    return text.encode("utf-8", "backslashreplace")


def _show_verdict(report: Report, tests: TestRun, arguments: argparse.Namespace) -> None:
    if tests.problem:
        print(f"envcheck: {tests.problem}")

    console = make_console(sys.stdout)
    terminal.show_report(console, report, arguments.verbose, arguments.quiet)

    if not tests.passed and not report.exit_status:
        print("FAIL  envcheck's own checks passed, but the pytest run did not.")
