"""Finds the libraries and programs into which NCCL or RCCL is linked statically.

Such a file calls dlopen itself, so its RPATH decides which plugin and which libibverbs are found.
"""

from __future__ import annotations

from typing import Iterator

from envcheck.core.filesystem import Unreadable
from envcheck.core.formats.elf import ElfError
from envcheck.core.formats.sonames import stem
from envcheck.core.loader.binaries import Binary
from envcheck.core.subjects.context import CollectorContext, LibraryUse
from envcheck.core.subjects.rdma.data import NCCL_STEMS

_NCCL_FUNCTION = "ncclCommInitRank"
# Every NCCL looks for network interfaces with this. Few other files with device code do.
_INTERFACE_FUNCTION = "getifaddrs"
_DEVICE_CODE_SECTIONS = (".nv_fatbin", ".hip_fatbin")
# The symbol that NCCL looks up in a plugin. A wrapper that only forwards NCCL's functions lacks it.
_PLUGIN_LOOKUP = rb"ncclNetPlugin_v"


def find_linked_in_uses(collector: CollectorContext) -> Iterator[LibraryUse]:
    """Yield each file that an entry point brings in, and that has an NCCL inside."""
    holds_nccl: dict[str, bool] = {}  # by path

    for entry in collector.entries:
        paths = {library.copy.path for library in entry.libraries}
        for path in paths - holds_nccl.keys():
            holds_nccl[path] = _check_holds_nccl(collector, path)

        simulation = collector.simulation_of(entry)
        holders = set(filter(holds_nccl.get, paths))
        if simulation is None or not holders:
            continue

        for mapped in simulation.process.mapped:
            if mapped.binary.path in holders:
                yield LibraryUse(entry, simulation, mapped)


def _check_holds_nccl(collector: CollectorContext, path: str) -> bool:
    try:
        binary = collector.context.binaries.load(path)
        return _may_hold_nccl(binary) and binary.search(_PLUGIN_LOOKUP) is not None
    except (ElfError, Unreadable):
        return False  # the entry point that loads it reports that


def _may_hold_nccl(binary: Binary) -> bool:
    """Return whether a file's constant data is worth searching, which takes time."""
    if any(stem(name) in NCCL_STEMS for name in (binary.path, *binary.elf.needed)):
        return False
    if binary.defines(_NCCL_FUNCTION):
        return True

    # Most builds hide NCCL's symbols.
    if not any(name in binary.sections for name in _DEVICE_CODE_SECTIONS):
        return False
    return any(reference.name == _INTERFACE_FUNCTION for reference in binary.references)
