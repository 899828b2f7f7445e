"""All-reduces that are really run: on the CPU from tier exec, side by side, and then on the GPUs, one at a time."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Mapping

from envcheck.core.facts.collectives import Collectives, Run
from envcheck.core.facts.kernels import Kernels
from envcheck.core.facts.mpi import Mpi
from envcheck.core.facts.target import Measurement
from envcheck.core.subjects.collectives import frameworks, nccl
from envcheck.core.subjects.collectives import multinode_configs as ways
from envcheck.core.subjects.collectives.data import FABRIC_DEVICES
from envcheck.core.subjects.collectives.mpi import on_gpus, on_host
from envcheck.core.subjects.collectives.running import AllReduceTask, perform
from envcheck.core.subjects.context import CollectorContext

MAX_AT_ONCE = 4


def collect_collectives(
    collector: CollectorContext, *, mpi: Mpi, kernels: Kernels, finished: Mapping[Run, Run]
) -> Collectives:
    """`finished` has the results of the runs that are already over, by how each stood before its start."""
    context = collector.context
    if not context.plan.executes:
        return Collectives()

    jobs = [*frameworks.on_cpu(collector, mpi), *on_host(collector, mpi)]
    with ThreadPoolExecutor(MAX_AT_ONCE) as pool:
        runs = list(pool.map(lambda job: finished.get(job.run) or perform(context, job), jobs))

    if context.plan.tier != "gpu":
        return Collectives(tuple(runs), ways=ways.find(collector, mpi, jobs, runs))

    gpu_jobs = _on_gpus(collector, mpi, kernels, runs)
    jobs += gpu_jobs
    runs += [perform(context, job) for job in gpu_jobs]

    measured = [run for run in runs if run.worked and run.bandwidth is not None]
    for run in measured:
        of = run.library if len(measured) > 1 else ""
        collector.figures.append(
            Measurement(f"{run.kind}-bus-bandwidth", run.bandwidth or 0.0, "GB/s", of)
        )

    has_adapters = any(map(context.tree.real, FABRIC_DEVICES))
    return Collectives(tuple(runs), has_adapters, ways.find(collector, mpi, jobs, runs))


def _on_gpus(
    collector: CollectorContext, mpi: Mpi, kernels: Kernels, host_runs: list[Run]
) -> list[AllReduceTask]:
    jobs: list[AllReduceTask] = []
    for driver in nccl.working_drivers(kernels):
        jobs += nccl.jobs(collector, driver)
        jobs += frameworks.on_gpus(collector, driver.stack, len(driver.gpus))
        jobs += on_gpus(collector, mpi, driver, host_runs)
    return jobs
