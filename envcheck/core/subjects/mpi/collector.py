"""Finds MPI libraries and launchers, and the UCX and hwloc beneath them.

MPI is never initialised here.
"""

from __future__ import annotations

from envcheck.core.facts.components import Installation
from envcheck.core.facts.mpi import Launcher, Mpi, MpiLibrary
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.mpi.hwloc import find_hwloc
from envcheck.core.subjects.mpi.identity import find_libraries, identify_library
from envcheck.core.subjects.mpi.launchers import (
    add_launcher_directories,
    find_launchers,
    is_installed_with,
)
from envcheck.core.subjects.mpi.loaded import LoadedLibrary
from envcheck.core.subjects.mpi.lookup import is_loaded_by
from envcheck.core.subjects.mpi.mpich import examine_mpich
from envcheck.core.subjects.mpi.openmpi import examine_open_mpi
from envcheck.core.subjects.mpi.ucx import UcxFinder

# How many libraries are examined if the job points to none. A node may hold dozens.
MAX_UNUSED_EXAMINED = 4

_EXAMINERS = {"openmpi": examine_open_mpi, "mpich": examine_mpich}  # by family


def collect_mpi(collector: CollectorContext) -> Mpi:
    context = collector.context
    add_launcher_directories(collector)

    libraries = []
    for binary in find_libraries(collector):
        with context.gap_on_error("mpi", binary.path):
            libraries.append(identify_library(collector, binary))
    launchers = find_launchers(collector, libraries)

    likely_used = [
        library
        for library in libraries
        if _list_users(collector, library) or _is_default(library, launchers)
    ]
    ucx_finder = UcxFinder(collector)
    for library in likely_used or libraries[:MAX_UNUSED_EXAMINED]:
        with context.gap_on_error("mpi", library.path):
            libraries[libraries.index(library)] = _examine_library(collector, library, ucx_finder)

    for library in libraries:
        _record_installation(collector, library, launchers)

    return Mpi(
        libraries=tuple(libraries),
        launchers=launchers,
        ucx=ucx_finder.find_all(),
        hwloc=find_hwloc(collector),
        in_slurm_step="SLURM_STEP_ID" in context.env,
    )


def _list_users(collector: CollectorContext, library: MpiLibrary) -> tuple[str, ...]:
    """Return the labels of the entry points that load a library."""
    return tuple(entry.label for entry in collector.entries if is_loaded_by(entry, library.path))


def _is_default(library: MpiLibrary, launchers: tuple[Launcher, ...]) -> bool:
    """Return whether the default search finds a library, or the job finds its launcher."""
    return library.default or any(is_installed_with(launcher, library) for launcher in launchers)


def _examine_library(
    collector: CollectorContext, library: MpiLibrary, ucx_finder: UcxFinder
) -> MpiLibrary:
    """Return the library with its GPU support and its UCX."""
    binary = collector.context.binaries.load(library.path)
    if collector.context.plan.executes:
        library = identify_library(collector, binary, call_it=True)

    examine = _EXAMINERS.get(library.family)
    if examine is None:
        return library

    return examine(collector, library, LoadedLibrary(collector, binary), ucx_finder)


def _record_installation(
    collector: CollectorContext, library: MpiLibrary, launchers: tuple[Launcher, ...]
) -> None:
    """Record a library under the component "mpi", and under that of its implementation."""
    binary = collector.context.binaries.load(library.path)
    installation = Installation(
        path=library.path,
        version=library.version,
        evidence=library.evidence,
        soname=binary.elf.soname or "",
        loaded_by=_list_users(collector, library),
        default=_is_default(library, launchers),
    )

    collector.installations.setdefault("mpi", []).append(installation)
    if library.implementation:
        collector.installations.setdefault(library.implementation, []).append(installation)
