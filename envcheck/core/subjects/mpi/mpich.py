"""The GPU support of MPICH and its derivatives. All of them export MPIX_Query_cuda_support, so that proves nothing."""

from __future__ import annotations

from envcheck.core.facts.mpi import GpuSupport, MpiLibrary, Ucx
from envcheck.core.formats.mpi_settings import is_nonzero
from envcheck.core.kinds import Stack
from envcheck.core.loader.binaries import Binary
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.mpi.data import (
    MVAPICH2_SWITCHES,
    RUNTIME_CALLS,
    RUNTIMES,
    STACKS,
    SWITCHES,
)
from envcheck.core.subjects.mpi.loaded import LoadedMpi, links, variable
from envcheck.core.subjects.mpi.ucx import Ucxs
from envcheck.core.version import numbers


def examine(
    collector: CollectorContext, library: MpiLibrary, loaded: LoadedMpi, ucxs: Ucxs
) -> tuple[dict[Stack, GpuSupport], Ucx | None]:
    return {
        stack: _support(collector, library, loaded.binary, stack) for stack in STACKS
    }, ucxs.under(loaded)


def _support(
    collector: CollectorContext, library: MpiLibrary, binary: Binary, stack: Stack
) -> GpuSupport:
    is_mvapich2 = library.implementation == "mvapich" and numbers(library.version or "")[:1] == (2,)
    switch = (
        MVAPICH2_SWITCHES[stack] if is_mvapich2 else SWITCHES[library.implementation or "mpich"]
    )
    built, evidence = _built(library, binary, stack)
    setting = variable(collector.context, *switch.names)
    enabled = is_nonzero(setting.value) if setting else built and switch.default
    return GpuSupport(built, enabled, None, evidence, setting, f"{switch.names[0]}=1")


def _built(library: MpiLibrary, binary: Binary, stack: Stack) -> tuple[bool, str]:
    if library.implementation == "cray-mpich":
        return True, "Cray MPICH leaves GPUs to its GTL library, which each program links"
    runtime = links(binary, RUNTIMES[stack])
    if runtime:
        return True, f"it links {runtime}"
    if binary.search(RUNTIME_CALLS[stack]):
        return True, f"it calls {STACKS[stack]}, which it opens itself or holds"
    return False, f"it neither links nor calls {STACKS[stack]}"
