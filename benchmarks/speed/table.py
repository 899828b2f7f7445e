"""What a row found, and how it is printed."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from benchmarks.speed.timing import Cost


class Verdict(NamedTuple):
    work: str
    target: str
    measured: str
    met: bool


class Result(NamedTuple):
    verdicts: Sequence[Verdict]
    costs: Mapping[str, Cost] = {}
    details: str = ""  # Markdown


def markdown(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(row) + " |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def render(results: Sequence[Result]) -> str:
    verdicts = [
        (*each[:3], "met" if each.met else "**missed**")
        for result in results
        for each in result.verdicts
    ]
    costs = [
        (label, f"{cost.wall:.2f} s", f"{cost.cpu:.2f} s", f"{cost.megabytes:.0f} MB")
        for result in results
        for label, cost in result.costs.items()
    ]
    tables = [
        markdown(("Work", "Target", "Measured", "Result"), verdicts),
        markdown(("Command", "Wall time", "CPU time", "Memory"), costs) if costs else "",
        *(result.details for result in results),
    ]
    return "\n\n".join(filter(None, tables))
