"""Whether a job sees the GPUs that Slurm gave it."""

from collections.abc import Iterator, Mapping, Sequence

from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, Outcome, line
from envcheck.matrix import Matrix
from envcheck.model.wording import format_count, format_list
from envcheck.rules.engine.causes import is_explained
from envcheck.rules.engine.define import define_rule_without_check
from envcheck.rules.engine.tags import Tag

SLURM_GPUS = define_rule_without_check(
    "slurm-gpus",
    """Slurm gave the job GPUs on a node, and the job sees none there, or fewer.

    Cause: The driver is not loaded, a GPU has fallen off the bus, or gres.conf does not match the
    node. Slurm keeps sending GPU jobs there. Seeing fewer GPUs is only a warning, since CUDA shows
    a process one MIG instance of several.

    Fix: Drain the node, and compare nvidia-smi or amd-smi there with its gres.conf.
    """,
    explained_by=["gpu-missing", "gpu-start", "gpu-driver", "gpu-count"],
    tags=[Tag.MULTINODE],
)

_MAX_EVIDENCE_LINES = 8


def judge_granted_gpus(
    nodes: Mapping[str, Facts],
    findings: Mapping[str, Sequence[Finding]],
    granted: int,
    matrix: Matrix,
) -> Iterator[Finding]:
    """Yield the verdict on whether each node shows the job `granted` GPUs.

    A node is left out if its own `findings` already explain why it shows fewer.
    """
    counts = {}
    for name, facts in nodes.items():
        if facts.tier == "gpu" and facts.kernels:
            counts[name] = _count_visible_gpus(facts)

    grant = f"Slurm gave the job {format_count(granted, 'GPU')} on each node"
    if counts and min(counts.values()) >= granted:
        yield Finding(SLURM_GPUS.name, "gpus", Outcome.PASS, f"{grant}, and it sees them.")
        return

    too_few = {}
    for name, gpu_count in counts.items():
        if gpu_count < granted and not is_explained(SLURM_GPUS, findings[name], matrix):
            too_few[name] = gpu_count

    if too_few:
        yield _report_too_few(grant, too_few)


def _report_too_few(grant: str, counts: dict[str, int]) -> Finding:
    without_gpus = [name for name, gpu_count in counts.items() if gpu_count == 0]
    if without_gpus:
        outcome = Outcome.FAIL
        message = f"{grant}, and it sees none on {format_list(without_gpus)}."
    else:
        outcome = Outcome.WARN
        message = f"{grant}, and it sees fewer on {format_list(list(counts))}."

    evidence = tuple(
        line("sees", f"{name}: {format_count(gpu_count, 'GPU')}")
        for name, gpu_count in counts.items()
    )
    return Finding(
        rule=SLURM_GPUS.name,
        subject="gpus",
        outcome=outcome,
        message=message,
        details=evidence[:_MAX_EVIDENCE_LINES],
        fix="Drain those nodes, and compare nvidia-smi or amd-smi there with gres.conf.",
    )


def _count_visible_gpus(facts: Facts) -> int:
    """Return the most GPUs that a runtime or a driver shows the job.

    The driver's count serves a node that has no HIP, whose jobs bring theirs in a container.
    """
    counts = []
    if facts.kernels:
        for runtime in facts.kernels.drivers:
            counts.append(len(runtime.gpus))

    if facts.node:
        for driver in facts.node.drivers:
            counts.append(sum(gpu.seen for gpu in driver.gpus))

    return max(counts, default=0)
