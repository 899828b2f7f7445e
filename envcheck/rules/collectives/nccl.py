"""Rules about all-reduces with NCCL or RCCL, and the parts that frameworks' all-reduces share."""

from collections.abc import Iterator
from dataclasses import replace

from envcheck.core.engine import Causes
from envcheck.core.facts.collectives import Run
from envcheck.core.findings import Evidence, Finding, Outcome, file_line, line, worst
from envcheck.core.kinds import Accelerator
from envcheck.core.subjects.collectives.data import SOCKET_PROVIDERS
from envcheck.core.subjects.kernels.data import find_error_in_message
from envcheck.core.subjects.rdma.data import FABRICS
from envcheck.model.case import Case
from envcheck.model.wording import describe_library, format_list
from envcheck.rules.collectives import ranks
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag

# The rules that can explain why an all-reduce on the GPUs does not finish
GPU_CAUSES = (Tag.GPU_CODE, Tag.LAUNCH_LIMITS, "driver-stub", "amdgpu-driver")

_KINDS = ("nccl", "rccl")
_SAME_GPU_SIGNS = ("Duplicate GPU", "using the same GPU")

# Phrases of an error or a log, and the fix for them. The most telling come first.
_FIXES_BY_SIGNS = (
    (
        ("/dev/shm", "shared memory"),
        "Give the container more shared memory: --shm-size=1g, or --ipc=host.",
    ),
    (("ibv_reg_mr", "ibv_create_"), "Raise the limit on locked memory: --ulimit memlock=-1."),
    (_SAME_GPU_SIGNS, "List each GPU only once in CUDA_VISIBLE_DEVICES."),
    (("invalid device function",), "Install a build that has code for this GPU."),
)
_PEER_TO_PEER_FIX = (
    "If it passes with --env NCCL_P2P_DISABLE=1, switch off PCIe ACS or the IOMMU on this host."
)
_GENERAL_FIX = (
    "Run the job with NCCL_DEBUG=INFO for the whole log, "
    "and install a build that is compatible with this driver and GPU."
)


@rule("nccl-allreduce", explained_by=[*GPU_CAUSES], tags=[Tag.ON_GPU])
def nccl_allreduce(case: Case, causes: Causes) -> Iterator[Finding]:
    """NCCL or RCCL does not complete an all-reduce over this machine's GPUs with the correct sum.

    Cause: The library is not compatible with the driver or the GPUs, /dev/shm or locked memory is
    too small, or transfers between GPUs are lost or corrupted, as PCIe ACS and an IOMMU can cause.

    Fix: Follow NCCL's warning in the finding. For a hang or a wrong sum, try NCCL_P2P_DISABLE=1 to
    see whether the hardware path or the library is at fault.
    """
    for kind in _KINDS:
        verdicts = []
        for run in select_gpu_runs(case, kind):
            if run.failed and is_explained_on_gpus(causes, run):
                continue
            verdicts.append(_judge_nccl_run(case, run))

        if verdicts:
            yield worst(verdicts)


def _judge_nccl_run(case: Case, run: Run) -> Finding:
    evidence = [file_line("library", run.library)]
    if run.entries:
        evidence.append(line("for", format_list(run.entries)))
    if run.network:
        evidence.append(line("network", run.network))

    name = describe_library(case.facts, run.library)
    return judge_run(run, subject=run.kind, name=name, first=evidence, fix=_choose_nccl_fix(run))


def _choose_nccl_fix(run: Run) -> str:
    fix = find_known_fix(run, "cuda" if run.kind == "nccl" else "rocm")
    if fix:
        return fix

    reached_transfer = any(rank.step in ("ncclAllReduce", "done") for rank in run.ranks)
    if run.expected > 1 and reached_transfer and run.ended != "crash":
        return _PEER_TO_PEER_FIX
    return _GENERAL_FIX


@rule("nccl-transport", explained_by=[Tag.FABRIC], tags=[Tag.ON_GPU])
def nccl_transport(case: Case, causes: Causes) -> Iterator[Finding]:
    """NCCL or RCCL chose TCP sockets, and the matrix declares a `fabric`.

    Cause: It picks its network when it starts, even within one node, and silently uses sockets if
    it finds no adapter with an active port, or no plugin. A job on several nodes then runs many
    times slower.

    Fix: Give the job access to the adapters (`--device /dev/infiniband`), and check that a port is
    active.
    """
    if not case.matrix.fabric:
        return

    for kind in _KINDS:
        verdicts = [
            _judge_network(case, run) for run in ranks.select_runs(case, kind) if run.worked
        ]
        if not verdicts:
            continue

        verdict = worst(verdicts)
        is_explained = verdict.outcome is Outcome.FAIL and causes.first_failure() is not None
        if not is_explained:
            yield verdict


