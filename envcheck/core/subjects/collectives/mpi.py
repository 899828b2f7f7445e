"""Plans the all-reduces of MPI: which launcher starts which library, and on which buffers."""

from __future__ import annotations

import posixpath
import sys
from dataclasses import replace
from typing import Iterator, Sequence

from envcheck.core.facts.collectives import Run
from envcheck.core.facts.kernels import Driver
from envcheck.core.facts.mpi import Launcher, Mpi, MpiLibrary
from envcheck.core.formats.sonames import stem
from envcheck.core.kinds import GPU_STACKS
from envcheck.core.subjects.collectives.data import MPI_CALLS
from envcheck.core.subjects.collectives.tasks import (
    AllReduceTask,
    is_loadable,
    make_load_request,
    skip_run,
)
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.mpi.data import list_mpi_launchers
from envcheck.core.subjects.mpi.launchers import is_installed_with
from envcheck.core.subjects.mpi.loaded import LoadedLibrary
from envcheck.core.subjects.mpi.lookup import find_linked, is_loaded_by

# The routes by which a library is found that a launcher can override with LD_LIBRARY_PATH
_OVERRIDABLE_ROUTES = ("ld_library_path", "runpath", "cache", "default")


def plan_mpi_on_host(collector: CollectorContext, mpi: Mpi) -> Iterator[AllReduceTask]:
    """Yield a task on host buffers for each pair of a launcher and a library that the job uses."""
    for launcher, library, entries in _pair_launchers_with_libraries(collector, mpi):
        task = _plan_task(collector, mpi, launcher=launcher, library=library, entries=entries)
        if task is not None:
            yield task


def plan_mpi_on_gpus(
    collector: CollectorContext, mpi: Mpi, driver: Driver, host_runs: list[Run]
) -> Iterator[AllReduceTask]:
    """Yield a task on GPU buffers for each library that works on the host and may be GPU-aware.

    Any other library would crash on such buffers, and that would be no fault.
    """
    for library in mpi.libraries:
        host_run = _find_working_run(host_runs, library)
        support = library.gpu.get(driver.stack)
        if host_run is None or support is None or False in (support.built, support.enabled):
            continue

        launcher = next(other for other in mpi.launchers if other.name == host_run.launcher)
        task = _plan_task(
            collector, mpi, launcher=launcher, library=library, entries=host_run.entries
        )
        if task is None:
            continue

        request = task.request
        if request is not None:
            request = {**request, "stack": driver.stack, "runtime": driver.library}
        run = replace(task.run, variant=driver.stack)
        yield AllReduceTask(run, request, argv=task.argv, on_gpu=True)


def with_observed_transfers(mpi: Mpi, runs: Sequence[Run]) -> Mpi:
    """Return the record of MPI, with whether each library's all-reduce of GPU buffers worked."""
    libraries = {library.path: library for library in mpi.libraries}

    for run in runs:
        stack = next((stack for stack in GPU_STACKS if stack == run.variant), None)
        if run.kind != "mpi" or stack is None or not _has_sent_gpu_buffers(run):
            continue

        library = libraries[run.library]
        support = replace(library.gpu[stack], seen=run.worked)
        libraries[run.library] = replace(library, gpu={**library.gpu, stack: support})

    return replace(mpi, libraries=tuple(libraries.values()))


def is_mpi_used(collector: CollectorContext, mpi: Mpi) -> bool:
    """Return whether any entry point loads an MPI library."""
    return any(
        is_loaded_by(entry, library.path)
        for entry in collector.entries
        for library in mpi.libraries
    )


def find_launch_obstacle(
    collector: CollectorContext, mpi: Mpi, launcher: Launcher, library: MpiLibrary
) -> str:
    """Return why ranks of a library cannot be started here, or "". That need not be a fault."""
    binary = collector.context.binaries.load(library.path)
    missing_calls = [name for name in MPI_CALLS if not binary.defines(name)]
    if missing_calls:
        return f"{library.path} has no {missing_calls[0]}"
    if not library.family:
        return f"the ABI of {library.path} is not known"

    commands = _list_commands(collector)
    uses_srun = mpi.in_slurm_step or "srun" in map(posixpath.basename, commands)
    if (
        launcher.family == "scheduler"
        or library.implementation == "cray-mpich"
        or (library.family == "mpich" and find_linked(binary, ["libpmi2", "libslurm"]))
        or (
            uses_srun
            and not is_installed_with(launcher, library)
            and not list_mpi_launchers(commands)
        )
    ):
        return "only the scheduler can start its ranks"

    if not launcher.path:
        return "there is no mpirun or mpiexec on PATH"
    return ""


