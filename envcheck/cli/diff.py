"""`envcheck diff`."""

import argparse
import sys
from dataclasses import replace
from functools import cache

from envcheck.cli.options import add_target_options, add_verdict_options, options_of
from envcheck.core.redaction import Redactor
from envcheck.core.variables import rewritten
from envcheck.diff import compare as diff
from envcheck.diff.model import Difference
from envcheck.diff.terminal import show_difference
from envcheck.matrix import Matrix
from envcheck.model.progress import Progress
from envcheck.model.report import Inspected
from envcheck.outputs import OutputKind
from envcheck.plugins.loading import load_plugins
from envcheck.report import secrets, terminal
from envcheck.run import pipeline
from envcheck.targets.saved.target import is_saved

EXAMPLES = (
    "envcheck diff train:1.4 train:1.5",
    "envcheck diff good.json train:1.5 --matrix envcheck.toml    # good.json: from inspect or validate --json",
    "envcheck diff ssh://gpu01 ssh://gpu02 -v",
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Show what changed from A to B, the likeliest cause first. "
        "Exits 1 if B fails in a way that A is not known to, and 0 otherwise, whatever changed."
    )
    parser.add_argument("before", metavar="A", help="the target that works, or its saved facts")
    parser.add_argument("after", metavar="B", help="the one to compare with it")
    add_target_options(parser, "cut no list, and show each finding's evidence")
    add_verdict_options(parser)


def execute(arguments: argparse.Namespace) -> int:
    names, options = [arguments.before, arguments.after], options_of(arguments)
    options = replace(options, beside=names)  # an option may be meant for the other side
    matrix = options.load_matrix()
    secrets.add_given_secrets(arguments.redactor, options.env, matrix)
    with terminal.showing_progress(terminal.console(sys.stderr), arguments.quiet) as progress:
        before, after = _inspect_alike(names, options, matrix, progress)
    with pipeline.blame_saved_facts([before, after]):
        difference = diff.compare(
            before, after, matrix, options.tier, options.strict, rules=load_plugins().rules
        )
    difference = _redact(difference, arguments.redactor)
    if arguments.json:
        arguments.outputs.write({OutputKind.DIFFERENCE: secrets.render_json(difference.to_json())})
    show_difference(terminal.console(sys.stdout), difference, arguments.verbose, arguments.quiet)
    return difference.exit_status


def _redact(difference: Difference, redactor: Redactor) -> Difference:
    difference = replace(
        difference,
        new=secrets.redact_findings(difference.new, redactor),
        gone=secrets.redact_findings(difference.gone, redactor),
        unmatched=secrets.redact_findings(difference.unmatched, redactor),
        standing=secrets.redact_findings(difference.standing, redactor),
    )
    return rewritten(difference, cache(redactor.name))


def _inspect_alike(
    names: list[str], options: pipeline.Options, matrix: Matrix, progress: Progress
) -> list[Inspected]:
    """Beside a side at tier static, whose ENTRYPOINT was not run, the other is read without its own as well."""
    # --env and --python are for the live side. Saved facts got theirs when they were gathered.
    as_saved = options if all(map(is_saved, names)) else replace(options, env={}, python=None)
    targets = [
        pipeline.inspect(name, as_saved if is_saved(name) else options, matrix, progress)
        for name in names
    ]
    if options.tier or not any(
        target.facts and target.facts.tier == "static" for target in targets
    ):
        return targets
    static = replace(options, tier="static")
    return [
        pipeline.inspect(name, static, matrix, progress) if _was_activated(target) else target
        for name, target in zip(names, targets, strict=True)
    ]


def _was_activated(target: Inspected) -> bool:
    facts = None if target.origin else target.facts
    return bool(facts and facts.tier != "static" and facts.activation and facts.activation.applied)
