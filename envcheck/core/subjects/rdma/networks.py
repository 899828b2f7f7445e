"""The plugins and the verbs that each NCCL would open."""

from __future__ import annotations

import posixpath
import re
from dataclasses import replace
from typing import Iterator

from envcheck.core.facts.rdma import Attempt, Libfabric, Network, Plugin, Verbs
from envcheck.core.filesystem import Unreadable
from envcheck.core.formats.elf import ElfError
from envcheck.core.loader.process import Mapped
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.rdma.data import LIBFABRIC_MARKS, OWN_SWITCH
from envcheck.core.subjects.rdma.nccl import Nccl
from envcheck.core.subjects.rdma.opening import Opened, named, open_first
from envcheck.core.subjects.rdma.verbs import examine_verbs

SONAME = "libibverbs.so.1"


def find_networks(collector: CollectorContext) -> tuple[Network, ...]:
    uses = [
        use
        for use in collector.uses("libnccl", "librccl")
        if use.entry.kind != "extension" or not use.entry.problems
    ]
    networks = [
        replace(_network(collector, use.replay, use.library), entry=use.entry.label) for use in uses
    ]
    if all(
        use.entry.origin == "declared" for use in uses
    ):  # another matrix may declare none of them
        opened = open_first(collector.default, ("libnccl.so.2", "librccl.so.1"), None)
        networks.append(_network(collector, opened.replay, opened.library))
    return tuple(networks)


def _network(
    collector: CollectorContext, replay: LoadSimulation, library: Mapped | None
) -> Network:
    network = Network(library=library.binary.path if library else "", unknown=replay.unknown)
    if network.unknown:
        return network
    try:
        nccl = Nccl(collector, library)
        plugins = tuple(_plugin(collector, replay, library, names) for names in nccl.plugin_names())
        opened = open_first(replay, nccl.verbs_names(), library)
        return replace(
            network,
            title=nccl.kind.upper(),
            version=nccl.version,
            settings=nccl.settings,
            attempts=opened.attempts,
            verbs=_verbs(collector, nccl, opened),
            hidden=tuple(_hidden(collector, nccl, replay, opened)),
            plugins=plugins,
            accepts=nccl.accepted_plugins()
            if any(a.loads for plugin in plugins for a in plugin.attempts)
            else (),
        )
    except (ElfError, Unreadable) as error:
        return replace(network, unknown=str(error))


def _verbs(collector: CollectorContext, nccl: Nccl, opened: Opened) -> Verbs | None:
    if opened.library is None:
        return None
    replay = open_first(opened.replay, nccl.mlx5_names(), nccl.library).replay
    return examine_verbs(collector, replay, opened.library, opened.attempts[-1].name)


def _hidden(
    collector: CollectorContext, nccl: Nccl, replay: LoadSimulation, opened: Opened
) -> Iterator[Verbs]:
    if opened.library is None:
        return
    process, seen = replay.process, {opened.library.binary.identity}
    caller = nccl.library.requester if nccl.library else process.program
    for index, hit in enumerate(
        each for each in process.search.hits(SONAME, caller, process.program) if each.binary
    ):
        if hit.binary and hit.binary.identity not in seen:
            seen.add(hit.binary.identity)
            verbs = _verbs(collector, nccl, open_first(replay, [hit.opened], nccl.library))
            yield from (
                [replace(verbs, name=hit.opened if index else SONAME, copy=hit.copy)]
                if verbs
                else []
            )


def _plugin(
    collector: CollectorContext, replay: LoadSimulation, nccl: Mapped | None, names: list[str]
) -> Plugin:
    opened = open_first(replay, names, nccl) if names else _linked_plugin(replay)
    if opened.library is None:
        return Plugin(opened.attempts)
    libraries = opened.library.closure()
    verbs, libfabric = named(libraries, "libibverbs"), named(libraries, "libfabric")
    return Plugin(
        opened.attempts,
        tuple(sorted({version for each in libraries for version in _offers(each)})),
        verbs in opened.library.needs,
        examine_verbs(collector, opened.replay, verbs, verbs.library.name) if verbs else None,
        _libfabric(collector, libfabric) if libfabric else None,
        opened.library.binary.search(OWN_SWITCH) is not None,
    )


def _linked_plugin(replay: LoadSimulation) -> Opened:
    """For STATIC_PLUGIN, NCCL looks in the global scope."""
    library = next((each for each in replay.process.global_scope if _offers(each)), None)
    return Opened(
        (Attempt("STATIC_PLUGIN", library.library.copy if library else None),), replay, library
    )


def _offers(library: Mapped) -> list[int]:
    versions = re.findall(rb"ncclNetPlugin_v(\d\d?)\0", library.binary.symbol_names())
    return [
        int(version)
        for version in versions
        if library.binary.defines(f"ncclNetPlugin_v{int(version)}")
    ]


def _libfabric(collector: CollectorContext, library: Mapped) -> Libfabric:
    binary = library.binary
    if not binary.search(rb"provider_path|FI_PROVIDER_PATH"):
        return Libfabric(binary.path)
    folders = (
        *collector.context.env.get("FI_PROVIDER_PATH", "").split(":"),
        posixpath.dirname(binary.path) + "/libfabric",
    )
    return Libfabric(
        binary.path,
        tuple(
            name
            for name, mark in LIBFABRIC_MARKS.items()
            if named(library.needs, f"lib{name}")
            or binary.search(mark)
            or collector.inventory.of_stem(f"lib{name}-fi")
            or any(
                collector.context.tree.is_file(f"{folder.lstrip('@+')}/lib{name}-fi.so")
                for folder in folders
                if folder
            )
        ),
    )
