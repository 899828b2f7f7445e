"""All-reduces that are really run: on the CPU from tier exec, side by side, and then on the GPUs, one at a time."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

from envcheck.core.collect.collectives import frameworks, mpi, nccl, ways
from envcheck.core.collect.collectives.running import Job, perform
from envcheck.core.collect.scene import Scene
from envcheck.core.facts import Figure
from envcheck.core.facts.collectives import Collectives, Run
from envcheck.core.knowledge.collectives import FABRIC_DEVICES

MAX_AT_ONCE = 4


def collect_collectives(scene: Scene) -> Collectives:
    survey = scene.survey
    if not survey.plan.executes:
        return Collectives()
    jobs = [*frameworks.horovod(scene), *frameworks.torch(scene, *frameworks.ON_THE_CPU), *mpi.on_host(scene)]
    with ThreadPoolExecutor(MAX_AT_ONCE) as pool:
        runs = list(pool.map(lambda job: perform(survey, job), jobs))
    if survey.plan.tier != "gpu":
        return Collectives(tuple(runs), ways=ways.find(scene, jobs, runs))
    jobs += _on_gpus(scene, runs)
    runs += [perform(survey, job) for job in jobs[len(runs) :]]
    mpi.note_what_was_seen(scene, runs)
    measured = [run for run in runs if run.worked and run.bandwidth is not None]
    for run in measured:
        of = run.library if len(measured) > 1 else ""
        scene.figures.append(Figure(f"{run.kind}-bus-bandwidth", run.bandwidth or 0.0, "GB/s", of))
    return Collectives(tuple(runs), any(map(survey.tree.real, FABRIC_DEVICES)), ways.find(scene, jobs, runs))


def _on_gpus(scene: Scene, on_host: list[Run]) -> list[Job]:
    jobs: list[Job] = []
    for stack, count in nccl.working_gpus(scene).items():
        jobs += nccl.jobs(scene, stack)
        jobs += frameworks.torch(scene, "nccl", min(count, 2), stack)
        jobs += mpi.on_gpus(scene, stack, on_host)
    return jobs
