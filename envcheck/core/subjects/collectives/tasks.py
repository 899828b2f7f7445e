"""An all-reduce that is planned, and what the planners for MPI, NCCL and frameworks share."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

from envcheck.core.facts.collectives import Run
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.loader.process import MappedFile


class AllReduceTask(NamedTuple):
    """An all-reduce to run. One without a request is skipped, and its `run` is the result."""

    run: Run  # what is known before the start
    request: dict[str, Any] | None = None  # for allreduce_probe
    # The command of the launcher, or else of each rank. Empty if one process holds all ranks.
    argv: tuple[str, ...] = ()
    on_gpu: bool = False
    timeout: float = math.inf  # the plan's timeout holds if it is shorter


def skip_run(run: Run, reason: str) -> AllReduceTask:
    """Return a task that only records why an all-reduce cannot be run."""
    return AllReduceTask(replace(run, ended="skipped", detail=reason))


def is_loadable(entry: EntryPoint) -> bool:
    """Return whether an entry point loads, leaving aside the libraries that it opens later."""
    if not all(problem.lazy for problem in entry.problems):
        return False
    return not entry.probe or entry.probe.result == "ok"


def make_load_request(library: MappedFile) -> dict[str, Any]:
    """Return the part of a request that loads a library as the job would.

    It lists the library's dependencies, each after its own dependencies.
    """
    visited = [library]
    load_order = []

    def visit(mapped: MappedFile) -> None:
        for dependency in mapped.needs:
            if dependency not in visited:
                visited.append(dependency)
                visit(dependency)
                load_order.append((dependency.binary.soname, dependency.binary.path))

    visit(library)
    return {"library": library.binary.path, "needs": load_order}
