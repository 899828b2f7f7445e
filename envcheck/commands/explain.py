"""`envcheck explain`."""

import argparse
import difflib
import sys

import envcheck.run  # noqa: F401 (it publishes a rule)
from envcheck import addons
from envcheck.errors import UsageError
from envcheck.report import terminal
from envcheck.rules import RULES

EXAMPLES = ("envcheck explain", "envcheck explain library-shadowed")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rule", nargs="?", metavar="RULE", help="such as library-shadowed; default: list them all")


def execute(arguments: argparse.Namespace) -> int:
    addons.load()
    if arguments.rule is None:
        rows: list[tuple[str, ...]] = [(name, rule.summary) for name, rule in sorted(RULES.items())]
        terminal.show_table(terminal.console(sys.stdout), "Rules", rows)
    elif arguments.rule in RULES:
        terminal.show_prose(terminal.console(sys.stdout), f"{arguments.rule}: {RULES[arguments.rule].description}")
    else:
        near = difflib.get_close_matches(arguments.rule, RULES, cutoff=0.5)
        hint = f"Did you mean {near[0]}?" if near else "`envcheck explain` lists them."
        raise UsageError(f"There is no rule {arguments.rule!r}. {hint}")
    return 0
