"""The rule that two ranks of the job's MPI, under the job's launcher, must really work together."""

from collections.abc import Iterator

from envcheck.core.engine import Causes
from envcheck.core.facts.collectives import Run
from envcheck.core.facts.mpi import MpiLibrary
from envcheck.core.findings import Finding, Outcome, file_line, line, worst
from envcheck.core.subjects.mpi.data import STACK_TITLES
from envcheck.model import mpi
from envcheck.model.case import Case
from envcheck.model.wording import format_list
from envcheck.rules.collectives import ranks
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.mpi.gpu_support import get_support
from envcheck.rules.mpi.launcher import is_predicted_mismatch
from envcheck.rules.mpi.transfer import judge_transfers


@rule(
    "mpi-allreduce",
    explained_by=["mpi-mixed", "mpi-prefix", "mpi-cuda-setting", "ucx-transport"],
    tags=[Tag.RUNS],
)
def mpi_allreduce(case: Case, causes: Causes) -> Iterator[Finding]:
    """Two MPI ranks on this machine do not complete an all-reduce with the correct sum.

    Cause: The launcher cannot start ranks, MPI_Init is missing a component or rejects a setting, or
    the launcher and the library do not speak the same protocol, so that each process is rank 0 of
    its own world and the job exits 0. This is only a warning if nothing shows that a job uses this
    MPI, or its GPU buffers.

    Fix: Read the launcher's output in the finding. Use a launcher and a library from the same
    installation.
    """
    by_launcher: dict[str, list[Finding]] = {}
    for run in ranks.select_runs(case, "mpi"):
        if run.variant != "host" or not _has_job_launcher(case, run):
            continue
        if run.failed and _is_explained(case, causes, run):
            continue

        verdict = _judge_run(case, run)
        by_launcher.setdefault(verdict.subject, []).append(verdict)

    for verdicts in by_launcher.values():
        yield worst(verdicts)

    # Where the matrix requires GPU buffers, mpi-gpu-aware judges them.
    if not case.matrix.mpi.get("gpu_aware"):
        yield from _judge_optional_transfers(case, causes)


def _judge_optional_transfers(case: Case, causes: Causes) -> Iterator[Finding]:
    libraries = mpi.libraries_in_use(case)

    for stack in STACK_TITLES:
        gpu_aware = [library for library in libraries if get_support(library, stack).built]
        verdict = judge_transfers(case, causes, gpu_aware, stack, required=False)
        if verdict:
            yield verdict


def _has_job_launcher(case: Case, run: Run) -> bool:
    """Return whether the run names no launcher, or one that the job may use."""
    names = [launcher.name for launcher in mpi.find_launchers(case)]
    return not run.launcher or run.launcher in names


def _is_explained(case: Case, causes: Causes, run: Run) -> bool:
    if is_predicted_mismatch(case, run):
        return True
    return causes.first_failure("mpi-mixed", "mpi-prefix", "mpi-cuda-setting") is not None


def _judge_run(case: Case, run: Run) -> Finding:
    library = case.facts.mpi.library(run.library) if case.facts.mpi else None
    name = mpi.mpi_title(library) if library else run.library
    subject = run.launcher or "mpirun"

    if run.ended == "skipped":
        return finding(subject, Outcome.SKIP, f"No all-reduce was run with {name}: {run.detail}.")

    evidence = [file_line("library", run.library)]
    if run.entries:
        evidence.append(line("for", format_list(run.entries)))
    evidence += ranks.describe_ranks(run)

    message = (
        f"An all-reduce with {name} was run under {run.launcher}: {ranks.describe_result(run)}."
    )
    if run.worked:
        return finding(subject, Outcome.PASS, message, evidence)

    if ranks.has_started_nothing(run):
        fix = f"Check that `{run.launcher} -n 2 hostname` prints two lines."
        declared = ranks.is_declared(case, run)
        return finding(subject, Outcome.UNKNOWN, message, evidence, fix=fix, declared=declared)

    outcome = Outcome.FAIL if _is_used_by_job(case, run) else Outcome.WARN
    failure = finding(subject, outcome, message, evidence, fix=_suggest_fix(run, library, name))
    return ranks.downgrade_if_slow(run, f"with {name} under {run.launcher}", failure)


def _suggest_fix(run: Run, library: MpiLibrary | None, name: str) -> str:
    if not ranks.has_split_world(run):
        return f"Fix the error in the output above, or reinstall {name} together with its launcher."

    fix = f"Start jobs with a launcher whose process manager (PMI or PMIx) {name} was built for."
    if library and library.launcher:
        fix += f" Its own is {library.launcher}."
    return fix


def _is_used_by_job(case: Case, run: Run) -> bool:
    """Return whether anything shows that a job uses this MPI.

    A launcher alone does not, because distributions install one whether or not it is used.
    """
    if mpi.declared_launchers(case) or case.matrix.mpi.get("gpu_aware"):
        return True
    return any(mpi.calls_mpi(entry) for entry in case.entry_points if entry.label in run.entries)
