"""What can be seen only across nodes or containers: whether they can run one job together.

This package chooses and runs. `envcheck.rules.multinode` judges what it records.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from envcheck.core.findings import Finding
from envcheck.core.plan import Plan
from envcheck.matrix import Matrix
from envcheck.model.progress import Progress
from envcheck.model.wording import count, listed
from envcheck.multinode import trials
from envcheck.multinode.jobs import Job, JobMember, apart, choose, find_jobs
from envcheck.rules.engine.causes import is_explained
from envcheck.rules.engine.errors import run_rule
from envcheck.rules.multinode import allreduce, builds, gpus, logins


def judge(
    gathered: Sequence[JobMember], plan: Plan, matrix: Matrix, progress: Progress
) -> list[Finding]:
    """Called once in a run, while the members are open. A finding's target is the name of its group or set."""
    findings = []
    for job in find_jobs(
        gathered, Matrix()
    ):  # each node owes its GPUs, also where the nodes are not one job
        findings += [replace(found, target=job.name) for found in _granted_gpus(job, matrix)]
    for job in find_jobs(gathered, matrix):
        findings += [
            replace(found, target=job.name) for found in _judge(job, plan, matrix, progress)
        ]
    if len(singles := [each.group for each in apart(gathered)]) > 1:
        findings += [
            replace(found, target=listed(singles)) for found in allreduce.not_asked_for(matrix)
        ]
    return findings


def _granted_gpus(job: Job, matrix: Matrix) -> Iterator[Finding]:
    scheduler = job.nodes[0].node.scheduler
    if scheduler and scheduler.gpus_each:
        facts = {node.label: node.facts for node in job.nodes}
        findings = {node.label: node.findings for node in job.nodes}
        yield from run_rule(
            gpus.SLURM_GPUS, partial(gpus.judge, facts, findings, scheduler.gpus_each, matrix)
        )


def _judge(job: Job, plan: Plan, matrix: Matrix, progress: Progress) -> Iterator[Finding]:
    facts = {node.label: node.facts for node in job.nodes}
    first = job.nodes[0]
    if len(facts) < 2:
        yield from (
            [allreduce.alone(first.label)]
            if job.declared or first.group != first.target.name
            else ()
        )
        return
    differences = run_rule(builds.JOB_BUILDS, partial(builds.judge, facts)) if job.declared else []
    yield from differences
    if is_explained(allreduce.JOB_ALLREDUCE, differences, matrix):
        return
    choices = choose(job, matrix)
    if not choices:
        yield allreduce.nothing_to_run(facts)
    for choice in choices:
        progress(f"running an all-reduce across {count(len(choice.nodes), 'node')} of {job.name}")
        trial = trials.perform(choice, plan, matrix)
        yield from run_rule(logins.JOB_SSH, partial(logins.judge, trial))
        yield from run_rule(
            allreduce.JOB_ALLREDUCE, partial(allreduce.judge, trial, facts, matrix, job.declared)
        )
        if trial.lost or (trial.logins and "" in trial.logins.refused.values()):
            return
