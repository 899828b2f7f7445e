"""Checks what can be seen only across nodes or containers: whether they can run one job together.

This package chooses and runs. `envcheck.rules.multinode` judges what it records.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from envcheck.core.findings import Finding
from envcheck.core.plan import Plan
from envcheck.matrix import Matrix
from envcheck.model.progress import Progress
from envcheck.model.wording import format_count, format_list
from envcheck.multinode.allreduce import run_allreduce
from envcheck.multinode.jobs import Job, JobMember, choose_allreduces, find_jobs, select_named_alone
from envcheck.rules.engine.causes import is_explained
from envcheck.rules.engine.errors import run_rule
from envcheck.rules.multinode import allreduce, builds, gpus, logins
from envcheck.rules.multinode.results import AllReduceResult


def judge(
    gathered: Sequence[JobMember], plan: Plan, matrix: Matrix, progress: Progress
) -> list[Finding]:
    """Return the findings on the jobs that these targets form, each under the name of its job.

    It is called once in a run, while the targets are open.
    """
    findings = []

    # Each node must have the GPUs that it was granted, even if the matrix denies that it is part of
    # a job. So these jobs are found with an empty matrix.
    for job in find_jobs(gathered, Matrix()):
        findings += _set_target(_judge_granted_gpus(job, matrix), job.name)

    for job in find_jobs(gathered, matrix):
        findings += _set_target(_judge_job(job, plan, matrix, progress), job.name)

    lone_names = [member.group for member in select_named_alone(gathered)]
    if len(lone_names) > 1:
        findings += _set_target(allreduce.report_not_one_job(matrix), format_list(lone_names))

    return findings


def _set_target(findings: Iterable[Finding], target: str) -> list[Finding]:
    return [replace(finding, target=target) for finding in findings]


def _judge_granted_gpus(job: Job, matrix: Matrix) -> Iterator[Finding]:
    scheduler = job.nodes[0].node.scheduler
    if not scheduler or not scheduler.gpus_per_node:
        return

    facts_by_node = {member.label: member.facts for member in job.nodes}
    findings_by_node = {member.label: member.findings for member in job.nodes}

    check = partial(
        gpus.judge_granted_gpus,
        facts_by_node,
        findings_by_node,
        granted=scheduler.gpus_per_node,
        matrix=matrix,
    )
    yield from run_rule(gpus.SLURM_GPUS, check)


def _judge_job(job: Job, plan: Plan, matrix: Matrix, progress: Progress) -> Iterator[Finding]:
    facts_by_node = {member.label: member.facts for member in job.nodes}
    if len(facts_by_node) < 2:
        only_member = job.nodes[0]
        if job.is_declared or not only_member.is_named_alone:
            yield allreduce.report_single_node(only_member.label)
        return

    build_findings: list[Finding] = []
    if job.is_declared:
        build_findings = run_rule(builds.JOB_BUILDS, partial(builds.compare_builds, facts_by_node))
    yield from build_findings
    if is_explained(allreduce.JOB_ALLREDUCE, build_findings, matrix):
        return

    planned_allreduces = choose_allreduces(job, matrix)
    if not planned_allreduces:
        yield allreduce.report_nothing_to_run(facts_by_node)

    for planned in planned_allreduces:
        progress(
            f"running an all-reduce across {format_count(len(planned.nodes), 'node')} of {job.name}"
        )
        result = run_allreduce(planned, plan, matrix)

        yield from run_rule(logins.JOB_SSH, partial(logins.judge_logins, result))
        check = partial(
            allreduce.judge_allreduce, result, facts_by_node, matrix, declared=job.is_declared
        )
        yield from run_rule(allreduce.JOB_ALLREDUCE, check)

        if _has_unreachable_node(result):
            return


def _has_unreachable_node(result: AllReduceResult) -> bool:
    """Return whether a node stopped answering or has no address, which dooms any further run."""
    if result.lost_reason:
        return True
    return result.logins is not None and "" in result.logins.refused.values()
