"""Restores what a saved run found across its nodes, such as the result of an all-reduce.

Other findings are made again from the saved facts. These cannot be, so they are taken from the
saved report.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, Outcome
from envcheck.matrix import Matrix
from envcheck.model.report import NODES
from envcheck.model.stored_findings import NOT_ONE_JOB
from envcheck.rules.builtin import RULES
from envcheck.rules.engine.tags import Tag
from envcheck.rules.fleet.saved import SAVED_FACTS
from envcheck.rules.multinode import allreduce, builds
from envcheck.run.collection import TargetRun
from envcheck.targets.saved.target import SavedRun, SavedTarget


def restore_saved_findings(runs: Sequence[TargetRun], matrix: Matrix) -> list[Finding]:
    """Return the saved multinode findings, under the names that their targets have in this run."""
    runs_by_file: dict[str, list[TargetRun]] = {}
    for run in runs:
        runs_by_file.setdefault(run.typed_name, []).append(run)

    findings = []
    for file_runs in runs_by_file.values():
        file_findings = list(_read_multinode_findings(file_runs))
        if matrix.job.get("together"):
            file_findings = _judge_as_one_job(file_findings, file_runs)
        findings += file_findings

    return _drop_duplicates(findings)


def _drop_duplicates(findings: list[Finding]) -> list[Finding]:
    """Keep one finding for each target, rule and subject: the first that blocks, or the first."""
    kept: dict[tuple[str, str, str], Finding] = {}
    for finding in findings:
        key = (finding.target, finding.rule, finding.subject)
        if key not in kept or (finding.blocks() and not kept[key].blocks()):
            kept[key] = finding
    return list(kept.values())


def _read_multinode_findings(runs: list[TargetRun]) -> Iterator[Finding]:
    """Yield the multinode findings in the file that these runs all come from."""
    parent = runs[0].parent
    if not isinstance(parent, SavedTarget | SavedRun):
        return

    new_names = _map_saved_names(runs)
    for finding in parent.findings:
        if RULES.has_tag(finding.rule, Tag.MULTINODE):
            target = new_names.get(finding.target) or finding.target
            yield replace(_undo_waiver(finding), target=target)


def _map_saved_names(runs: list[TargetRun]) -> dict[str | None, str | None]:
    """Map the name that each group and target has in the file to its name in this run."""
    groups: dict[str | None, str | None] = {}
    targets: dict[str | None, str | None] = {}
    for run in runs:
        if isinstance(run.target, SavedTarget):
            groups[run.target.group] = run.inspected.group
            targets[run.target.stored_name] = run.inspected.name

    return groups | targets


def _undo_waiver(finding: Finding) -> Finding:
    """Return a waived finding as `unknown`, since its outcome before the waiver was not saved.

    Only the waivers of this run's matrix count.
    """
    if finding.outcome is not Outcome.WAIVED:
        return finding

    message = finding.message.removesuffix(finding.waiver_note)
    return replace(finding, outcome=Outcome.UNKNOWN, message=message, waiver_note="", declared=True)


def _judge_as_one_job(saved_findings: list[Finding], runs: list[TargetRun]) -> list[Finding]:
    """Return the findings for a matrix which says that the nodes are one job.

    The saved run may have taken them for separate machines, or for a job that nobody had declared.
    """
    findings = [finding for finding in saved_findings if finding.code != NOT_ONE_JOB]
    rules = {finding.rule for finding in findings}

    if builds.JOB_BUILDS.name in rules:
        return findings
    if allreduce.JOB_ALLREDUCE.name in rules:
        return [*findings, *_compare_builds(runs)]
    return [*findings, *_report_never_run_together(runs)]


def _compare_builds(runs: list[TargetRun]) -> Iterator[Finding]:
    groups: dict[str, dict[str, Facts]] = {}
    for run in runs:
        target = run.inspected
        if target.group and target.facts:
            node_name = target.name.rpartition("/")[2]
            groups.setdefault(target.group, {})[node_name] = target.facts

    for group, facts_by_node in groups.items():
        if len(facts_by_node) < 2:
            continue
        for finding in builds.compare_builds(facts_by_node):
            yield replace(finding, target=group)


def _report_never_run_together(runs: list[TargetRun]) -> Iterator[Finding]:
    message = (
        "The matrix says that the nodes are one job, "
        "but these facts were saved without a multi-node run."
    )

    for run in runs:
        target = run.inspected
        if target.origin and target.facts and target.facts.system.kind in ("node", "container"):
            yield Finding(
                rule=SAVED_FACTS,
                subject="job",
                outcome=Outcome.UNKNOWN,
                message=message,
                fix="Save them with `envcheck validate --json` and this matrix, all in one run.",
                declared=True,
                target=target.group or NODES,
            )
