"""Finds the libraries that were built against another release of the verbs libraries.

Only those that no entry point loads are looked at here.
"""

from __future__ import annotations

import posixpath
import re
from typing import Iterator

from envcheck.core.facts.loading import Problem
from envcheck.core.facts.rdma import Consumer, Network
from envcheck.core.formats.sonames import stem
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.rdma.data import TRANSPORT_MODULES, TRANSPORT_USERS, VERBS_LIBRARIES


def find_consumers(
    collector: CollectorContext, networks: tuple[Network, ...]
) -> Iterator[Consumer]:
    """Yield each such library that needs a symbol version which its verbs library lacks."""
    if not any(map(collector.inventory.find_by_stem, VERBS_LIBRARIES)):
        return

    loaded = {library.copy.path for entry in collector.entries for library in entry.libraries}
    already_checked = loaded | _list_failed_in_plugins(networks)
    empty_process = LoadSimulation(collector.context, collector.analyzer, None)

    for binary in _list_linking_verbs(collector):
        path = binary.path
        if path in already_checked:
            continue

        simulation = empty_process.fork()
        simulation.open(path)
        problems = [problem for problem in simulation.problems if _is_verbs_mismatch(problem, path)]
        if problems:
            is_in_use = _is_transport_module(path) and _is_reachable(collector, path, loaded)
            yield Consumer(path, problems=tuple(problems), transport=is_in_use)


def _list_failed_in_plugins(networks: tuple[Network, ...]) -> set[str]:
    """Return the libraries that already have a problem on record as part of an NCCL plugin."""
    paths: set[str] = set()
    for network in networks:
        for plugin in network.plugins:
            for attempt in plugin.attempts:
                paths.update(problem.consumer for problem in attempt.problems)
    return paths


def _list_linking_verbs(collector: CollectorContext) -> list[Binary]:
    """Return the libraries that link a verbs library, other than providers."""
    paths = [path for path in collector.inventory.paths if "-rdmav" not in path]
    if not collector.context.launch.at_rest:
        # A live system may hold a whole site's software, so only the transport modules are read.
        paths = list(filter(_is_transport_module, paths))

    binaries = dict.fromkeys(map(collector.context.binaries.get, paths))
    return [binary for binary in binaries if binary and _is_linked_to_verbs(binary)]


def _is_linked_to_verbs(binary: Binary) -> bool:
    return any(stem(name) in VERBS_LIBRARIES for name in binary.elf.needed)


def _is_verbs_mismatch(problem: Problem, path: str) -> bool:
    """Return whether the library at `path` needs a public symbol version that verbs lacks."""
    if problem.kind != "version" or problem.consumer != path:
        return False

    is_provider = any("_PRIVATE_" in version for version in problem.lacks)
    return stem(problem.name) in VERBS_LIBRARIES and not is_provider


def _is_transport_module(path: str) -> bool:
    return re.fullmatch(TRANSPORT_MODULES, stem(path)) is not None


def _is_reachable(collector: CollectorContext, module: str, loaded: set[str]) -> bool:
    """Return whether the job loads a library that opens transport modules, and may find this."""
    if not any(stem(library) in TRANSPORT_USERS for library in loaded):
        return False

    search = collector.default_simulation.process.search
    directories = set(map(posixpath.dirname, (*loaded, *search.cache.values())))
    directories.update(search.default_directories)
    directories.update(directory.path for directory in search.library_path())

    # A module lies in the directory of its library, or one below.
    module_directory = posixpath.dirname(module)
    candidates = {module_directory, posixpath.dirname(module_directory)}
    return not candidates.isdisjoint(map(collector.context.tree.realpath, directories))
