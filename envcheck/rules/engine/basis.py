"""Says of each finding what kind of evidence it rests on."""

from dataclasses import replace

from envcheck.core.engine import Registry
from envcheck.core.findings import Basis, Finding, Outcome
from envcheck.model.case import Case
from envcheck.rules.engine.tags import Tag


def mark_basis(findings: list[Finding], case: Case, registry: Registry) -> list[Finding]:
    """Return the findings, each with its `basis`. What was not checked has none."""
    imported = {entry.label for entry in case.entry_points if entry.probe}

    marked = []
    for finding in findings:
        if not finding.basis and finding.outcome is not Outcome.SKIP:
            finding = replace(finding, basis=_choose_basis(finding, case, registry, imported))
        marked.append(finding)

    return marked


def _choose_basis(finding: Finding, case: Case, registry: Registry, imported: set[str]) -> Basis:
    if case.facts.tier == "static":
        return "files"
    if registry.has_tag(finding.rule, Tag.ON_GPU):
        return "gpu" if _has_reached_a_gpu(case) else "run"
    if registry.has_tag(finding.rule, Tag.RUNS):
        return "run"

    if registry.has_tag(finding.rule, Tag.IMPORTS):
        names = {finding.subject, f"import {finding.subject}"}
        return "files" if imported.isdisjoint(names) else "run"

    failed = {entry.label for entry in case.entry_points if case.failed_probe(entry)}
    return "files" if failed.isdisjoint(finding.explains) else "run"


def _has_reached_a_gpu(case: Case) -> bool:
    kernels = case.facts.kernels
    node = case.facts.node
    if kernels is not None and any(driver.gpus for driver in kernels.drivers):
        return True
    return node is not None and any(driver.gpus for driver in node.drivers)
