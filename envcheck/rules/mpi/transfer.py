"""Judge the all-reduces of GPU buffers that were run with MPI."""

from envcheck.core.engine import Causes
from envcheck.core.facts.collectives import Run
from envcheck.core.facts.mpi import MpiLibrary
from envcheck.core.findings import Finding, Outcome, worst
from envcheck.core.kinds import Stack
from envcheck.core.subjects.mpi.data import STACK_TITLES
from envcheck.model.case import Case
from envcheck.model.mpi import mpi_title
from envcheck.rules.collectives import ranks
from envcheck.rules.engine.define import finding
from envcheck.rules.mpi.gpu_support import describe_support, get_support


def judge_transfers(
    case: Case, causes: Causes, libraries: list[MpiLibrary], stack: Stack, *, required: bool
) -> Finding | None:
    """Return the worst verdict on these libraries' all-reduces of GPU buffers.

    Return None if none was tried, or if ucx-transport reports the cause of the failure.
    """
    verdicts = []
    for library in libraries:
        for run in ranks.select_runs(case, "mpi"):
            if run.variant == stack and run.library == library.path:
                verdicts.append(_judge_transfer(library, stack, run, required=required))

    if not verdicts:
        return None

    verdict = worst(verdicts)
    if verdict.outcome is Outcome.FAIL and causes.first_failure("ucx-transport"):
        return None
    return verdict


def _judge_transfer(library: MpiLibrary, stack: Stack, run: Run, *, required: bool) -> Finding:
    subject = f"{stack} transfer"
    name = f"of {STACK_TITLES[stack]} buffers with {mpi_title(library)}"
    if run.ended == "skipped" and not run.worked:
        return finding(subject, Outcome.SKIP, f"An all-reduce {name} was not run: {run.detail}.")

    result = ranks.describe_result(run)
    evidence = describe_support(library, stack) + ranks.describe_ranks(run)
    if run.worked:
        return finding(subject, Outcome.PASS, f"An all-reduce {name} worked: {result}.", evidence)

    if get_support(library, stack).seen is None and not ranks.is_slow(run):
        message = (
            f"An all-reduce {name} could not be tested. "
            f"With the job's own transports and only loopback, {result}."
        )
        fix = (
            "Run envcheck where the job's network adapters are available, "
            "or select intra-node transports with --env."
        )
        outcome = Outcome.UNKNOWN if required else Outcome.SKIP
        return finding(subject, outcome, message, evidence, fix=fix, declared=required)

    message = f"An all-reduce {name} failed, though host buffers work: {result}."
    fix = (
        "Make every layer GPU-aware: the transport that MPI selects (UCX or libfabric), "
        "and its collectives."
    )
    outcome = Outcome.FAIL if required else Outcome.WARN
    failure = finding(subject, outcome, message, evidence, fix=fix)
    return ranks.downgrade_if_slow(run, name, failure)
