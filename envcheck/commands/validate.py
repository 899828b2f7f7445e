"""`envcheck validate`."""

import argparse
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from envcheck import run
from envcheck.commands.options import TARGET, add_target_options, add_verdict_options, options_of
from envcheck.errors import UsageError
from envcheck.matrix import Matrix
from envcheck.report import files, junit, secrets, terminal
from envcheck.report.model import Report

EXAMPLES = (
    "envcheck validate train:1.4",
    "envcheck validate train:1.4 --matrix envcheck.toml --report-dir reports",
    "envcheck validate train:1.4 --host gpu=A100,driver=535.104.05 --html report.html",
)
_REPORTS = {"json": "report.json", "junit": "junit.xml", "markdown": "report.md", "html": "report.html"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [TARGET...] [options] [-- PYTEST ARGS]"
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=TARGET)
    add_options(parser)


def add_options(parser: argparse.ArgumentParser) -> None:
    add_target_options(parser, "also list what passed")
    add_verdict_options(parser)
    parser.add_argument("--junit", type=Path, metavar="FILE", help="write JUnit XML")
    parser.add_argument("--html", type=Path, metavar="FILE", help="write one page that needs no network")
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="write a summary for a pull request or a job")
    parser.add_argument("--report-dir", type=Path, metavar="DIR", help=f"write {', '.join(_REPORTS.values())} there")
    parser.set_defaults(pytest=[])


def execute(arguments: argparse.Namespace) -> int:
    return judge(arguments, arguments.targets or ["node"], claim_reports(arguments, arguments.targets, {}))


def claim_reports(arguments: argparse.Namespace, targets: Sequence[str], others: Mapping[str, Path]) -> dict[str, Path]:
    """The path of each kind of report that was asked for. `others` are further outputs, by their option."""
    folder = arguments.report_dir
    wanted = {kind: getattr(arguments, kind) or (folder and folder / name) for kind, name in _REPORTS.items()}
    paths = {kind: path for kind, path in wanted.items() if path}
    asked = {f"--{kind}" if getattr(arguments, kind) else f"--report-dir ({kind})": paths[kind] for kind in paths}
    inputs = [*targets, *arguments.matrix, *arguments.pytest]
    files.claim_all({**asked, **others}, inputs)
    return paths


def judge(
    arguments: argparse.Namespace,
    names: Sequence[str],
    paths: Mapping[str, Path],
    relabel: Callable[[Report], Report] = lambda report: report,
) -> int:
    """Validates, writes the reports, shows the verdict and returns the exit status."""
    options = options_of(arguments)
    matrix = options.load_matrix()
    hidden = secrets.given_secrets(options.env, matrix)
    with terminal.showing_progress(terminal.console(sys.stderr), arguments.quiet) as progress:
        report = secrets.without(relabel(run.validate(names, options, matrix, progress)), hidden)
    tests_passed, pytests = True, None
    if arguments.pytest:
        from envcheck.present import run_pytest  # importing pytest takes longer than judging most targets

        tests_passed, pytests = run_pytest(report, options, arguments.pytest, "junit" in paths)
    refusals = []
    for kind, path in paths.items():
        merges = kind == "junit" and pytests
        text = junit.merged(report, str(pytests), hidden) if merges else _render(kind, report, matrix, tests_passed)
        try:
            files.write(path, text)
        except UsageError as error:  # the verdict is still shown, and the other reports may be on another disk
            refusals.append(str(error))
    terminal.show_report(terminal.console(sys.stdout), report, arguments.verbose, arguments.quiet)
    if not tests_passed and not report.exit_status:
        print("FAIL  envcheck's own checks passed, and pytest's run did not.")
    if refusals:
        raise UsageError("\n".join(refusals))
    return report.exit_status or int(not tests_passed)


def _render(kind: str, report: Report, matrix: Matrix, tests_passed: bool) -> str:
    if kind == "json":
        return files.json_text(report.to_json())
    if kind == "junit":
        return junit.render(report)
    from envcheck.report import html, markdown
    from envcheck.report.overview import Overview

    overview = Overview(report, matrix, tests_passed)
    return html.render(overview) if kind == "html" else markdown.render(overview)
