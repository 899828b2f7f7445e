"""Simulates how each NCCL opens its network plugins and libibverbs, in the process that has it."""

from __future__ import annotations

import posixpath
import re
from dataclasses import replace
from typing import Iterator

from envcheck.core.facts.rdma import Attempt, Libfabric, Network, Plugin, Verbs
from envcheck.core.filesystem import Unreadable
from envcheck.core.formats.elf import ElfError
from envcheck.core.loader.process import MappedFile
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.rdma.data import HPCX_DISABLE_VARIABLE, LIBFABRIC_MARKERS, NCCL_STEMS
from envcheck.core.subjects.rdma.dlopen import OpenResult, find_by_stem, open_first
from envcheck.core.subjects.rdma.linked_in import find_linked_in_uses
from envcheck.core.subjects.rdma.nccl import Nccl
from envcheck.core.subjects.rdma.verbs import examine_verbs

VERBS_SONAME = "libibverbs.so.1"
NCCL_SONAMES = ("libnccl.so.2", "librccl.so.1")


def find_networks(collector: CollectorContext) -> tuple[Network, ...]:
    """Return what NCCL finds in each entry point that loads it, or else by the default search."""
    all_uses = [*collector.find_library_uses(*NCCL_STEMS), *find_linked_in_uses(collector)]
    uses = [use for use in all_uses if use.entry.kind != "extension" or not use.entry.problems]

    networks = []
    for use in uses:
        network = _try_network(collector, use.simulation, use.library)
        networks.append(replace(network, entry=use.entry.label))

    # The facts may be checked against another matrix, which declares none of these entry points.
    if all(use.entry.origin == "declared" for use in uses):
        opened = open_first(collector.default_simulation, NCCL_SONAMES, caller=None)
        networks.append(_try_network(collector, opened.simulation, opened.library))

    return tuple(networks)


def _try_network(
    collector: CollectorContext, simulation: LoadSimulation, library: MappedFile | None
) -> Network:
    """Return what one NCCL finds, or else why that is not known."""
    path = library.binary.path if library else ""
    if simulation.unknown:
        return Network(library=path, unknown=simulation.unknown)

    try:
        network = _simulate_network(collector, simulation, Nccl(collector, library))
    except (ElfError, Unreadable) as error:
        return Network(library=path, unknown=str(error))
    return replace(network, library=path)


def _simulate_network(
    collector: CollectorContext, simulation: LoadSimulation, nccl: Nccl
) -> Network:
    plugins = tuple(
        _open_plugin(collector, simulation, nccl, names) for names in nccl.plugin_names()
    )

    opened = open_first(simulation, nccl.verbs_names(), caller=nccl.library)
    verbs = _examine_opened_verbs(collector, nccl, opened)
    hidden: tuple[Verbs, ...] = ()
    if opened.library is not None:
        hidden = tuple(_find_hidden_verbs(collector, nccl, simulation, opened.library))

    accepted_versions: tuple[int, ...] = ()
    if any(attempt.loads for plugin in plugins for attempt in plugin.attempts):
        accepted_versions = nccl.find_accepted_plugin_versions()

    return Network(
        title=nccl.kind.upper(),
        version=nccl.version,
        settings=nccl.settings,
        attempts=opened.attempts,
        verbs=verbs,
        hidden=hidden,
        plugins=plugins,
        accepts=accepted_versions,
        is_linked_in=nccl.is_linked_in,
    )


def _examine_opened_verbs(
    collector: CollectorContext, nccl: Nccl, opened: OpenResult
) -> Verbs | None:
    if opened.library is None:
        return None

    with_mlx5 = open_first(opened.simulation, nccl.mlx5_names(), caller=nccl.library).simulation
    return examine_verbs(collector, with_mlx5, opened.library, name=opened.attempts[-1].name)


