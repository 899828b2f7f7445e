"""`envcheck diff`: show what changed between two targets."""

import argparse
import logging
import sys
from dataclasses import replace
from functools import cache

from envcheck.cli.options import (
    add_output_options,
    add_target_options,
    add_verdict_options,
    read_options,
)
from envcheck.core.redaction import Redactor
from envcheck.core.variables import map_strings
from envcheck.diff.compare import compare
from envcheck.diff.model import Difference
from envcheck.diff.terminal import show_difference
from envcheck.matrix import Matrix
from envcheck.model.progress import Progress
from envcheck.model.report import InspectedTarget
from envcheck.outputs import OutputKind
from envcheck.plugins.loading import load_plugins
from envcheck.report import secrets
from envcheck.report.console import make_console, showing_progress
from envcheck.run import pipeline
from envcheck.run.options import Options
from envcheck.targets.saved.target import is_saved_facts

log = logging.getLogger(__name__)

EXAMPLES = (
    "envcheck diff train:1.4 train:1.5",
    "envcheck diff good.json train:1.5 --matrix envcheck.toml"
    "    # good.json: from inspect or validate --json",
    "envcheck diff ssh://gpu01 ssh://gpu02 -v",
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Show what changed from A to B, the likeliest cause first. "
        "Exits 1 if B fails in a way that A is not known to, and 0 otherwise, whatever changed."
    )
    parser.add_argument("before", metavar="A", help="the target that works, or its saved facts")
    parser.add_argument("after", metavar="B", help="the one to compare with it")
    add_target_options(parser)
    add_output_options(parser, verbose_help="show lists in full, and show each finding's evidence")
    add_verdict_options(parser)


def execute(arguments: argparse.Namespace) -> int:
    names = [arguments.before, arguments.after]
    # Each side is inspected alone, but an option may be meant for the other side.
    options = replace(read_options(arguments), other_targets=names)
    matrix = options.load_matrix()
    secrets.add_given_secrets(arguments.redactor, options.env, matrix)

    with showing_progress(quiet=arguments.quiet) as progress:
        before, after = _inspect_comparably(names, options, matrix, progress)

    with pipeline.blame_saved_facts([before, after]):
        difference = compare(
            before,
            after,
            matrix,
            asked_tier=options.tier,
            strict=options.strict,
            rules=load_plugins().rules,
        )

    log.debug("Evaluated and compared %s and %s", before.name, after.name)
    difference = _redact_difference(difference, arguments.redactor)

    if arguments.json:
        arguments.outputs.write({OutputKind.DIFFERENCE: secrets.render_json(difference.to_json())})

    console = make_console(sys.stdout)
    show_difference(console, difference, verbose=arguments.verbose, quiet=arguments.quiet)
    return difference.exit_status


def _inspect_comparably(
    names: list[str], options: Options, matrix: Matrix, progress: Progress
) -> list[InspectedTarget]:
    """Inspect both sides, so that either both have had their ENTRYPOINT run or neither has."""
    targets = _inspect_sides(names, options, matrix, progress)

    has_static_side = any(target.facts and target.facts.tier == "static" for target in targets)
    if options.tier or not has_static_side:
        return targets

    # At tier static no ENTRYPOINT is run, so the other side is read again without its own.
    static_options = replace(options, tier="static")
    for index, name in enumerate(names):
        if _has_run_entrypoint(targets[index]):
            targets[index] = pipeline.inspect(name, static_options, matrix, progress)

    return targets


def _inspect_sides(
    names: list[str], options: Options, matrix: Matrix, progress: Progress
) -> list[InspectedTarget]:
    # If one side is live, --env and --python are meant for it. Saved facts got theirs when they
    # were collected.
    saved_options = options
    if not all(map(is_saved_facts, names)):
        saved_options = replace(options, env={}, python=None)

    targets = []
    for name in names:
        side_options = saved_options if is_saved_facts(name) else options
        targets.append(pipeline.inspect(name, side_options, matrix, progress))
    return targets


def _has_run_entrypoint(target: InspectedTarget) -> bool:
    """Return whether a live target's facts were collected inside its ENTRYPOINT."""
    facts = target.facts
    if target.origin or not facts or facts.tier == "static":
        return False
    return bool(facts.activation and facts.activation.applied)


def _redact_difference(difference: Difference, redactor: Redactor) -> Difference:
    difference = replace(
        difference,
        new=secrets.redact_findings(difference.new, redactor),
        gone=secrets.redact_findings(difference.gone, redactor),
        unmatched=secrets.redact_findings(difference.unmatched, redactor),
        standing=secrets.redact_findings(difference.standing, redactor),
    )
    return map_strings(difference, cache(redactor.name))
