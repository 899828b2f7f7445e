"""`envcheck explain`: describe a rule, or list them all."""

import argparse
import difflib
import sys
from collections.abc import Iterable

from envcheck.errors import UsageError
from envcheck.plugins.loading import load_plugins
from envcheck.report.console import make_console, show_paragraphs, show_table

EXAMPLES = ("envcheck explain", "envcheck explain library-shadowed")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "rule", nargs="?", metavar="RULE", help="such as library-shadowed; default: list them all"
    )


def execute(arguments: argparse.Namespace) -> int:
    rules = load_plugins().rules
    console = make_console(sys.stdout)

    if arguments.rule is None:
        rows = [(name, rule.summary) for name, rule in sorted(rules.items())]
        show_table(console, "Rules", rows)
        return 0

    if arguments.rule not in rules:
        hint = _suggest_rule(arguments.rule, rules)
        raise UsageError(f"There is no rule {arguments.rule!r}. {hint}")

    show_paragraphs(console, f"{arguments.rule}: {rules[arguments.rule].description}")
    return 0


def _suggest_rule(typed_name: str, rule_names: Iterable[str]) -> str:
    close_names = difflib.get_close_matches(typed_name, rule_names, cutoff=0.5)
    if close_names:
        return f"Did you mean {close_names[0]}?"
    return "`envcheck explain` lists them."