def _find_hidden_verbs(
    collector: CollectorContext, nccl: Nccl, simulation: LoadSimulation, chosen: MappedFile
) -> Iterator[Verbs]:
    """Yield the copies of libibverbs in NCCL's search other than the one that it opens."""
    process = simulation.process
    requester = nccl.library.requester if nccl.library else process.program
    seen = {chosen.binary.identity}
    is_first = True

    for hit in process.search.find_hits(VERBS_SONAME, requester, process.program):
        if hit.binary is None:
            continue

        # The soname leads to the first copy. The others can be opened only by their paths.
        name = VERBS_SONAME if is_first else hit.opened_path
        is_first = False
        if hit.binary.identity in seen:
            continue
        seen.add(hit.binary.identity)

        opened = open_first(simulation, [hit.opened_path], caller=nccl.library)
        verbs = _examine_opened_verbs(collector, nccl, opened)
        if verbs is not None:
            yield replace(verbs, name=name, copy=hit.copy)


def _open_plugin(
    collector: CollectorContext, simulation: LoadSimulation, nccl: Nccl, names: list[str]
) -> Plugin:
    """Return the plugin that the first of these names leads to. With none, it is linked in."""
    if names:
        opened = open_first(simulation, names, caller=nccl.library)
    else:
        opened = _find_static_plugin(simulation)

    plugin = opened.library
    if plugin is None:
        return Plugin(opened.attempts)

    libraries = plugin.closure()
    versions = set()
    for library in libraries:
        versions.update(_list_plugin_versions(library))

    verbs = None
    libibverbs = find_by_stem(libraries, "libibverbs")
    if libibverbs is not None:
        name = libibverbs.library.name
        verbs = examine_verbs(collector, opened.simulation, libibverbs, name)

    libfabric = find_by_stem(libraries, "libfabric")
    return Plugin(
        attempts=opened.attempts,
        offers=tuple(sorted(versions)),
        links_verbs=libibverbs in plugin.needs,
        verbs=verbs,
        libfabric=_examine_libfabric(collector, libfabric) if libfabric else None,
        own_switch=plugin.binary.search(HPCX_DISABLE_VARIABLE) is not None,
    )


def _find_static_plugin(simulation: LoadSimulation) -> OpenResult:
    """Return the plugin for STATIC_PLUGIN, which NCCL looks up in the global scope."""
    for library in simulation.process.global_scope:
        if _list_plugin_versions(library):
            attempt = Attempt("STATIC_PLUGIN", copy=library.library.copy)
            return OpenResult((attempt,), simulation, library)

    return OpenResult((Attempt("STATIC_PLUGIN"),), simulation, library=None)


def _list_plugin_versions(library: MappedFile) -> list[int]:
    """Return each N for which a library defines ncclNetPlugin_vN."""
    mentioned = map(
        int, re.findall(rb"ncclNetPlugin_v(\d\d?)\0", library.binary.read_symbol_names())
    )
    return [version for version in mentioned if library.binary.defines(f"ncclNetPlugin_v{version}")]


def _examine_libfabric(collector: CollectorContext, libfabric: MappedFile) -> Libfabric:
    binary = libfabric.binary
    if not binary.search(rb"provider_path|FI_PROVIDER_PATH"):
        return Libfabric(binary.path)  # its providers cannot be told

    providers = [name for name in LIBFABRIC_MARKERS if _has_provider(collector, libfabric, name)]
    return Libfabric(binary.path, providers=tuple(providers))


def _has_provider(collector: CollectorContext, libfabric: MappedFile, name: str) -> bool:
    """Return whether a provider is compiled into libfabric, or is installed as a plugin."""
    binary = libfabric.binary
    if find_by_stem(libfabric.needs, f"lib{name}") or binary.search(LIBFABRIC_MARKERS[name]):
        return True
    if collector.inventory.find_by_stem(f"lib{name}-fi"):
        return True

    directories = collector.context.env.get("FI_PROVIDER_PATH", "").split(":")
    directories.append(posixpath.dirname(binary.path) + "/libfabric")
    for directory in filter(None, directories):
        if collector.context.tree.is_file(f"{directory.lstrip('@+')}/lib{name}-fi.so"):
            return True
    return False
