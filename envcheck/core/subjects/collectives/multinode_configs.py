"""Describes how this machine would take part in an all-reduce with others. Nothing is run here."""

from __future__ import annotations

import json
import sys

from envcheck.core.facts.collectives import CollectiveConfig, Run
from envcheck.core.facts.mpi import Mpi
from envcheck.core.frameworks.registry import BY_PACKAGE
from envcheck.core.redaction import Redactor
from envcheck.core.subjects.collectives.mpi import is_mpi_used, make_mpi_request
from envcheck.core.subjects.collectives.tasks import AllReduceTask
from envcheck.core.subjects.context import CollectorContext


def find_multinode_configs(
    collector: CollectorContext, mpi: Mpi, tasks: list[AllReduceTask], runs: list[Run]
) -> tuple[CollectiveConfig, ...]:
    """Return a config for each all-reduce that has not already failed on this machine alone.

    `runs` are the results of `tasks`.
    """
    by_identity = {}
    for task, run in zip(tasks, runs):
        request = _find_request(collector, mpi, task, run)
        if request and not run.failed and run.ended != "no-gpu":
            by_identity[run.kind, run.variant, run.library] = _make_config(collector, run, request)
    configs = list(by_identity.values())

    if not is_mpi_used(collector, mpi) and not any(run.kind == "mpi" for run in runs):
        default_config = _make_default_mpi_config(collector, mpi)
        if default_config is not None:
            configs.append(default_config)

    return tuple(configs)


def _find_request(
    collector: CollectorContext, mpi: Mpi, task: AllReduceTask, run: Run
) -> dict[str, object] | None:
    if run.kind != "mpi":
        return task.request

    # A skipped MPI task has no request, but the scheduler can start what no launcher here can.
    library = mpi.library(run.library)
    if library is None or run.variant != "host":
        return None
    return make_mpi_request(collector, library)


def _make_default_mpi_config(collector: CollectorContext, mpi: Mpi) -> CollectiveConfig | None:
    """Return the config of the MPI that the default search finds, with no launcher."""
    library = next((library for library in mpi.libraries if library.default), None)
    if library is None:
        return None

    request = make_mpi_request(collector, library)
    if request is None:
        return None
    return _make_config(collector, Run(kind="mpi", variant="host", library=library.path), request)


def _make_config(
    collector: CollectorContext, run: Run, request: dict[str, object]
) -> CollectiveConfig:
    python = sys.executable
    if collector.python_environment and run.kind in BY_PACKAGE:
        python = collector.python_environment.python.path

    return CollectiveConfig(
        kind=run.kind,
        variant=run.variant,
        entries=run.entries,
        library=run.library,
        launcher=run.launcher,
        python=python,
        task=Redactor(collector.context.env).value(json.dumps(request)),
    )
