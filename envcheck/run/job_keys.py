"""Reports the keys of `[job]` that had no effect on the targets of a run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from envcheck.core.findings import Finding
from envcheck.matrix import Matrix
from envcheck.multinode.jobs import JobMember, find_jobs
from envcheck.rules.coverage.unused import report_outside_the_job, report_unused_addresses


def report_unused_job_keys(members: Sequence[JobMember], matrix: Matrix) -> Iterator[Finding]:
    """Yield a finding for each target that `together` cannot join, and each misnamed address."""
    if len(members) < 2:
        return

    jobs = list(find_jobs(members, matrix))

    if matrix.job.get("together"):
        joined_ids: set[int] = set()
        for job in jobs:
            joined_ids.update(map(id, job.nodes))

        for member in members:
            if id(member) not in joined_ids:
                yield replace(report_outside_the_job(), target=member.group)

    for job in jobs:
        hosts = [member.node.host for member in job.nodes]
        for finding in report_unused_addresses(matrix, hosts):
            yield replace(finding, target=job.name)
