"""How this machine would take part in an all-reduce with others. Nothing is run here."""

from __future__ import annotations

import json
import sys
from typing import Iterator

from envcheck.core.facts.collectives import CollectiveConfig, Run
from envcheck.core.facts.mpi import Mpi
from envcheck.core.frameworks.registry import BY_PACKAGE
from envcheck.core.redaction import Redactor
from envcheck.core.subjects.collectives import mpi
from envcheck.core.subjects.collectives.running import AllReduceTask
from envcheck.core.subjects.context import CollectorContext


def find(
    collector: CollectorContext, record: Mpi, jobs: list[AllReduceTask], runs: list[Run]
) -> tuple[CollectiveConfig, ...]:
    """Without what has already failed on this machine alone. `runs` are the results of `jobs`."""
    ways = {}
    for job, run in zip(jobs, runs):
        task = _mpi_task(collector, record, run) if run.kind == "mpi" else job.task
        if task and not run.failed and run.ended != "no-gpu":
            ways[run.kind, run.variant, run.library] = _way(collector, run, task)
    return (*ways.values(), *_without_a_launcher(collector, record, runs))


def _mpi_task(collector: CollectorContext, record: Mpi, run: Run) -> dict[str, object] | None:
    """Also where the test on one machine was skipped: the scheduler can start what no launcher here can."""
    library = record.library(run.library)
    return mpi.task(collector, library) if library and run.variant == "host" else None


def _without_a_launcher(
    collector: CollectorContext, record: Mpi, runs: list[Run]
) -> Iterator[CollectiveConfig]:
    used = any(
        record.library(each.copy.path) for entry in collector.entries for each in entry.libraries
    )
    if not used and not any(run.kind == "mpi" for run in runs):
        for library in [each for each in record.libraries if each.default][:1]:
            task = mpi.task(collector, library)
            yield from (
                [_way(collector, Run("mpi", "host", library=library.path), task)] if task else []
            )


def _way(collector: CollectorContext, run: Run, task: dict[str, object]) -> CollectiveConfig:
    python = (
        collector.site.python.path if collector.site and run.kind in BY_PACKAGE else sys.executable
    )
    request = Redactor(collector.context.env).value(json.dumps(task))
    return CollectiveConfig(
        run.kind, run.variant, run.entries, run.library, run.launcher, python, request
    )
