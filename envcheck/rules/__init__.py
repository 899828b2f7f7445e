"""Facts in, findings out. A rule opens no file and starts no process; `registry` says how to write one."""

from dataclasses import replace

from envcheck.core.facts import Facts
from envcheck.core.findings import Finding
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
from envcheck.rules.conditions import apply_conditions, judge_undecided
from envcheck.rules.coverage.unchecked import report_unchecked
from envcheck.rules.coverage.unused import report_unused_keys
from envcheck.rules.guesses import with_guesses
from envcheck.rules.order import causes_first
from envcheck.rules.origins import with_origins
from envcheck.rules.registry import RULES

__all__ = ["RULES", "evaluate"]


def evaluate(facts: Facts, matrix: Matrix, *, target: str = "", asked_tier: str | None = None) -> list[Finding]:
    """Every verdict on one target, before waivers."""
    case, findings = _judge(facts, matrix, asked_tier)
    findings = with_guesses(findings, facts, lambda: _judge(facts, Matrix(), asked_tier)[1])
    findings = with_origins(findings, facts)

    not_checked = [*report_unused_keys(case, findings), *report_unchecked(case, findings)]
    return [replace(found, target=target) for found in findings + not_checked]


def _judge(facts: Facts, matrix: Matrix, asked_tier: str | None) -> tuple[Case, list[Finding]]:
    """Return what the rules were given and what they found, with a verdict on each `when` that cannot be decided."""
    applied, undecided = apply_conditions(facts, matrix)
    case = Case(facts, needs.with_own_host(facts, applied), asked_tier)
    findings = _run_rules(case)

    conditions = []
    for block in undecided:
        with_block = _run_rules(replace(case, matrix=constrain(case.matrix, block.when)))
        added = [found for found in with_block if found not in findings]
        conditions.append(judge_undecided(facts, block, added, matrix.waive))

    return case, causes_first(case, findings + conditions)


def _run_rules(case: Case) -> list[Finding]:
    return [found for rule in RULES.values() for found in rule.findings(case)]
