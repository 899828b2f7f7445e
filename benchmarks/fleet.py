"""Judges the saved facts of many nodes, and prints the CPU time, memory and length of the report.

    python -m benchmarks.fleet [COUNT...] [--facts FILE]

It exits 1 if the cost of a node grows with their number, or if the report of nodes that agree fills
a screen.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from envcheck.core.plan import Plan
from envcheck.targets.schemes import open_target
from tests.support import fleet

PACKAGES = {f"package-{number}": f"1.{number}" for number in range(200)}
SCREEN = 24
MOST_GROWTH = 1.5  # of the cost of one node, from the smallest count to the largest


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    lines: int


def measure(folder: Path, arguments: list[str]) -> Cost:
    command = [sys.executable, "-m", "envcheck", "validate", *arguments]
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        lines = len(process.stdout.readlines())
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 1):
        sys.exit(f"envcheck ended with status {process.returncode}")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, lines)


def write(folder: Path, count: int, facts: str | None) -> None:
    if facts:
        real = open_target(facts).gather(Plan())
        nodes = {
            n: replace(real, system=replace(real.system, kind="node", hostname=f"n{n}"))
            for n in range(count)
        }
    else:
        nodes = {number: fleet.node(number, packages=PACKAGES) for number in range(count)}
    fleet.as_files(folder, nodes)
    fleet.as_one_file(folder / "all.json", nodes)


def costs(count: int, facts: str | None) -> dict[str, Cost]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # A child's peak memory starts at its parent's, so the files are made in another process.
        if not (child := os.fork()):
            write(folder, count, facts)
            os._exit(0)
        os.waitpid(child, 0)
        print(f"{count} nodes, {(folder / 'n0.json').stat().st_size / 1000:.0f} kB each")
        forms = {
            "a file each": [f"n{number}.json" for number in range(count)],
            "one file": ["all.json"],
            "one file, to JSON and JUnit": ["all.json", "--json", "out.json", "--junit", "out.xml"],
        }
        measured = {form: measure(folder, arguments) for form, arguments in forms.items()}
    for form, cost in measured.items():
        print(
            f"  {form:28} {cost.seconds:6.1f} s {cost.megabytes:6.0f} MB {cost.lines:4} lines",
            flush=True,
        )
    return measured


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("counts", nargs="*", type=int, default=[100, 1000], metavar="COUNT")
    parser.add_argument(
        "--facts", metavar="FILE", help="saved facts for every node; default: a made-up H100 node"
    )
    arguments = parser.parse_args()
    results = {count: costs(count, arguments.facts) for count in sorted(arguments.counts)}
    few, many = min(results), max(results)
    bound = MOST_GROWTH * many / few
    faults = [
        f"{form}: {unit} grew {new / old:.1f} times for {many / few:g} times the nodes"
        for form, cost in results[many].items()
        for unit, old, new in zip(("time", "memory"), results[few][form], cost, strict=False)
        if new > bound * old
    ]
    if not arguments.facts:
        faults += [
            f"{form}: {cost.lines} lines"
            for form, cost in results[many].items()
            if cost.lines > SCREEN
        ]
    print(*faults, sep="\n", end="\n" * bool(faults))
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
