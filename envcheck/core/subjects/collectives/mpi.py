"""Which launcher starts which MPI library, and on which buffers."""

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
from envcheck.core.subjects.collectives.nccl import runtime
from envcheck.core.subjects.collectives.running import AllReduceTask, loads, opening, skipped
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.mpi.data import launchers_among
from envcheck.core.subjects.mpi.loaded import LoadedMpi, links


def on_host(collector: CollectorContext, mpi: Mpi) -> Iterator[AllReduceTask]:
    users = {each.path: _users(collector, each.path) for each in mpi.libraries}
    launchers = _launchers(collector, mpi)
    for library in mpi.libraries:
        if users[library.path]:
            for launcher in launchers or [Launcher()]:
                yield from _job(collector, mpi, launcher, library, users[library.path])
    if not any(
        mpi.library(each.copy.path) for entry in collector.entries for each in entry.libraries
    ):
        for (
            launcher
        ) in launchers:  # with nothing built on it, a launcher stands for its own library
            own = [
                each
                for each in mpi.libraries
                if (each.prefix, each.family) == (launcher.prefix, launcher.family)
            ]
            for library in sorted(own, key=lambda each: not each.default)[:1]:
                yield from _job(collector, mpi, launcher, library, ())


def on_gpus(
    collector: CollectorContext, mpi: Mpi, driver: Driver, runs: list[Run]
) -> Iterator[AllReduceTask]:
    """Once for each library that works on the host and may be GPU-aware. Any other would crash, as it should."""
    stack = driver.stack
    for library in mpi.libraries:
        support = library.gpu.get(stack)
        run = next(
            (
                run
                for run in runs
                if (run.kind, run.library) == ("mpi", library.path) and run.worked
            ),
            None,
        )
        if run and support and False not in (support.built, support.enabled):
            launcher = next(each for each in mpi.launchers if each.name == run.launcher)
            for job in _job(collector, mpi, launcher, library, run.entries):
                request = job.task and {**job.task, "stack": stack, "runtime": runtime(driver)}
                yield AllReduceTask(replace(job.run, variant=stack), request, job.argv, on_gpu=True)


def with_observed_transfers(mpi: Mpi, runs: Sequence[Run]) -> Mpi:
    """Return the record of MPI, with whether an all-reduce of GPU buffers worked for each library."""
    libraries = {library.path: library for library in mpi.libraries}

    for run in runs:
        stack = next((stack for stack in GPU_STACKS if stack == run.variant), None)
        if run.kind != "mpi" or stack is None or not _has_sent_gpu_buffers(run):
            continue

        library = libraries[run.library]
        support = replace(library.gpu[stack], seen=run.worked)
        libraries[run.library] = replace(library, gpu={**library.gpu, stack: support})

    return replace(mpi, libraries=tuple(libraries.values()))


def _has_sent_gpu_buffers(run: Run) -> bool:
    got_that_far = any(
        rank.step.endswith("GPU buffers") or rank.step == "done" for rank in run.ranks
    )
    return run.worked or (run.failed and run.ended != "slow" and got_that_far)


def obstacle(collector: CollectorContext, mpi: Mpi, launcher: Launcher, library: MpiLibrary) -> str:
    """Why ranks of this library cannot be started here, though nothing need be wrong."""
    binary = collector.context.binaries.load(library.path)
    lacks = [name for name in MPI_CALLS if not binary.defines(name)]
    if lacks:
        return f"{library.path} has no {lacks[0]}"
    if not library.family:
        return f"the ABI of {library.path} is not known"
    in_step = mpi.in_slurm_step or "srun" in map(
        posixpath.basename, collector.context.plan.commands
    )
    is_own = (launcher.prefix, launcher.family) == (library.prefix, library.family)
    if (
        launcher.family == "scheduler"
        or library.implementation == "cray-mpich"
        or (library.family == "mpich" and links(binary, ["libpmi2", "libslurm"]))
        or (in_step and not is_own and not launchers_among(collector.context.plan.commands))
    ):
        return "only the scheduler starts its ranks"
    return "" if launcher.path else "there is no mpirun or mpiexec on PATH"


def _users(collector: CollectorContext, path: str) -> tuple[str, ...]:
    return tuple(
        e.label
        for e in collector.entries
        if loads(e) and any(each.copy.path == path for each in e.libraries)
    )


def _launchers(collector: CollectorContext, mpi: Mpi) -> list[Launcher]:
    """One of each installation that the plan names, or else the first on PATH."""
    declared = launchers_among(collector.context.plan.commands)
    found = (
        [each for each in mpi.launchers if each.name in declared] if declared else mpi.launchers[:1]
    )
    return list({(each.family, each.prefix): each for each in reversed(found)}.values())


def _job(
    collector: CollectorContext,
    mpi: Mpi,
    launcher: Launcher,
    library: MpiLibrary,
    entries: tuple[str, ...],
) -> Iterator[AllReduceTask]:
    if not all(
        loads(entry)
        for entry in collector.entries
        if (entry.kind, entry.name) == ("command", launcher.name)
    ):
        return
    run = Run("mpi", "host", entries, library.path, launcher.name)
    reason = obstacle(collector, mpi, launcher, library)
    request = None if reason else task(collector, library)
    if request is None:
        yield skipped(run, reason or f"how {library.path} loads is not known")
        return
    # Before release 4 no variable allows root.
    options = ("--allow-run-as-root",) if launcher.family == "openmpi" else ()
    # By the job's name for it, since Open MPI takes a full path as --prefix.
    argv = (launcher.name, *options, "-n", "2", sys.executable, "-I", "-S")
    yield AllReduceTask(run, request, argv)


def task(collector: CollectorContext, library: MpiLibrary) -> dict[str, object] | None:
    """The request of a rank, or None if the probe could not call this library."""
    binary = collector.context.binaries.load(library.path)
    mapped = (
        LoadedMpi(collector, binary).mapped
        if library.family and all(map(binary.defines, MPI_CALLS))
        else None
    )
    if mapped is None:
        return None
    abi = "standard" if stem(library.path) == "libmpi_abi" else library.family
    request = {"kind": "mpi", "abi": abi, **opening(mapped)}
    if mapped.library.copy.via in ("ld_library_path", "runpath", "cache", "default"):
        request.update(
            soname=mapped.library.name,
            searched=collector.context.env.get("LD_LIBRARY_PATH", "").split(":"),
        )
    return request
