"""All-reduces that were really run with NCCL or RCCL, and what those of frameworks share with them."""

from collections.abc import Iterator
from dataclasses import replace

from envcheck.core.engine import Causes
from envcheck.core.facts.collectives import Run
from envcheck.core.findings import Evidence, Finding, Outcome, file_line, line, worst
from envcheck.core.kinds import Accelerator
from envcheck.core.subjects.collectives.data import SOCKET_PROVIDERS
from envcheck.core.subjects.kernels.data import in_message
from envcheck.core.subjects.rdma.data import FABRICS
from envcheck.model.case import Case
from envcheck.model.wording import listed, titled
from envcheck.rules.collectives import ranks
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag

# What explains an all-reduce on the GPUs that does not get to its end
GPU_CAUSES = (Tag.GPU_CODE, Tag.LAUNCH_LIMITS, "driver-stub", "amdgpu-driver")
_SAME_GPU = ("Duplicate GPU", "using the same GPU")
# By what the error or the log says, the most telling first
_FIXES = (
    (
        ("/dev/shm", "shared memory"),
        "Give the container more shared memory: --shm-size=1g, or --ipc=host.",
    ),
    (("ibv_reg_mr", "ibv_create_"), "Raise the limit on locked memory: --ulimit memlock=-1."),
    (_SAME_GPU, "List each GPU only once in CUDA_VISIBLE_DEVICES."),
    (("invalid device function",), "Install a build that has code for this GPU."),
)
_PEER_TO_PEER = (
    "If it passes with --env NCCL_P2P_DISABLE=1, switch off PCIe ACS or the IOMMU on this host."
)


@rule("nccl-allreduce", explained_by=[*GPU_CAUSES])
def nccl_allreduce(case: Case, causes: Causes) -> Iterator[Finding]:
    """NCCL or RCCL does not complete an all-reduce over this machine's GPUs with the right sum.

    Cause: The library does not fit the driver or the GPUs, /dev/shm or locked memory is too small, or transfers
    between GPUs are lost or corrupted, as PCIe ACS and an IOMMU can cause.

    Fix: Follow NCCL's warning in the finding. For a hang or a wrong sum, try NCCL_P2P_DISABLE=1 to tell the
    hardware's path from the library.
    """
    for kind in ("nccl", "rccl"):
        runs = [
            run
            for run in gpu_runs(case, kind)
            if not (run.failed and is_explained_on_gpus(causes, run))
        ]
        if runs:
            yield worst(_judge_nccl(case, run) for run in runs)


@rule("nccl-transport", explained_by=[Tag.FABRIC])
def nccl_transport(case: Case, causes: Causes) -> Iterator[Finding]:
    """NCCL or RCCL chose TCP sockets, and the matrix declares a `fabric`.

    Cause: It picks its network when it starts, even within one node, and silently takes sockets if it finds no
    adapter with an active port, or no plugin. A job on several nodes then runs many times slower.

    Fix: Give the job the adapters (`--device /dev/infiniband`), and check that a port is active.
    """
    for kind in ("nccl", "rccl") if case.matrix.fabric else ():
        runs = [run for run in ranks.runs(case, kind) if run.worked]
        found = worst(_judge_network(case, run) for run in runs) if runs else None
        if found and not (found.outcome is Outcome.FAIL and causes.first_failure()):
            yield found


def judge_run(
    run: Run,
    subject: str,
    name: str,
    first: list[Evidence],
    fix: str,
    bad: Outcome = Outcome.FAIL,
    declared: bool = False,
) -> Finding:
    if run.ended == "skipped":
        return finding(subject, Outcome.SKIP, f"No all-reduce was run with {name}: {run.detail}.")
    evidence = [*first, *ranks.evidence(run)]
    if not run.worked:
        message = f"An all-reduce with {name} failed: {ranks.what_happened(run)}."
        return ranks.unless_slow(
            run, f"with {name}", finding(subject, bad, message, evidence, fix, declared=declared)
        )
    if run.expected == 1:
        message = f"An all-reduce with {name} worked on one GPU. Nothing was sent between GPUs."
        return finding(subject, Outcome.PASS, message, evidence)
    over = f" over {listed(run.transports)}" if run.transports else ""
    speed = f", at a bus bandwidth of {run.bandwidth:g} GB/s" if run.bandwidth is not None else ""
    message = f"An all-reduce with {name} worked: {ranks.what_happened(run)}{over}{speed}."
    return finding(subject, Outcome.PASS, message, evidence)


