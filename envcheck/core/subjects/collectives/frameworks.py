"""The all-reduces of frameworks, in the job's own Python."""

from __future__ import annotations

import contextlib
import posixpath
from concurrent.futures import ThreadPoolExecutor
from typing import Container, Iterator

from envcheck.core.facts.collectives import Run
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.facts.mpi import Launcher, Mpi
from envcheck.core.formats.sonames import stem
from envcheck.core.frameworks.base import Distributed, RankLauncher
from envcheck.core.frameworks.registry import BY_MODULE, FRAMEWORKS
from envcheck.core.kinds import Stack
from envcheck.core.python.environment import PythonEnvironment
from envcheck.core.subjects.collectives.mpi import obstacle
from envcheck.core.subjects.collectives.running import AllReduceTask, loads, perform, skipped
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.kernels.frameworks import may_run

RANKS = 2
_DISTRIBUTED = {
    framework.module: framework.distributed for framework in FRAMEWORKS if framework.distributed
}


class HeadStart:
    """Tries the frameworks' all-reduces while the imports run, since their ranks spend their time on the import too.

    These ranks are forked, to share that import. A job's are not, so only a success counts.
    """

    def __init__(self) -> None:
        self.results: dict[Run, Run] = {}  # by how each run stood before its start

    @contextlib.contextmanager
    def during_imports(self, site: PythonEnvironment, modules: Container[str]) -> Iterator[None]:
        jobs = [
            _job(site, module, distributed)
            for module, distributed in _DISTRIBUTED.items()
            if module in modules
        ]

        attempts = {}
        with ThreadPoolExecutor(1) as pool:
            for job in jobs:
                if job.task is not None:
                    forked = job._replace(
                        task={**job.task, "fork": True}, seconds=site.context.plan.timeout / 4
                    )
                    attempts[job.run] = pool.submit(perform, site.context, forked)
            yield

        self.results = {
            run: attempt.result() for run, attempt in attempts.items() if attempt.result().worked
        }


def on_cpu(collector: CollectorContext, mpi: Mpi) -> Iterator[AllReduceTask]:
    site = collector.site
    if site is None:
        return

    for framework in FRAMEWORKS:
        entry = _imported(collector, framework.module)
        if entry and framework.rank_launcher:
            yield from _under_launcher(collector, site, mpi, entry, framework.rank_launcher)

    for module, distributed in _DISTRIBUTED.items():
        if _imported(collector, module):
            yield _job(site, module, distributed)


def on_gpus(collector: CollectorContext, stack: Stack, gpus: int) -> Iterator[AllReduceTask]:
    for module, distributed in _DISTRIBUTED.items():
        entry = _imported(collector, module)
        if entry is None or collector.site is None or not may_run(entry):
            continue

        names = (stem(library.copy.path) for library in entry.libraries)
        if any(name.startswith(distributed.gpu_libraries[stack]) for name in names):
            yield _job(collector.site, module, distributed, ranks=min(gpus, RANKS), on_gpu=True)


def _job(
    site: PythonEnvironment,
    module: str,
    distributed: Distributed,
    ranks: int = RANKS,
    on_gpu: bool = False,
) -> AllReduceTask:
    backend = distributed.gpu_backend if on_gpu else distributed.cpu_backend
    label = EntryPoint(module, "import", "core").label
    run = Run(kind=module, variant=backend, entries=(label,), expected=ranks)

    if site.importer.find(distributed.module) is None:
        return skipped(run, f"this {module} has no {distributed.module}")
    return AllReduceTask(
        run, task={"kind": module, "backend": backend}, argv=(site.python.path,), on_gpu=on_gpu
    )


def _under_launcher(
    collector: CollectorContext,
    site: PythonEnvironment,
    mpi: Mpi,
    entry: EntryPoint,
    launcher: RankLauncher,
) -> Iterator[AllReduceTask]:
    commands = [other for other in collector.entries if other.kind == "command"]
    own_commands = [
        command for command in commands if posixpath.basename(command.name) == launcher.name
    ]
    if not all(map(loads, own_commands)):
        return

    run = Run(
        kind=entry.package, variant=entry.name, entries=(entry.label,), launcher=launcher.name
    )
    path = next(
        (command.path for command in own_commands if command.path), None
    ) or collector.context.which(launcher.name)

    if path is None:
        yield skipped(run, f"there is no {launcher.name} on PATH")
        return
    if not any(map(site.importer.find, launcher.modules)):
        yield skipped(run, f"this {BY_MODULE[entry.name].title} has no {launcher.modules[0]}")
        return

    reason = _mpi_obstacle(collector, mpi, entry)
    if reason:
        yield skipped(run, reason)
        return

    # The host is given by address, since "localhost" need not resolve.
    argv = (path, *launcher.arguments([("127.0.0.1", RANKS)]), site.python.path)
    yield AllReduceTask(run, task={"kind": entry.package, "module": entry.name}, argv=argv)


def _imported(collector: CollectorContext, name: str) -> EntryPoint | None:
    """Return the entry point of an import that was run, and worked."""
    for entry in collector.entries:
        if (entry.kind, entry.name) == ("import", name) and entry.probe and loads(entry):
            return entry
    return None


def _mpi_obstacle(collector: CollectorContext, mpi: Mpi, entry: EntryPoint) -> str:
    """A framework that was built with MPI starts its ranks with mpirun."""
    mpirun = next((launcher for launcher in mpi.launchers if launcher.name == "mpirun"), Launcher())

    for loaded in entry.libraries:
        library = mpi.library(loaded.copy.path)
        if library is not None:
            return obstacle(collector, mpi, mpirun, library)

    return ""
