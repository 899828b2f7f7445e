"""An `unknown` about what only the followed job needs does not fail the run.

Rules treat the job's imports and programs as declared, so that what is wrong with them fails. But
nobody asked for them by name, so "could not tell" must not stop a sound image.
"""

from collections.abc import Callable
from dataclasses import replace

from envcheck.core.findings import Finding, Outcome
from envcheck.model.case import Case
from envcheck.rules.engine.errors import RAISED


def excuse_job_unknowns(case: Case, judge: Callable[[Case], list[Finding]]) -> list[Finding]:
    """Return the findings, in which an `unknown` blocks only if it would do so without the job."""
    findings = judge(case)

    job = case.facts.job
    without_needs = replace(job, imports=(), native_imports=(), programs=())
    if job == without_needs or not any(map(_is_blocking_unknown, findings)):
        return findings

    plain_findings = judge(replace(case, facts=replace(case.facts, job=without_needs)))
    blocking = {_identify(finding) for finding in plain_findings if finding.blocks()}

    excused = []
    for finding in findings:
        if _is_blocking_unknown(finding) and _identify(finding) not in blocking:
            finding = replace(finding, declared=False)
        excused.append(finding)

    return excused


def _is_blocking_unknown(finding: Finding) -> bool:
    return finding.outcome is Outcome.UNKNOWN and finding.declared and finding.code != RAISED


def _identify(finding: Finding) -> tuple[str, str, str | None]:
    return finding.rule, finding.subject, finding.host
