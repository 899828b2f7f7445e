"""The all-reduce of torch.distributed."""

from collections.abc import Iterator
from dataclasses import replace

from envcheck.core.engine import Causes
from envcheck.core.findings import Finding
from envcheck.model.case import Case
from envcheck.rules.collectives.nccl import (
    GPU_CAUSES,
    find_known_fix,
    is_explained_on_gpus,
    judge_run,
    select_gpu_runs,
)
from envcheck.rules.engine.define import rule
from envcheck.rules.engine.tags import Tag

_DEFAULT_FIX = "Fix the error above, or reinstall torch with the dependencies that it pins."


@rule("torch-distributed", explained_by=GPU_CAUSES, tags=[Tag.RUNS])
def torch_distributed(case: Case, causes: Causes) -> Iterator[Finding]:
    """torch.distributed does not complete an all-reduce with the right sum.

    Cause: The backend (gloo on the CPU, nccl on GPUs) cannot form a process group on this machine,
    or torch loads a copy of it that it was not built for.

    Fix: Read the error in the finding. Reinstall torch with the dependencies that it pins.
    """
    has_nccl_failed = any(run.failed for run in select_gpu_runs(case, "nccl", "rccl"))
    last_run_by_backend = {run.variant: run for run in select_gpu_runs(case, "torch")}
    build = case.builds.get("torch")

    for backend, run in last_run_by_backend.items():
        is_on_gpus = backend == "nccl"
        if run.failed and is_on_gpus:
            is_explained = (
                has_nccl_failed or is_explained_on_gpus(causes, run) or _has_kernel_failed(case)
            )
            if is_explained:
                continue

        accelerator = build.accelerator if build and is_on_gpus else None
        verdict = judge_run(
            run,
            subject=backend,
            name=f"torch.distributed and {backend}",
            first=[],
            fix=find_known_fix(run, accelerator) or _DEFAULT_FIX,
        )
        yield replace(verdict, basis="gpu") if is_on_gpus and run.ranks else verdict


def _has_kernel_failed(case: Case) -> bool:
    """Return whether torch already fails to compute on a single GPU."""
    if case.facts.kernels is None:
        return False

    return any(
        run.framework == "torch" and run.ending.result not in ("ok", "unable")
        for run in case.facts.kernels.frameworks
    )
