"""Whether two ranks of the job's MPI, under the job's launcher, really come together."""

from collections.abc import Iterator

from envcheck.core.engine import Causes
from envcheck.core.facts.collectives import Run
from envcheck.core.findings import Finding, Outcome, file_line, line, worst
from envcheck.core.subjects.mpi.data import STACKS
from envcheck.model import mpi as usage
from envcheck.model.case import Case
from envcheck.model.wording import listed
from envcheck.rules.collectives import ranks
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.mpi.agreement import doubts
from envcheck.rules.mpi.gpu import transfer


@rule("mpi-allreduce", explained_by=["mpi-mixed", "mpi-cuda-setting", "ucx-transport"])
def mpi_allreduce(case: Case, causes: Causes) -> Iterator[Finding]:
    """Two MPI ranks on this machine do not complete an all-reduce with the right sum.

    Cause: The launcher cannot start ranks, MPI_Init lacks a component or refuses a setting, or the launcher and
    the library do not speak the same protocol, so that each process is rank 0 of its own world and the job exits
    0. It only warns where nothing shows that a job uses this MPI, or its GPU buffers.

    Fix: Read the launcher's output in the finding. Take the launcher and the library from one installation.
    """
    found: dict[str, list[Finding]] = {}
    for run in ranks.runs(case, "mpi"):
        if run.variant == "host" and _is_judged(case, causes, run):
            found.setdefault(run.launcher or "mpirun", []).append(_judge(case, run))
    yield from map(worst, found.values())
    if not case.matrix.mpi.get("gpu_aware"):  # with it, mpi-gpu-aware has the verdict
        aware = [
            (each, stack)
            for each in usage.in_use(case)
            for stack, has in each.gpu.items()
            if has.built
        ]
        for stack in STACKS:
            sent = transfer(
                case, causes, [each for each, own in aware if own == stack], stack, required=False
            )
            yield from [sent] if sent else []


def _is_judged(case: Case, causes: Causes, run: Run) -> bool:
    if run.launcher not in ("", *(each.name for each in usage.launchers(case))):
        return False
    return not (
        run.failed and (doubts(case, run) or causes.first_failure("mpi-mixed", "mpi-cuda-setting"))
    )


def _judge(case: Case, run: Run) -> Finding:
    library = case.facts.mpi.library(run.library) if case.facts.mpi else None
    subject, name = run.launcher or "mpirun", usage.title(library) if library else run.library
    if run.ended == "skipped":
        return finding(subject, Outcome.SKIP, f"No all-reduce was run with {name}: {run.detail}.")
    evidence = [
        file_line("library", run.library),
        *([line("for", listed(run.entries))] if run.entries else []),
    ]
    evidence += ranks.evidence(run)
    message = f"An all-reduce with {name} was run under {run.launcher}: {ranks.what_happened(run)}."
    if run.worked:
        return finding(subject, Outcome.PASS, message, evidence)
    if ranks.is_silent(run):
        fix = f"Check that `{run.launcher} -n 2 hostname` prints two lines."
        return finding(
            subject, Outcome.UNKNOWN, message, evidence, fix, declared=ranks.is_declared(case, run)
        )
    own = f" Its own is {library.launcher}." if library and library.launcher else ""
    if ranks.is_split(run):
        fix = f"Start jobs with a launcher whose process manager (PMI or PMIx) {name} was built for.{own}"
    else:
        fix = f"Mend what the output names, or reinstall {name} together with its launcher."
    failure = finding(
        subject, Outcome.FAIL if _is_used(case, run) else Outcome.WARN, message, evidence, fix
    )
    return ranks.unless_slow(run, f"with {name} under {run.launcher}", failure)


def _is_used(case: Case, run: Run) -> bool:
    """Distributions install a launcher whether or not a job uses it."""
    users = (entry for entry in case.entry_points if entry.label in run.entries)
    is_asked = usage.declared_launchers(case) or case.matrix.mpi.get("gpu_aware")
    return bool(is_asked) or any(map(usage.calls_mpi, users))
