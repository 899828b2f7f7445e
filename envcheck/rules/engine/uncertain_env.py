"""Findings that rest on a variable whose value is only a guess, because shell code in %environment was not run.

Such a finding becomes `unknown`. It still stops the run, since nothing has shown that the job works.
"""

from dataclasses import replace

from envcheck.core.engine import Registry
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, Outcome
from envcheck.model.wording import listed
from envcheck.rules.engine.define import RestsOn

PYTHON_VARIABLES = ("PATH", "PYTHONPATH", "PYTHONHOME")
LOADER_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD")
MODULE_VARIABLES = ("LOADEDMODULES",)
SEARCH_VARIABLES = PYTHON_VARIABLES + LOADER_VARIABLES + MODULE_VARIABLES

_FIX = "Run with --tier exec on a machine with Apptainer, or give the job's value with --env."


def failures_rest_on(*names: str) -> RestsOn:
    """Return the `rests_on` of a rule whose failures depend on these variables, beside those that they name."""

    def rests_on(facts: Facts, finding: Finding) -> list[str]:
        if finding.outcome is not Outcome.FAIL:
            return []

        variables = [finding.subject, *finding.variables, *names]

        # If the scripts may select another Python, any failure may be one of the wrong environment.
        scripts = facts.apptainer.environment if facts.apptainer else None
        if scripts and scripts.rival_sites:
            variables += PYTHON_VARIABLES

        return variables

    return rests_on


def mark_uncertain(findings: list[Finding], facts: Facts, registry: Registry) -> list[Finding]:
    """Return the findings, with those that rest on a guessed variable turned to `unknown`."""
    scripts = facts.apptainer.environment if facts.apptainer else None
    if scripts is None or not scripts.guessed:
        return findings

    marked = []
    for finding in findings:
        rests_on = registry[finding.rule].rests_on or failures_rest_on()
        guessed = [
            name for name in dict.fromkeys(rests_on(facts, finding)) if name in scripts.guessed
        ]
        marked.append(_as_unknown(finding, guessed) if guessed else finding)

    return marked


def _as_unknown(finding: Finding, guessed: list[str]) -> Finding:
    message = f"{finding.message} But code in %environment, which was not run, may change {listed(guessed)}."
    fix = f"{_FIX} If it stays so: {finding.fix}" if finding.fix else _FIX
    return replace(finding, outcome=Outcome.UNKNOWN, message=message, fix=fix, declared=True)