def make_mpi_request(collector: CollectorContext, library: MpiLibrary) -> dict[str, object] | None:
    """Return the request of a rank, or None if the probe could not call this library."""
    binary = collector.context.binaries.load(library.path)
    if not library.family or not all(map(binary.defines, MPI_CALLS)):
        return None

    mapped = LoadedLibrary(collector, binary).mapped
    if mapped is None:
        return None

    abi = "standard" if stem(library.path) == "libmpi_abi" else library.family
    request = {"kind": "mpi", "abi": abi, **make_load_request(mapped)}
    if mapped.library.copy.via in _OVERRIDABLE_ROUTES:
        request["soname"] = mapped.library.name
        request["searched"] = collector.context.env.get("LD_LIBRARY_PATH", "").split(":")
    return request


def _pair_launchers_with_libraries(
    collector: CollectorContext, mpi: Mpi
) -> Iterator[tuple[Launcher, MpiLibrary, tuple[str, ...]]]:
    """Yield each pair to test, with the labels of the entry points that the test stands for."""
    launchers = _choose_launchers(collector, mpi)

    for library in mpi.libraries:
        labels = tuple(
            entry.label
            for entry in collector.entries
            if is_loadable(entry) and is_loaded_by(entry, library.path)
        )
        if labels:
            for launcher in launchers or [Launcher()]:
                yield launcher, library, labels

    if is_mpi_used(collector, mpi):
        return

    # Nothing is built on MPI, so each launcher is tested with its own library.
    for launcher in launchers:
        libraries = [library for library in mpi.libraries if is_installed_with(launcher, library)]
        if libraries:
            yield launcher, max(libraries, key=lambda library: library.default), ()


def _list_commands(collector: CollectorContext) -> tuple[str, ...]:
    """Return the programs that the job starts, and those that the plan names."""
    return (*collector.context.job.programs, *collector.context.plan.commands)


def _choose_launchers(collector: CollectorContext, mpi: Mpi) -> list[Launcher]:
    """Return one launcher of each installation that the plan names, or else the first on PATH."""
    declared = list_mpi_launchers(_list_commands(collector))
    if not declared:
        return list(mpi.launchers[:1])

    by_installation = {}
    for launcher in reversed(mpi.launchers):  # so that the first of an installation wins
        if launcher.name in declared:
            by_installation[launcher.family, launcher.prefix] = launcher
    return list(by_installation.values())


def _plan_task(
    collector: CollectorContext,
    mpi: Mpi,
    *,
    launcher: Launcher,
    library: MpiLibrary,
    entries: tuple[str, ...],
) -> AllReduceTask | None:
    """Return the task on host buffers, or None if the launcher itself does not load."""
    for entry in collector.entries:
        if entry.kind == "command" and entry.name == launcher.name and not is_loadable(entry):
            return None

    run = Run(
        kind="mpi", variant="host", entries=entries, library=library.path, launcher=launcher.name
    )

    obstacle = find_launch_obstacle(collector, mpi, launcher, library)
    if obstacle:
        return skip_run(run, obstacle)

    request = make_mpi_request(collector, library)
    if request is None:
        return skip_run(run, f"cannot determine how {library.path} loads")

    # The launcher is called by the job's name for it, since Open MPI takes a full path as --prefix.
    argv = [launcher.name]
    if launcher.family == "openmpi":
        argv.append("--allow-run-as-root")  # before release 4, no variable allows root
    argv += ["-n", "2", sys.executable, "-I", "-S"]
    return AllReduceTask(run, request, argv=tuple(argv))


def _find_working_run(runs: list[Run], library: MpiLibrary) -> Run | None:
    for run in runs:
        if run.kind == "mpi" and run.library == library.path and run.worked:
            return run
    return None


def _has_sent_gpu_buffers(run: Run) -> bool:
    got_that_far = any(
        rank.step.endswith("GPU buffers") or rank.step == "done" for rank in run.ranks
    )
    return run.worked or (run.failed and run.ended != "slow" and got_that_far)
