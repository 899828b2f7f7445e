"""The arguments that say how a target is looked at, which several commands share."""

import argparse
import math
from dataclasses import fields

from envcheck.core.plan import TIERS, Plan
from envcheck.run import pipeline
from envcheck.targets.container.engine import ENGINES
from envcheck.targets.schemes import KINDS

TARGET = f"{KINDS} (the default)"


def add_target_options(parser: argparse.ArgumentParser, verbose: str) -> None:
    parser.add_argument(
        "--matrix",
        action="append",
        default=[],
        metavar="NAME|FILE",
        help="a shipped matrix, or a TOML file; several are merged in order",
    )
    parser.add_argument("--tier", choices=TIERS, help="default: the deepest that the target allows")
    parser.add_argument(
        "--env",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a variable as the job would have it",
    )
    parser.add_argument("--python", metavar="PATH", help="the job's Python, in the target")
    parser.add_argument("--engine", choices=ENGINES, help="default: the one that is installed")
    parser.add_argument(
        "--engine-option",
        action="append",
        default=[],
        dest="engine_options",
        type=_engine_option,
        metavar="OPTION",
        help="for the engine, Apptainer, ssh or Slurm, such as --engine-option=--gpus=device=0",
    )
    parser.add_argument("--platform", help="of a multi-platform image, such as linux/arm64")
    parser.add_argument(
        "--timeout",
        type=_seconds,
        default=Plan.timeout,
        metavar="SECONDS",
        help="for each import (default: %(default)g)",
    )
    parser.add_argument("--json", action="append", metavar="FILE", help="write JSON")
    loudness = parser.add_mutually_exclusive_group()
    loudness.add_argument("-v", "--verbose", action="store_true", help=verbose)
    loudness.add_argument(
        "-q", "--quiet", action="store_true", help="show no progress, and only what fails"
    )


def add_verdict_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--host",
        action="append",
        default=[],
        dest="hosts",
        metavar="SPEC",
        help="a machine that it must work on, such as gpu=A100,driver=535.104.05,runtime=docker",
    )
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")


def options_of(arguments: argparse.Namespace) -> pipeline.Options:
    """An argument sets the field of its own name."""
    given = {
        field.name: getattr(arguments, field.name)
        for field in fields(pipeline.Options)
        if field.name in arguments
    }
    return pipeline.Options(**{**given, "env": pipeline.parse_env(arguments.env)})


def _engine_option(text: str) -> str:
    """A bare word would be taken for the image."""
    if not text.startswith("-") or text in ("-", "--") or " " in text.partition("=")[0]:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not one option; write it as --engine-option=--name=value"
        )
    return text


def _seconds(text: str) -> float:
    try:
        if math.isfinite(float(text)) and 0 < float(text) <= 86400:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds between 0 and 86400")
