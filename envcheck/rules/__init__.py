"""Facts in, findings out. A rule opens no file and starts no process; `registry` says how to write one."""

from dataclasses import replace

from envcheck.core.facts import Facts
from envcheck.core.findings import Finding
from envcheck.matrix import Matrix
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
from envcheck.rules.conditions import apply_conditions
from envcheck.rules.guesses import with_guesses
from envcheck.rules.order import causes_first
from envcheck.rules.origins import with_origins
from envcheck.rules.registry import RULES

__all__ = ["RULES", "evaluate"]


def evaluate(facts: Facts, matrix: Matrix, *, target: str = "", asked_tier: str | None = None) -> list[Finding]:
    """Every verdict on one target, before waivers."""
    findings = with_guesses(_findings(facts, matrix, asked_tier), facts, lambda: _findings(facts, Matrix(), asked_tier))
    return [replace(found, target=target) for found in with_origins(findings, facts)]


def _findings(facts: Facts, matrix: Matrix, asked_tier: str | None) -> list[Finding]:
    applied, skipped = apply_conditions(facts, matrix)
    case = Case(facts, needs.with_own_host(facts, applied), asked_tier)
    return causes_first(case, [found for rule in RULES.values() for found in rule.findings(case)] + skipped)
