"""Reads the GPU support of MPICH and its derivatives.

All of them export MPIX_Query_cuda_support, so that symbol proves nothing.
"""

from __future__ import annotations

from dataclasses import replace

from envcheck.core.facts.mpi import GpuSupport, MpiLibrary
from envcheck.core.formats.mpi_settings import is_nonzero
from envcheck.core.kinds import Stack
from envcheck.core.loader.binaries import Binary
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.mpi.data import (
    GPU_SWITCHES,
    MVAPICH2_GPU_SWITCHES,
    RUNTIME_CALLS,
    RUNTIME_LIBRARIES,
    STACK_TITLES,
    GpuSwitch,
)
from envcheck.core.subjects.mpi.loaded import LoadedLibrary
from envcheck.core.subjects.mpi.lookup import find_linked
from envcheck.core.subjects.mpi.settings import read_variable
from envcheck.core.subjects.mpi.ucx import UcxFinder
from envcheck.core.version import version_numbers


def examine_mpich(
    collector: CollectorContext, library: MpiLibrary, loaded: LoadedLibrary, ucx_finder: UcxFinder
) -> MpiLibrary:
    """Return a library with its support for each kind of GPU, and the UCX that it sends through."""
    support = {
        stack: _read_support(collector, library, loaded.binary, stack) for stack in STACK_TITLES
    }
    ucx = ucx_finder.find_loaded_by(loaded)
    return replace(library, gpu=support, ucx=ucx.path if ucx else "")


def _read_support(
    collector: CollectorContext, library: MpiLibrary, binary: Binary, stack: Stack
) -> GpuSupport:
    switch = _find_switch(library, stack)
    built, evidence = _detect_build_support(library, binary, stack)

    setting = read_variable(collector.context, *switch.names)
    enabled = built and switch.default
    if setting is not None:
        enabled = is_nonzero(setting.value)

    return GpuSupport(
        built=built,
        enabled=enabled,
        evidence=evidence,
        setting=setting,
        switch=f"{switch.names[0]}=1",
    )


def _find_switch(library: MpiLibrary, stack: Stack) -> GpuSwitch:
    if library.implementation == "mvapich" and version_numbers(library.version or "")[:1] == (2,):
        return MVAPICH2_GPU_SWITCHES[stack]
    return GPU_SWITCHES[library.implementation or "mpich"]


def _detect_build_support(library: MpiLibrary, binary: Binary, stack: Stack) -> tuple[bool, str]:
    """Return whether a library was built for a stack, and the evidence."""
    if library.implementation == "cray-mpich":
        return True, "Cray MPICH delegates GPU support to its GTL library, which each program links"

    runtime = find_linked(binary, RUNTIME_LIBRARIES[stack])
    if runtime:
        return True, f"it links {runtime}"
    if binary.search(RUNTIME_CALLS[stack]):
        return (
            True,
            f"it calls {STACK_TITLES[stack]}, which it loads at run time or links statically",
        )
    return False, f"it neither links nor calls {STACK_TITLES[stack]}"
