"""Whether time, memory and the report's size grow in proportion to what a root holds."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.generated import APPLICATION, SHAPES, make_root
from benchmarks.speed.rows import HOST
from benchmarks.speed.table import Result, Verdict, markdown
from benchmarks.speed.timing import Command, envcheck, in_turns

COUNT = 400
FACTOR = 4
# In proportion, the cost grows FACTOR times, and with the square of the count 16 times.
MAX_GROWTH = 6


class Usage(NamedTuple):
    cpu_seconds: float
    megabytes: float
    report_megabytes: float


def growth() -> Result:
    verdicts = []
    rows = []
    for name, shape in SHAPES.items():
        counts = (1, COUNT, FACTOR * COUNT)
        fixed, small, large = (_measure(make_root(shape, count)) for count in counts)

        # What a root with one such thing costs is taken off, or it would hide the growth.
        time, memory, size = map(_compute_growth, fixed, small, large)
        verdict = Verdict(
            work=f"{FACTOR} times the {name}",
            target=f"at most {MAX_GROWTH} times the time, memory and report",
            measured=f"{time:.1f}, {memory:.1f} and {size:.1f} times",
            met=max(time, memory, size) <= MAX_GROWTH,
        )
        verdicts.append(verdict)
        rows.append(_format_row(f"{counts[-1]:,} {name}", large))

    return Result(verdicts, details=markdown(("Root", "CPU time", "Memory", "Report"), rows))


def _measure(root: Path) -> Usage:
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.json")
        argv = envcheck("validate", root, "--tier=static", HOST, "--json", report)
        if (root / APPLICATION.lstrip("/")).exists():
            argv.append(f"--command=python3 {APPLICATION}")

        command = Command(str(root), argv, says="^(PASS|FAIL)  ", statuses=(0, 1))

        (cost,) = in_turns([command], rounds=3, warming=[]).values()
        return Usage(cost.cpu, cost.megabytes, report.stat().st_size / 1e6)


def _compute_growth(fixed: float, small: float, large: float) -> float:
    # An increase of under a tenth is within the noise.
    return (large - fixed) / max(small - fixed, fixed / 10)


def _format_row(label: str, usage: Usage) -> tuple[str, ...]:
    return (
        label,
        f"{usage.cpu_seconds:.2f} s",
        f"{usage.megabytes:.0f} MB",
        f"{usage.report_megabytes:.1f} MB",
    )
