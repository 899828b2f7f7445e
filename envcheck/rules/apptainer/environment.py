"""The scripts that set the variables of a SIF file or sandbox."""

from collections.abc import Iterator

from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, Outcome, line
from envcheck.core.subjects.apptainer.data import ENV_DIRECTORY
from envcheck.model.case import Case
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag

_SUBJECT = "%environment"


def _rests_on_nothing(facts: Facts, finding: Finding) -> list[str]:
    """Return no variables, because a script that does not parse fails whatever they are."""
    return []


@rule("apptainer-environment", tags=[Tag.BACKGROUND], rests_on=_rests_on_nothing)
def apptainer_environment(case: Case) -> Iterator[Finding]:
    """The scripts in /.singularity.d/env were not run, do not parse, or stop every command.

    Cause: `%environment` is shell code. Tier `static` evaluates plain exports and runs nothing, so
    what any other line does is not known. From tier `exec` on, Apptainer itself runs the scripts.

    Fix: Use `--tier exec` on a machine with Apptainer, or write the variables out as plain exports.
    """
    apptainer = case.facts.apptainer
    if apptainer is None or apptainer.environment is None:
        return

    scripts = apptainer.environment
    evidence = [line("line", text) for text in scripts.code]

    if scripts.failure:
        if scripts.applied:
            effect = "skips a whole script, with all its variables"
        else:
            effect = "starts no command"
        message = (
            f"`apptainer exec` {effect}, because of a fault in {ENV_DIRECTORY}: {scripts.failure}"
        )
        fix = "Fix that line of %environment, or the ENV that it comes from, and rebuild."
        yield finding(_SUBJECT, Outcome.FAIL, message, evidence=evidence, fix=fix)
    elif scripts.code and not scripts.applied:
        message = (
            "The environment scripts contain more than plain exports, and were not run. Their "
            "variables are a guess."
        )
        fix = (
            "Run with --tier exec on a machine with Apptainer, "
            "or write the variables out as plain exports."
        )
        yield finding(_SUBJECT, Outcome.UNKNOWN, message, evidence=evidence, fix=fix)
    elif scripts.code:
        message = "Apptainer ran the environment scripts."
        yield finding(_SUBJECT, Outcome.PASS, message, evidence=evidence)