def _judge_nccl(case: Case, run: Run) -> Finding:
    evidence = [
        file_line("library", run.library),
        *([line("for", listed(run.entries))] if run.entries else []),
    ]
    evidence += [line("network", run.network)] if run.network else []
    has_sent = run.expected > 1 and any(
        each.step in ("ncclAllReduce", "done") for each in run.ranks
    )
    fix = "Run the job with NCCL_DEBUG=INFO for the whole log, and install a build that fits this driver and GPU."
    known = known_fix(run, "cuda" if run.kind == "nccl" else "rocm")
    fix = known or (_PEER_TO_PEER if has_sent and run.ended != "crash" else fix)
    return judge_run(run, run.kind, titled(case.facts, run.library), evidence, fix)


def _judge_network(case: Case, run: Run) -> Finding:
    name, fabric = titled(case.facts, run.library), FABRICS[case.matrix.fabric or ""].title
    evidence = [file_line("library", run.library)]
    if not run.network:
        message = f"Whether {name} would use {fabric} cannot be told: its log names no network."
        fix = "Read the job's own log with NCCL_DEBUG=INFO, and waive this finding."
        return finding(run.kind, Outcome.UNKNOWN, message, evidence, fix, declared=True)
    over_sockets = run.provider in SOCKET_PROVIDERS and run.network.lower() != "ib"
    if run.network.lower() != "socket" and not over_sockets:
        return finding(
            run.kind,
            Outcome.PASS,
            f"{name} chose the network {run.network}, and not sockets.",
            evidence,
        )
    adapters = case.facts.collectives is not None and case.facts.collectives.adapters
    fix = "Give the job the adapters: --device /dev/infiniband, or /dev/cxi0 on Slingshot."
    if not adapters and case.facts.system.kind == "image" and case.asked_tier != "gpu":
        message = f"Whether {name} would use {fabric} was not observed: the container was given no adapter."
        return finding(run.kind, Outcome.SKIP, message, evidence, fix)
    if adapters:
        fix = "Check that a port is active, that this user may open the adapters, and that NCCL_IB_HCA names them."
    chosen = (
        "the network Socket"
        if run.network.lower() == "socket"
        else f"libfabric's provider {run.provider}"
    )
    message = f"The matrix declares {fabric}, and {name} chose {chosen}: TCP between nodes."
    return finding(run.kind, Outcome.FAIL, message, evidence, fix)


def is_explained_on_gpus(causes: Causes, run: Run) -> bool:
    return not any(each.step == "done" for each in run.ranks) and causes.first_failure() is not None


def gpu_runs(case: Case, *kinds: str) -> list[Run]:
    """NCCL takes two MIG instances of one GPU for the same GPU, and refuses. The node is none the worse for it."""
    parted = any(
        gpu.seen > 1
        for driver in (case.facts.node.drivers if case.facts.node else ())
        for gpu in driver.gpus
    )
    return [
        replace(run, ended="skipped", detail="it does not join MIG instances of one GPU")
        if parted and run.failed and any(sign in _said(run) for sign in _SAME_GPU)
        else run
        for run in ranks.runs(case, *kinds)
    ]


def _said(run: Run) -> str:
    return "\n".join((run.output, *(each.error for each in run.ranks)))


def known_fix(run: Run, stack: Accelerator | None) -> str:
    text = _said(run)
    known = in_message(stack, text) if stack == "cuda" or stack == "rocm" else None
    vendors = f"{known.cause} {known.fix}" if known else ""
    return next((fix for signs, fix in _FIXES if any(sign in text for sign in signs)), vendors)
