"""Ten times the files and libraries: as more environments, and as more packages in the job's."""

from pathlib import Path

from benchmarks.speed import inputs
from benchmarks.speed.generated import add_cuda_packages, make_root
from benchmarks.speed.rows import validating
from benchmarks.speed.table import Result, Verdict
from benchmarks.speed.timing import in_turns
from tests.support.images import run

PACKAGES = 200


def scale() -> Result:
    pairs = {
        "torch roots": {1: inputs.root(), 10: inputs.kept("ten-roots", _ten_roots)},
        "CUDA extensions": {
            count: make_root(add_cuda_packages, count) for count in (PACKAGES, 10 * PACKAGES)
        },
    }
    verdicts, costs = [], {}
    for what, roots in pairs.items():
        commands = [
            validating(f"`static`, {what}: {count:,}", root) for count, root in roots.items()
        ]
        for command in commands:
            command.argv.append("--python=/usr/bin/python3")  # or the copies would be `unknown`

        measured = in_turns(commands, 3)
        small, large = measured.values()
        time, memory = large.wall / small.wall, large.megabytes / small.megabytes
        target, figures = (
            "at most 10 times the time and memory",
            f"{time:.1f} and {memory:.1f} times",
        )
        verdicts.append(Verdict(f"Ten times the {what}", target, figures, max(time, memory) <= 10))
        costs.update(measured)
    return Result(verdicts, costs)


def _ten_roots(folder: Path) -> None:
    inputs.copy_of_root(folder)
    for number in range(1, 10):
        run("cp", "-al", inputs.root(), folder / f"opt/env{number}")
