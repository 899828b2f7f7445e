"""Libraries that were built against another release of the verbs libraries, and that no entry point loads."""

from __future__ import annotations

import posixpath
import re
from typing import Iterator

from envcheck.core.facts.rdma import Consumer, Network
from envcheck.core.formats.sonames import stem
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.rdma.data import TRANSPORT_MODULES, TRANSPORT_USERS, VERBS_LIBRARIES


def find_consumers(
    collector: CollectorContext, networks: tuple[Network, ...]
) -> Iterator[Consumer]:
    if not any(map(collector.inventory.of_stem, VERBS_LIBRARIES)):
        return
    loaded = {library.copy.path for entry in collector.entries for library in entry.libraries}
    attempts = [
        attempt for network in networks for plugin in network.plugins for attempt in plugin.attempts
    ]
    judged = loaded | {problem.consumer for attempt in attempts for problem in attempt.problems}
    empty = LoadSimulation(collector.context, collector.analyzer, None)
    for binary in _linking_verbs(collector):
        if binary.path in judged:
            continue
        trial = empty.fork()
        trial.open(binary.path)
        problems = tuple(
            problem
            for problem in trial.problems
            if (problem.kind, problem.consumer) == ("version", binary.path)
            and stem(problem.name) in VERBS_LIBRARIES
            and not any("_PRIVATE_" in version for version in problem.lacks)  # that is a provider
        )
        if problems:
            yield Consumer(
                binary.path,
                problems,
                _is_transport(binary.path) and _in_reach(collector, binary.path, loaded),
            )


def _linking_verbs(collector: CollectorContext) -> list[Binary]:
    """On a live system, whose software may be a whole site's, only the transport modules are opened."""
    at_rest = collector.context.launch.at_rest
    paths = [
        path
        for path in collector.inventory.paths
        if "-rdmav" not in path and (at_rest or _is_transport(path))
    ]
    binaries = dict.fromkeys(filter(None, map(collector.context.binaries.get, paths)))
    return [
        binary
        for binary in binaries
        if any(stem(name) in VERBS_LIBRARIES for name in binary.elf.needed)
    ]


def _is_transport(path: str) -> bool:
    return re.fullmatch(TRANSPORT_MODULES, stem(path)) is not None


def _in_reach(collector: CollectorContext, path: str, loaded: set[str]) -> bool:
    """Modules lie in the folder of their library, or one below."""
    if not any(stem(library) in TRANSPORT_USERS for library in loaded):
        return False
    search = collector.default.process.search
    folders = {*map(posixpath.dirname, (*loaded, *search.cache.values())), *search.default}
    folders.update(place.folder for place in search.library_path())
    own = posixpath.dirname(path)
    return not {own, posixpath.dirname(own)}.isdisjoint(map(collector.context.tree.real, folders))
