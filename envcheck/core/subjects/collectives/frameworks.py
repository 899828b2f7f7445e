"""Plans the all-reduces of frameworks, which run in the job's own Python."""

from __future__ import annotations

import contextlib
import posixpath
from concurrent.futures import ThreadPoolExecutor
from typing import Container, Iterator

from envcheck.core.facts.collectives import Run
from envcheck.core.facts.kernels import Driver
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.facts.mpi import Launcher, Mpi
from envcheck.core.formats.sonames import stem
from envcheck.core.frameworks.base import Distributed, RankLauncher
from envcheck.core.frameworks.registry import BY_MODULE, FRAMEWORKS
from envcheck.core.python.environment import PythonEnvironment
from envcheck.core.subjects.collectives.mpi import find_launch_obstacle
from envcheck.core.subjects.collectives.run_allreduce import run_allreduce
from envcheck.core.subjects.collectives.tasks import AllReduceTask, is_loadable, skip_run
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.kernels.frameworks import is_runnable_on_gpu

RANKS = 2
HEAD_START_SHARE = 1 / 4  # of the plan's timeout

_DISTRIBUTED_BY_MODULE = {
    framework.module: framework.distributed for framework in FRAMEWORKS if framework.distributed
}


class HeadStart:
    """Tries the frameworks' all-reduces early, while the real imports run.

    That saves time, since the ranks also spend most of theirs on the import. These ranks are
    forked, to share that import. A job's ranks are not, so only a success is kept.
    """

    def __init__(self) -> None:
        self.results: dict[Run, Run] = {}  # by their `AllReduceTask.run`

    @contextlib.contextmanager
    def during_imports(self, site: PythonEnvironment, modules: Container[str]) -> Iterator[None]:
        """Run the all-reduces of these modules in the background of the `with` block."""
        tasks = [
            _plan_distributed(site, module, distributed)
            for module, distributed in _DISTRIBUTED_BY_MODULE.items()
            if module in modules
        ]
        timeout = site.context.plan.timeout * HEAD_START_SHARE

        futures = {}
        with ThreadPoolExecutor(1) as pool:
            for task in tasks:
                if task.request is not None:
                    forked = task._replace(request={**task.request, "fork": True}, timeout=timeout)
                    futures[task.run] = pool.submit(run_allreduce, site.context, forked)
            yield

        self.results = {
            run: future.result() for run, future in futures.items() if future.result().worked
        }


def plan_frameworks_on_cpu(collector: CollectorContext, mpi: Mpi) -> Iterator[AllReduceTask]:
    """Yield a task on the CPU for each framework that imports and has an all-reduce."""
    environment = collector.python_environment
    if environment is None:
        return

    for framework in FRAMEWORKS:
        entry = _find_working_import(collector, framework.module)
        if entry and framework.rank_launcher:
            task = _plan_with_launcher(
                collector, environment, mpi, entry=entry, launcher=framework.rank_launcher
            )
            if task is not None:
                yield task

    for module, distributed in _DISTRIBUTED_BY_MODULE.items():
        if _find_working_import(collector, module):
            yield _plan_distributed(environment, module, distributed)


def plan_frameworks_on_gpus(collector: CollectorContext, driver: Driver) -> Iterator[AllReduceTask]:
    """Yield a task for each framework that has an all-reduce and is built for a driver's GPUs."""
    environment = collector.python_environment
    if environment is None:
        return

    for module, distributed in _DISTRIBUTED_BY_MODULE.items():
        entry = _find_working_import(collector, module)
        if entry is None or not is_runnable_on_gpu(entry):
            continue

        names = (stem(library.copy.path) for library in entry.libraries)
        if any(name.startswith(distributed.gpu_libraries[driver.stack]) for name in names):
            ranks = min(len(driver.gpus), RANKS)
            yield _plan_distributed(environment, module, distributed, ranks=ranks, on_gpu=True)


def _plan_distributed(
    environment: PythonEnvironment,
    module: str,
    distributed: Distributed,
    *,
    ranks: int = RANKS,
    on_gpu: bool = False,
) -> AllReduceTask:
    """Return the task of a framework whose ranks need no launcher."""
    backend = distributed.gpu_backend if on_gpu else distributed.cpu_backend
    label = EntryPoint(name=module, kind="import", origin="core").label
    run = Run(kind=module, variant=backend, entries=(label,), expected=ranks)

    if environment.importer.find(distributed.module) is None:
        return skip_run(run, f"this {module} has no {distributed.module}")

    request = {"kind": module, "backend": backend}
    return AllReduceTask(run, request, argv=(environment.python.path,), on_gpu=on_gpu)


def _plan_with_launcher(
    collector: CollectorContext,
    environment: PythonEnvironment,
    mpi: Mpi,
    *,
    entry: EntryPoint,
    launcher: RankLauncher,
) -> AllReduceTask | None:
    """Return the task of a framework with its own launcher, or None if that does not load."""
    commands = [
        command
        for command in collector.entries
        if command.kind == "command" and posixpath.basename(command.name) == launcher.name
    ]
    if not all(map(is_loadable, commands)):
        return None

    run = Run(
        kind=entry.package, variant=entry.name, entries=(entry.label,), launcher=launcher.name
    )

    paths = [command.path for command in commands if command.path]
    path = paths[0] if paths else collector.context.which(launcher.name)
    if path is None:
        return skip_run(run, f"there is no {launcher.name} on PATH")

    if not any(map(environment.importer.find, launcher.modules)):
        return skip_run(run, f"this {BY_MODULE[entry.name].title} has no {launcher.modules[0]}")

    obstacle = _find_mpi_obstacle(collector, mpi, entry)
    if obstacle:
        return skip_run(run, obstacle)

    # The host is given by address, since "localhost" need not resolve.
    argv = (path, *launcher.arguments([("127.0.0.1", RANKS)]), environment.python.path)
    return AllReduceTask(run, request={"kind": entry.package, "module": entry.name}, argv=argv)


def _find_working_import(collector: CollectorContext, module: str) -> EntryPoint | None:
    """Return the entry point of a module if its import was really run, and worked."""
    for entry in collector.entries:
        if entry.kind == "import" and entry.name == module and entry.probe and is_loadable(entry):
            return entry
    return None


def _find_mpi_obstacle(collector: CollectorContext, mpi: Mpi, entry: EntryPoint) -> str:
    """Return why mpirun cannot start the ranks of a framework that was built with MPI, or ""."""
    mpirun = next((launcher for launcher in mpi.launchers if launcher.name == "mpirun"), Launcher())

    for loaded in entry.libraries:
        library = mpi.library(loaded.copy.path)
        if library is not None:
            return find_launch_obstacle(collector, mpi, mpirun, library)

    return ""
