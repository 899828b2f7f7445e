"""The keys of `[job]` that had no effect on the targets of a run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from envcheck.core.findings import Finding
from envcheck.matrix import Matrix
from envcheck.multinode.jobs import JobMember, find_jobs
from envcheck.rules.coverage.unused import report_outside_the_job, report_unused_addresses


def report_unused_job_keys(gathered: Sequence[JobMember], matrix: Matrix) -> Iterator[Finding]:
    """Yield a finding for each target that `together` cannot join, and each job with a misnamed address."""
    if len(gathered) < 2:
        return

    jobs = list(find_jobs(gathered, matrix))
    joined = {id(node) for job in jobs for node in job.nodes}
    for node in gathered:
        if matrix.job.get("together") and id(node) not in joined:
            yield replace(report_outside_the_job(), target=node.group)

    for job in jobs:
        names = [gathered_node.node.host for gathered_node in job.nodes]
        for found in report_unused_addresses(matrix, names):
            yield replace(found, target=job.name)
