"""MPI libraries and launchers, and the UCX and hwloc beneath them. MPI is never initialised."""

from __future__ import annotations

from dataclasses import replace

from envcheck.core.facts.components import Installation
from envcheck.core.facts.mpi import Launcher, Mpi, MpiLibrary
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.mpi import mpich, openmpi
from envcheck.core.subjects.mpi.hwloc import find_hwloc
from envcheck.core.subjects.mpi.identity import find_libraries, identify
from envcheck.core.subjects.mpi.launchers import add_launchers_folders, find_launchers
from envcheck.core.subjects.mpi.loaded import LoadedMpi, loaded_by
from envcheck.core.subjects.mpi.ucx import Ucxs

MAX_IDLE = 4  # a node may hold dozens of MPIs that nothing points to


def collect_mpi(collector: CollectorContext) -> Mpi:
    add_launchers_folders(collector)
    libraries = []
    for binary in find_libraries(collector):
        with collector.context.looking("mpi", binary.path):
            libraries.append(identify(collector, binary))
    launchers = find_launchers(collector, libraries)
    ucxs = Ucxs(collector)
    likely = [
        each
        for each in libraries
        if loaded_by(collector, each.path) or _is_default(each, launchers)
    ]
    for library in likely or libraries[:MAX_IDLE]:
        with collector.context.looking("mpi", library.path):
            libraries[libraries.index(library)] = _examine(collector, library, ucxs)
    for library in libraries:
        _install(collector, library, _is_default(library, launchers))
    return Mpi(
        tuple(libraries),
        launchers,
        ucxs.all(),
        find_hwloc(collector),
        "SLURM_STEP_ID" in collector.context.env,
    )


def _is_default(library: MpiLibrary, launchers: tuple[Launcher, ...]) -> bool:
    return library.default or any(
        (each.prefix, each.family) == (library.prefix, library.family) for each in launchers
    )


def _examine(collector: CollectorContext, library: MpiLibrary, ucxs: Ucxs) -> MpiLibrary:
    binary = collector.context.binaries.load(library.path)
    if collector.context.plan.executes:
        library = identify(collector, binary, ask=True)
    examine = {"openmpi": openmpi.examine, "mpich": mpich.examine}.get(library.family)
    if examine is None:
        return library
    gpu, ucx = examine(collector, library, LoadedMpi(collector, binary), ucxs)
    return replace(library, gpu=gpu, ucx=ucx.path if ucx else "")


def _install(collector: CollectorContext, library: MpiLibrary, default: bool) -> None:
    soname = collector.context.binaries.load(library.path).elf.soname or ""
    copy = Installation(
        library.path,
        library.version,
        library.evidence,
        soname,
        loaded_by(collector, library.path),
        default,
    )
    for name in filter(None, ("mpi", library.implementation)):
        collector.installations.setdefault(name, []).append(copy)
