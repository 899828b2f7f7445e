"""Facts in, findings out. A rule opens no file and starts no process; `registry` says how to write one."""

from dataclasses import replace

from envcheck.core.facts import Facts
from envcheck.core.findings import Finding
from envcheck.core.kinds import Tier
from envcheck.matrix import Matrix, constrain
from envcheck.rules import (  # noqa: F401 (each registers its rules)
    apptainer,
    builds,
    clobbers,
    collectives,
    coverage,
    entry_points,
    families,
    fleet,
    frameworks,
    job,
    kernels,
    libraries,
    measurements,
    modules,
    mpi,
    needs,
    node,
    nvidia,
    packages,
    rdma,
    requirements,
    rocm,
    search_path,
    settings,
    stacks,
    support,
    symbols,
    waivers,
)
from envcheck.rules.case import Case
from envcheck.rules.conditions import Undecided, apply_conditions, judge_undecided
from envcheck.rules.coverage.unchecked import report_unchecked
from envcheck.rules.coverage.unused import report_unused_keys
from envcheck.rules.guesses import with_guesses
from envcheck.rules.order import causes_first
from envcheck.rules.origins import with_origins
from envcheck.rules.registry import RULES

__all__ = ["RULES", "evaluate"]


def evaluate(facts: Facts, matrix: Matrix, *, target: str = "", asked_tier: Tier | None = None) -> list[Finding]:
    """Every verdict on one target, before waivers."""
    applied, undecided = apply_conditions(facts, matrix)
    case = Case(facts, needs.with_own_host(facts, applied), asked_tier)

    findings = _run_rules(case)
    findings += [_try_block(case, block, findings) for block in undecided]
    findings = with_origins(causes_first(case, findings), facts)

    not_checked = [*report_unused_keys(case, findings), *report_unchecked(case, findings)]
    return [replace(found, target=target) for found in findings + not_checked]


def _try_block(case: Case, block: Undecided, findings: list[Finding]) -> Finding:
    """Judge a `when` that cannot be decided, by what applying it would add to the findings."""
    with_block = _run_rules(replace(case, matrix=constrain(case.matrix, block.when)))
    added = [found for found in with_block if found not in findings]
    return judge_undecided(case.facts, block, added, case.matrix.waive)


def _run_rules(case: Case) -> list[Finding]:
    findings = [found for rule in RULES.values() for found in rule.findings(case)]
    return with_guesses(findings, case.facts)
