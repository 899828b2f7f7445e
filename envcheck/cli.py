"""The `envcheck` command. Errors become a message and an exit status here, and nowhere else."""

import argparse
import difflib
import io
import math
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from envcheck import __version__, bundle, run
from envcheck.core.plan import TIERS, Plan
from envcheck.errors import EnvcheckError, UsageError
from envcheck.report import files, terminal
from envcheck.report.inspection import show_facts
from envcheck.report.model import SCHEMA
from envcheck.report.text import printable
from envcheck.rules import RULES

_TARGET = "an image, container://NAME, a root folder, or node (the default)"
_EPILOG = """examples:
  envcheck validate train:1.4
  envcheck validate train:1.4 --matrix envcheck.toml --junit report.xml
  envcheck inspect container://trainer
  envcheck explain library-shadowed

exit status: 0 passed, 1 failed, 2 bad usage or matrix, 3 the target could not be inspected"""


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if words[:1] == ["health"]:  # which has exit statuses of its own, for bad usage too
        return bundle.health(words[1:])
    split = words.index("--") if "--" in words else len(words)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        arguments = _parse(words[:split])
        arguments.pytest = words[split + 1 :]
        if arguments.pytest and arguments.command is not _validate:
            raise UsageError("Only `validate` takes arguments after --, which go to pytest.")
        return int(arguments.command(arguments))
    except EnvcheckError as error:
        print("envcheck:", *map(printable, str(error).splitlines()), file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print("envcheck: interrupted; there is no verdict.", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE


def _parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="envcheck",
        description="Tells whether a GPU image or node will run your job.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"envcheck {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    validate = commands.add_parser(
        "validate", help="judge targets", usage="%(prog)s [TARGET...] [options] [-- PYTEST ARGS]"
    )
    validate.add_argument("targets", nargs="*", metavar="TARGET", help=_TARGET)
    _add_target_options(validate, "also list what passed")
    validate.add_argument(
        "--host",
        action="append",
        default=[],
        dest="hosts",
        metavar="SPEC",
        help="a machine that it must work on, such as gpu=A100,driver=535.104.05,runtime=docker",
    )
    validate.add_argument("--strict", action="store_true", help="fail on warnings too")
    validate.add_argument("--junit", type=Path, metavar="FILE", help="write JUnit XML")
    validate.add_argument("--report-dir", type=Path, metavar="DIR", help="write junit.xml and report.json there")
    validate.set_defaults(command=_validate)
    inspect = commands.add_parser("inspect", help="show what is there, which copy loads, and why")
    inspect.add_argument("target", nargs="?", default="node", metavar="TARGET", help=_TARGET)
    _add_target_options(inspect, "also list every library of every entry point")
    inspect.set_defaults(command=_inspect, strict=False, hosts=())
    explain = commands.add_parser("explain", help="describe a rule, or list them all")
    explain.add_argument("rule", nargs="?", metavar="RULE")
    explain.set_defaults(command=_explain)
    packing = commands.add_parser("bundle", help="write the health check and a matrix as one file, for Python 3.7+")
    packing.add_argument("--matrix", metavar="NAME|FILE", help="a shipped matrix, or a TOML file")
    packing.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="such as envcheck.pyz")
    packing.set_defaults(command=_bundle)
    commands.add_parser("health", help="check the driver, the GPUs and the fabric here; exits 0 or 1")
    # argparse takes no positional argument once an option has come between two of them.
    arguments, rest = parser.parse_known_args(words)
    if rest and (arguments.command is not _validate or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        arguments.targets += rest
    return arguments


def _add_target_options(parser: argparse.ArgumentParser, verbose: str) -> None:
    parser.allow_abbrev = False
    parser.add_argument("--matrix", metavar="NAME|FILE", help="a shipped matrix, or a TOML file")
    parser.add_argument("--tier", choices=TIERS, help="default: the deepest that the target allows")
    parser.add_argument(
        "--env", action="append", default=[], metavar="KEY=VALUE", help="a variable as the job would have it"
    )
    parser.add_argument("--python", metavar="PATH", help="the job's Python, in the target")
    parser.add_argument("--engine", choices=("docker", "podman"), help="default: the one that is installed")
    parser.add_argument(
        "--engine-option",
        action="append",
        default=[],
        dest="engine_options",
        type=_engine_option,
        metavar="OPTION",
        help="for an image's container, such as --engine-option=--gpus=device=0",
    )
    parser.add_argument("--platform", help="of a multi-platform image, such as linux/arm64")
    parser.add_argument(
        "--timeout",
        type=_seconds,
        default=Plan.timeout,
        metavar="SECONDS",
        help="for each import (default: %(default)g)",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write JSON")
    parser.add_argument("-v", "--verbose", action="store_true", help=verbose)


def _engine_option(text: str) -> str:
    """A bare word would be taken for the image."""
    if not text.startswith("-") or text in ("-", "--") or " " in text.partition("=")[0]:
        raise argparse.ArgumentTypeError(f"{text!r} is not one option; write it as --engine-option=--name=value")
    return text


def _seconds(text: str) -> float:
    try:
        if math.isfinite(float(text)) and 0 < float(text) <= 86400:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds between 0 and 86400")


def _options(arguments: argparse.Namespace) -> run.Options:
    names = ("matrix", "hosts", "tier", "python", "engine", "engine_options", "platform", "timeout", "strict")
    return run.Options(env=run.parse_env(arguments.env), **{name: getattr(arguments, name) for name in names})


def _validate(arguments: argparse.Namespace) -> int:
    folder = arguments.report_dir
    junit = arguments.junit or (folder and folder / "junit.xml")
    json = arguments.json or (folder and folder / "report.json")
    for path in filter(None, (junit, json)):
        files.claim(path)
    options = _options(arguments)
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


def _inspect(arguments: argparse.Namespace) -> int:
    if arguments.json:
        files.claim(arguments.json)
    options = _options(arguments)
    matrix = options.load_matrix()
    with terminal.showing_progress(terminal.console(sys.stderr)) as progress:
        target = run.inspect(arguments.target, options, matrix, progress)
    if arguments.json:
        files.write_json(arguments.json, {"schema": SCHEMA, "targets": [target.to_json()]})
    if target.facts is not None:
        show_facts(terminal.console(sys.stdout), target, target.facts, arguments.verbose)
    return 0


def _bundle(arguments: argparse.Namespace) -> int:
    bundle.write(arguments.output, run.Options(matrix=arguments.matrix).load_matrix())
    return 0


def _explain(arguments: argparse.Namespace) -> int:
    if arguments.rule is None:
        rows: list[tuple[str, ...]] = [(name, rule.summary) for name, rule in sorted(RULES.items())]
        terminal.show_table(terminal.console(sys.stdout), "Rules", rows)
    elif arguments.rule in RULES:
        print(f"{arguments.rule}: {RULES[arguments.rule].description}")
    else:
        near = difflib.get_close_matches(arguments.rule, RULES, cutoff=0.5)
        hint = f"Did you mean {near[0]}?" if near else "`envcheck explain` lists them."
        raise UsageError(f"There is no rule {arguments.rule!r}. {hint}")
    return 0
