"""`envcheck validate`."""

import argparse
import sys
from pathlib import Path

from envcheck import run
from envcheck.commands.options import TARGET, add_target_options, add_verdict_options, options_of
from envcheck.report import files, terminal

EXAMPLES = (
    "envcheck validate train:1.4",
    "envcheck validate train:1.4 --matrix envcheck.toml --junit report.xml",
    "envcheck validate train:1.4 --host gpu=A100,driver=535.104.05",
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [TARGET...] [options] [-- PYTEST ARGS]"
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=TARGET)
    add_target_options(parser, "also list what passed")
    add_verdict_options(parser)
    parser.add_argument("--junit", type=Path, metavar="FILE", help="write JUnit XML")
    parser.add_argument("--report-dir", type=Path, metavar="DIR", help="write junit.xml and report.json there")
    parser.set_defaults(pytest=[])


def execute(arguments: argparse.Namespace) -> int:
    folder = arguments.report_dir
    junit = arguments.junit or (folder and folder / "junit.xml")
    json = arguments.json or (folder and folder / "report.json")
    for path in filter(None, (junit, json)):
        files.claim(path)
    options = options_of(arguments)
    matrix = options.load_matrix()
    with terminal.showing_progress(terminal.console(sys.stderr)) as progress:
        report = run.validate(arguments.targets or ["node"], options, matrix, progress)
    if json:
        files.write_json(json, report.to_json())
    tests_passed = True
    if junit or arguments.pytest:
        from envcheck.present import run_pytest  # importing pytest takes longer than judging most targets

        tests_passed = run_pytest(report, options, junit, arguments.pytest)
    terminal.show_report(terminal.console(sys.stdout), report, arguments.verbose)
    if not tests_passed and not report.exit_status:
        print("FAIL  envcheck's own checks passed, and pytest's run did not.")
    return report.exit_status or int(not tests_passed)
