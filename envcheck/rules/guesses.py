"""Shell code in %environment that was not run leaves some variables a guess.

A failure that rests on one is unknown. It still stops the run, since nothing has shown that the job works.
"""

from dataclasses import replace

from envcheck.core.facts import Facts
from envcheck.core.facts.apptainer import Environment
from envcheck.core.findings import Finding, Outcome
from envcheck.rules.wording import listed

_PYTHON, _LOADER, _MODULES = ("PATH", "PYTHONPATH", "PYTHONHOME"), ("LD_LIBRARY_PATH", "LD_PRELOAD"), ("LOADEDMODULES",)
# What a rule's failure rests on, beside the variables that the finding names
_RESTS_ON = {
    **dict.fromkeys(("python-import", "python-interpreter", "package-version"), _PYTHON),
    **dict.fromkeys(("library-shadowed", "library-family", "mpi-mixed"), _LOADER),
    **dict.fromkeys(("module-loaded", "module-forbidden"), _MODULES),
    **dict.fromkeys(("component-version", "version-matrix", "mpi-launcher"), _PYTHON + _LOADER + _MODULES),
    "apptainer-activation": _PYTHON + _LOADER,
}
_FIX = "Run with --tier exec on a machine with Apptainer, or give the job's value with --env."


def with_guesses(findings: list[Finding], facts: Facts) -> list[Finding]:
    """Return the findings, with those that rest on a guessed variable turned to unknown."""
    scripts = facts.apptainer and facts.apptainer.environment
    if not (scripts and scripts.guessed):
        return findings

    def doubted(found: Finding) -> Finding:
        names = [name for name in _rests_on(found, facts, scripts) if name in scripts.guessed]
        if not names:
            return found
        message = f"{found.message} But code in %environment, which was not run, may change {listed(names)}."
        fix = f"{_FIX} If it stays so: {found.fix}" if found.fix else _FIX
        return replace(found, outcome=Outcome.UNKNOWN, message=message, fix=fix, declared=True)

    return list(map(doubted, findings))


def _rests_on(found: Finding, facts: Facts, scripts: Environment) -> list[str]:
    if found.rule == "environment-variable" and found.outcome in (Outcome.PASS, Outcome.FAIL):
        return list(dict.fromkeys([found.subject, *found.variables]))
    if found.outcome is not Outcome.FAIL or found.rule == "apptainer-environment":
        return []
    named = [found.subject, *found.variables]
    component = facts.components.get(found.subject) if found.rule == "component-version" else None
    is_only_copy = component and len(component.installations) == 1 and found.subject != "python"
    by_rule = () if is_only_copy else _RESTS_ON.get(found.rule, ())
    return list(dict.fromkeys([*named, *by_rule, *(_PYTHON if scripts.rival_sites else ())]))
