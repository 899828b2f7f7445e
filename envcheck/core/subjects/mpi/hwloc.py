"""Finds each hwloc and its backends for GPUs, whether they are built in or plugins."""

from __future__ import annotations

import posixpath

from envcheck.core.facts.mpi import Hwloc, Plugin, Setting
from envcheck.core.filesystem import absolute_path
from envcheck.core.loader.binaries import Binary
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.mpi.data import HWLOC_BACKENDS, HwlocBackend
from envcheck.core.subjects.mpi.loaded import LoadedLibrary
from envcheck.core.subjects.mpi.lookup import find_file, find_linked, read_native_binaries
from envcheck.core.subjects.mpi.settings import read_variable


def find_hwloc(collector: CollectorContext) -> tuple[Hwloc, ...]:
    """Return each copy of hwloc, starting with those that an entry point loads."""
    paths = [use.library.binary.path for use in collector.find_library_uses("libhwloc")]
    paths += collector.inventory.find_by_stem("libhwloc")

    copies = []
    for binary in read_native_binaries(collector, paths):
        with collector.context.gap_on_error("mpi", binary.path):
            copies.append(_read_hwloc(collector, binary))
    return tuple(copies)


def _read_hwloc(collector: CollectorContext, binary: Binary) -> Hwloc:
    context = collector.context
    plugin_path = context.env.get("HWLOC_PLUGINS_PATH", posixpath.dirname(binary.path) + "/hwloc")
    directories = tuple(
        absolute_path(directory, context.launch.workdir)
        for directory in plugin_path.split(":")
        if directory
    )
    components = read_variable(context, "HWLOC_COMPONENTS")

    backends = {}
    for name, backend in HWLOC_BACKENDS.items():
        excluded_by = components if _is_excluded(name, components) else None
        plugin = find_file(context, directories, f"hwloc_{name}.so")
        if _is_built_in(backend, binary):
            backends[name] = Plugin(binary.path, excluded=excluded_by)
        elif plugin is not None:
            backends[name] = LoadedLibrary(collector, binary).try_plugin(plugin, excluded_by)

    return Hwloc(binary.path, directories, backends)


def _is_built_in(backend: HwlocBackend, binary: Binary) -> bool:
    if find_linked(binary, backend.links):
        return True
    return bool(backend.marker and binary.search(backend.marker))


def _is_excluded(name: str, components: Setting | None) -> bool:
    """Return whether HWLOC_COMPONENTS drops a backend.

    "-name" drops one backend, and "stop" drops all that were not named before it.
    """
    if components is None:
        return False

    words = components.value.split(",")
    if f"-{name}" in words:
        return True
    return "stop" in words and name not in words[: words.index("stop")]
