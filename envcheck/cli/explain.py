"""`envcheck explain`."""

import argparse
import difflib
import sys

from envcheck.errors import UsageError
from envcheck.plugins.loading import load_plugins
from envcheck.report import terminal

EXAMPLES = ("envcheck explain", "envcheck explain library-shadowed")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "rule", nargs="?", metavar="RULE", help="such as library-shadowed; default: list them all"
    )


def execute(arguments: argparse.Namespace) -> int:
    rules = load_plugins().rules
    if arguments.rule is None:
        rows: list[tuple[str, ...]] = [(name, rule.summary) for name, rule in sorted(rules.items())]
        terminal.show_table(terminal.console(sys.stdout), "Rules", rows)
    elif arguments.rule in rules:
        terminal.show_prose(
            terminal.console(sys.stdout), f"{arguments.rule}: {rules[arguments.rule].description}"
        )
    else:
        near = difflib.get_close_matches(arguments.rule, rules, cutoff=0.5)
        hint = f"Did you mean {near[0]}?" if near else "`envcheck explain` lists them."
        raise UsageError(f"There is no rule {arguments.rule!r}. {hint}")
    return 0
