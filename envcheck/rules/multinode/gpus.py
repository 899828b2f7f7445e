"""Whether a job sees the GPUs that Slurm gave it."""

from collections.abc import Iterator, Mapping, Sequence

from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, Outcome, line
from envcheck.matrix import Matrix
from envcheck.model.wording import count, listed
from envcheck.rules.engine.causes import is_explained
from envcheck.rules.engine.define import describe
from envcheck.rules.engine.tags import Tag

MAX_LINES = 8
SLURM_GPUS = describe(
    "slurm-gpus",
    """Slurm gave the job GPUs on a node, and the job sees none there, or fewer.

    Cause: The driver is not loaded, a GPU has fallen off the bus, or gres.conf does not match the node. Slurm goes on
    sending GPU jobs there. Fewer only warns, since CUDA shows a process one MIG instance of several.

    Fix: Drain the node, and compare nvidia-smi or amd-smi there with its gres.conf.
    """,
    explained_by=["gpu-missing", "gpu-start", "gpu-driver", "gpu-count"],
    tags=[Tag.MULTINODE],
)


def judge(
    nodes: Mapping[str, Facts],
    findings: Mapping[str, Sequence[Finding]],
    granted: int,
    matrix: Matrix,
) -> Iterator[Finding]:
    seen = {
        name: _seen(facts) for name, facts in nodes.items() if facts.tier == "gpu" and facts.kernels
    }
    short = {name: number for name, number in seen.items() if number < granted}
    given = f"Slurm gave the job {count(granted, 'GPU')} on each node"
    if seen and not short:
        yield Finding(SLURM_GPUS.name, "gpus", Outcome.PASS, f"{given}, and it sees them.")
    short = {
        name: number
        for name, number in short.items()
        if not is_explained(SLURM_GPUS, findings[name], matrix)
    }
    if short:
        none = [name for name, number in short.items() if not number]
        message = (
            f"{given}, and it sees {'none' if none else 'fewer'} on {listed(none or [*short])}."
        )
        evidence = tuple(
            line("sees", f"{name}: {count(number, 'GPU')}") for name, number in short.items()
        )
        fix = "Drain those nodes, and compare nvidia-smi or amd-smi there with gres.conf."
        yield Finding(
            SLURM_GPUS.name,
            "gpus",
            Outcome.FAIL if none else Outcome.WARN,
            message,
            evidence[:MAX_LINES],
            fix,
        )


def _seen(facts: Facts) -> int:
    """The driver's own count serves a node that has no HIP, whose jobs bring theirs in a container."""
    by_runtime = [len(driver.gpus) for driver in facts.kernels.drivers] if facts.kernels else []
    by_driver = (
        [sum(gpu.seen for gpu in driver.gpus) for driver in facts.node.drivers]
        if facts.node
        else []
    )
    return max(by_runtime + by_driver, default=0)
