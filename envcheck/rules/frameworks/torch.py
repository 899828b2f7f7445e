"""The all-reduce of torch.distributed."""

from collections.abc import Iterator

from envcheck.core.engine import Causes
from envcheck.core.findings import Finding
from envcheck.model.case import Case
from envcheck.rules.collectives.nccl import (
    GPU_CAUSES,
    gpu_runs,
    is_explained_on_gpus,
    judge_run,
    known_fix,
)
from envcheck.rules.engine.define import rule


@rule("torch-distributed", explained_by=[*GPU_CAUSES])
def torch_distributed(case: Case, causes: Causes) -> Iterator[Finding]:
    """torch.distributed does not complete an all-reduce with the right sum.

    Cause: The backend (gloo on the CPU, nccl on GPUs) cannot form a process group on this machine, or torch
    loads a copy of it that it was not built for.

    Fix: Read the error in the finding. Reinstall torch with the dependencies that it pins.
    """
    nccl_failed = any(run.failed for run in gpu_runs(case, "nccl", "rccl"))
    for run in {run.variant: run for run in gpu_runs(case, "torch")}.values():
        if (
            run.failed
            and run.variant == "nccl"
            and (nccl_failed or is_explained_on_gpus(causes, run) or _torch_failed(case))
        ):
            continue
        build = case.builds.get("torch")
        fix = known_fix(run, build.accelerator if build and run.variant == "nccl" else None)
        fix = (
            fix
            or "Mend what the error names, or reinstall torch with the dependencies that it pins."
        )
        yield judge_run(run, run.variant, f"torch.distributed and {run.variant}", [], fix)


def _torch_failed(case: Case) -> bool:
    frameworks = case.facts.kernels.frameworks if case.facts.kernels else ()
    return any(
        each.framework == "torch" and each.ending.result not in ("ok", "unable")
        for each in frameworks
    )
