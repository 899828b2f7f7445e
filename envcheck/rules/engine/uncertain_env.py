"""Findings that rest on a variable whose value is only a guess.

It is a guess if shell code in Apptainer's %environment was not run. Such a finding becomes
`unknown`. It still stops the run, since nothing has shown that the job works.
"""

from dataclasses import replace

from envcheck.core.engine import Registry
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, Outcome
from envcheck.model.wording import format_list
from envcheck.rules.engine.define import RestsOn

PYTHON_VARIABLES = ("PATH", "PYTHONPATH", "PYTHONHOME")
LOADER_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD")
MODULE_VARIABLES = ("LOADEDMODULES",)
SEARCH_VARIABLES = PYTHON_VARIABLES + LOADER_VARIABLES + MODULE_VARIABLES

_FIX = "Run with --tier exec on a machine with Apptainer, or give the job's value with --env."


def failures_rest_on(*names: str) -> RestsOn:
    """Return the `rests_on` of a rule whose failures depend on these variables.

    A failure also rests on the variables that it names itself.
    """

    def rests_on(facts: Facts, finding: Finding) -> list[str]:
        if finding.outcome is not Outcome.FAIL:
            return []

        variables = [finding.subject, *finding.variables, *names]

        # If the scripts may select another Python, any failure may be that of the wrong one.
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
        variables = dict.fromkeys(rests_on(facts, finding))
        guessed = [name for name in variables if name in scripts.guessed]

        if guessed:
            marked.append(_as_unknown(finding, guessed))
        else:
            marked.append(finding)

    return marked


def _as_unknown(finding: Finding, guessed: list[str]) -> Finding:
    doubt = f"But code in %environment, which was not run, may change {format_list(guessed)}."
    message = f"{finding.message} {doubt}"

    fix = _FIX
    if finding.fix:
        fix += f" If the finding remains: {finding.fix}"

    return replace(finding, outcome=Outcome.UNKNOWN, message=message, fix=fix, declared=True)
