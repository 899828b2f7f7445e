"""The parts of each hwloc that find GPUs, built in or as plugins."""

from __future__ import annotations

import posixpath

from envcheck.core.facts.mpi import Hwloc, Plugin, Setting
from envcheck.core.filesystem import absolute
from envcheck.core.loader.binaries import Binary
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.mpi.data import HWLOC_BACKENDS
from envcheck.core.subjects.mpi.loaded import LoadedMpi, first_file, links, native, variable


def find_hwloc(collector: CollectorContext) -> tuple[Hwloc, ...]:
    loaded = [use.library.binary.path for use in collector.uses("libhwloc")]
    found = []
    for binary in native(collector, [*loaded, *collector.inventory.of_stem("libhwloc")]):
        with collector.context.looking("mpi", binary.path):
            found.append(_read(collector, binary))
    return tuple(found)


def _read(collector: CollectorContext, binary: Binary) -> Hwloc:
    context = collector.context
    listed = context.env.get("HWLOC_PLUGINS_PATH", posixpath.dirname(binary.path) + "/hwloc")
    folders = tuple(
        absolute(folder, context.launch.workdir) for folder in listed.split(":") if folder
    )
    backends = {}
    for name, backend in HWLOC_BACKENDS.items():
        excluded = _excluding(variable(context, "HWLOC_COMPONENTS"), name)
        plugin = first_file(context, folders, f"hwloc_{name}.so")
        if links(binary, backend.links) or (backend.text and binary.search(backend.text)):
            backends[name] = Plugin(binary.path, excluded=excluded)
        elif plugin is not None:
            backends[name] = LoadedMpi(collector, binary).plugin(plugin, excluded)
    return Hwloc(binary.path, folders, backends)


def _excluding(components: Setting | None, name: str) -> Setting | None:
    """ "-name" drops a backend, and "stop" drops all that were not named before it."""
    words = components.value.split(",") if components else []
    stopped = "stop" in words and name not in words[: words.index("stop")]
    return components if stopped or f"-{name}" in words else None
