"""The all-reduce of Horovod."""

from collections.abc import Iterator

from envcheck.core.engine import Causes
from envcheck.core.findings import Finding, Outcome
from envcheck.model.case import Case
from envcheck.model.wording import base_name
from envcheck.rules.collectives import ranks
from envcheck.rules.collectives.nccl import judge_run
from envcheck.rules.engine.define import rule
from envcheck.rules.engine.tags import Tag


@rule(
    "horovod-allreduce",
    explained_by=[
        "mpi-launcher",
        "mpi-mixed",
        "mpi-cuda-setting",
        "mpi-allreduce",
        "torch-extension",
    ],
    tags=[Tag.RUNS],
)
def horovod_allreduce(case: Case, causes: Causes) -> Iterator[Finding]:
    """`horovodrun -np 2` does not complete an all-reduce with the right sum.

    Cause: horovodrun does not recognise the mpirun on PATH or lacks a Python package, or Horovod
    was built for another MPI or framework. If it starts no rank, this only warns unless `commands`
    names horovodrun.

    Fix: Rebuild Horovod against the installed framework and MPI, with
    `pip install --no-cache-dir horovod`.
    """
    is_declared = "horovodrun" in map(base_name, case.matrix.commands)

    for run in ranks.select_runs(case, "horovod"):
        if run.failed and causes.first_failure():
            continue

        if ranks.has_started_nothing(run):
            outcome_if_failed = Outcome.UNKNOWN
        elif run.ranks or is_declared:
            outcome_if_failed = Outcome.FAIL
        else:
            outcome_if_failed = Outcome.WARN

        yield judge_run(
            run,
            subject=run.variant,
            name=f"{run.variant} under horovodrun",
            first=[],
            fix=(
                "Fix the error shown in the output, or rebuild Horovod against the installed "
                "framework and the MPI on PATH."
            ),
            bad=outcome_if_failed,
            declared=is_declared,
        )