def _judge_network(case: Case, run: Run) -> Finding:
    name = describe_library(case.facts, run.library)
    fabric = FABRICS[case.matrix.fabric or ""].title
    evidence = [file_line("library", run.library)]

    if not run.network:
        message = f"Cannot determine whether {name} would use {fabric}: its log names no network."
        fix = "Read the job's own log with NCCL_DEBUG=INFO, and waive this finding."
        return finding(run.kind, Outcome.UNKNOWN, message, evidence, fix=fix, declared=True)

    if run.network.lower() == "socket":
        chosen = "the network Socket"
    elif run.provider in SOCKET_PROVIDERS and run.network.lower() != "ib":
        chosen = f"libfabric's provider {run.provider}"
    else:
        message = f"{name} chose the network {run.network}, and not sockets."
        return finding(run.kind, Outcome.PASS, message, evidence)

    has_adapters = case.facts.collectives is not None and case.facts.collectives.adapters
    if has_adapters:
        fix = (
            "Check that a port is active, that this user may open the adapters, "
            "and that NCCL_IB_HCA names them."
        )
    else:
        fix = (
            "Give the job access to the adapters: --device /dev/infiniband, "
            "or /dev/cxi0 on Slingshot."
        )

    if not has_adapters and case.facts.system.kind == "image" and case.asked_tier != "gpu":
        message = (
            f"Cannot determine whether {name} would use {fabric}: "
            "the container was given no adapter."
        )
        return finding(run.kind, Outcome.SKIP, message, evidence, fix=fix)

    message = f"The matrix declares {fabric}, and {name} chose {chosen}: TCP between nodes."
    return finding(run.kind, Outcome.FAIL, message, evidence, fix=fix)


def judge_run(
    run: Run,
    subject: str,
    name: str,
    first: list[Evidence],
    fix: str,
    bad: Outcome = Outcome.FAIL,
    declared: bool = False,
) -> Finding:
    """Return the finding about one all-reduce with the library or framework called `name`.

    `first` is evidence to show before that of the ranks. `bad` is the outcome if the run failed.
    """
    if run.ended == "skipped":
        return finding(subject, Outcome.SKIP, f"No all-reduce was run with {name}: {run.detail}.")

    evidence = [*first, *ranks.describe_ranks(run)]
    if not run.worked:
        message = f"An all-reduce with {name} failed: {ranks.describe_result(run)}."
        failure = finding(subject, bad, message, evidence, fix=fix, declared=declared)
        return ranks.downgrade_if_slow(run, f"with {name}", failure)

    if run.expected == 1:
        message = f"An all-reduce with {name} worked on one GPU. Nothing was sent between GPUs."
        return finding(subject, Outcome.PASS, message, evidence)

    result = ranks.describe_result(run)
    if run.transports:
        result += f" over {format_list(run.transports)}"
    if run.bandwidth is not None:
        result += f", at a bus bandwidth of {run.bandwidth:g} GB/s"

    return finding(subject, Outcome.PASS, f"An all-reduce with {name} worked: {result}.", evidence)


def is_explained_on_gpus(causes: Causes, run: Run) -> bool:
    """Return whether no rank finished, and another rule has a failure that can be the reason."""
    if any(rank.step == "done" for rank in run.ranks):
        return False
    return causes.first_failure() is not None


def select_gpu_runs(case: Case, *kinds: str) -> list[Run]:
    """Return the all-reduces of these kinds, with those that MIG ruled out marked as skipped.

    NCCL takes two MIG instances of one GPU for the same GPU, and refuses. That is no fault of the
    node.
    """
    runs = ranks.select_runs(case, *kinds)
    if not _has_instances_of_one_gpu(case):
        return runs

    return [_skip_if_on_same_gpu(run) for run in runs]


def _has_instances_of_one_gpu(case: Case) -> bool:
    if case.facts.node is None:
        return False
    return any(gpu.seen > 1 for driver in case.facts.node.drivers for gpu in driver.gpus)


def _skip_if_on_same_gpu(run: Run) -> Run:
    if run.failed and _has_sign(_join_output_and_errors(run), _SAME_GPU_SIGNS):
        return replace(
            run, ended="skipped", detail="it cannot communicate between MIG instances of one GPU"
        )
    return run


def find_known_fix(run: Run, stack: Accelerator | None) -> str:
    """Return the fix for an error of NCCL or of the GPU's runtime that the run printed, or ""."""
    text = _join_output_and_errors(run)
    for signs, fix in _FIXES_BY_SIGNS:
        if _has_sign(text, signs):
            return fix

    if stack == "cuda" or stack == "rocm":
        error = find_error_in_message(stack, text)
        if error:
            return f"{error.cause} {error.fix}"

    return ""


def _join_output_and_errors(run: Run) -> str:
    errors = [rank.error for rank in run.ranks]
    return "\n".join([run.output, *errors])


def _has_sign(text: str, signs: tuple[str, ...]) -> bool:
    return any(sign in text for sign in signs)
