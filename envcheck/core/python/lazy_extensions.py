"""Extensions that a package loads late, each in its own copy of the process and with the benefit of the doubt."""

from __future__ import annotations

import posixpath
import re
from dataclasses import replace
from functools import partial
from typing import Callable, Iterator, Tuple

from envcheck.core.facts.loading import EntryPoint, Problem
from envcheck.core.formats.mangling import is_python_symbol
from envcheck.core.frameworks.registry import EXTENSION_HOSTS, FRAMEWORKS
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.python.environment import PythonEnvironment
from envcheck.core.python.extensions import ExtensionFile, Extensions
from envcheck.core.version import numbers

Host = Callable[[ExtensionFile], Tuple[LoadSimulation, Tuple[str, ...]]]


class Imported:
    """The files that the imports have loaded."""

    def __init__(self, imports: list[LoadSimulation]) -> None:
        self.paths = {library.copy.path for replay in imports for library in replay.libraries}
        self.paths.update(path for replay in imports for path in replay.files)

        # How the paths start of the extensions among which a framework has already chosen
        chosen_among = []
        for framework in FRAMEWORKS:
            start = f"/{framework.package}/{framework.alternatives}"
            if framework.alternatives:
                chosen_among += [
                    path.rpartition(start)[0] + start for path in self.paths if start in path
                ]
        self.chosen_among = tuple(chosen_among)


def replay_late(
    site: PythonEnvironment,
    extensions: Extensions,
    natives: list[ExtensionFile],
    host: Host,
    imported: Imported,
) -> Iterator[EntryPoint]:
    loaded: set[str] = set()
    needed = {name for native in natives for name in _needed(site, native)}
    groups: dict[str, list[ExtensionFile]] = {}
    # What another extension needs is judged in that one's process, where it inherits an RPATH.
    for native in sorted(natives, key=lambda native: posixpath.basename(native.path) in needed):
        if not native.path.startswith(imported.chosen_among):
            groups.setdefault(native.group, []).append(native)
    for group in groups.values():
        paths = ((native, site.tree.real(native.path)) for native in group)
        members = [
            native for native, path in paths if path not in imported.paths and path not in loaded
        ]
        entries = [
            _replay(site, extensions, native, host) for native in _for_this_stack(site, members)
        ]
        loaded.update(library.copy.path for entry in entries for library in entry.libraries)
        yield from _pick(
            entries, tuple(native.name for native in group), any_loaded=len(members) < len(group)
        )


def _needed(site: PythonEnvironment, native: ExtensionFile) -> tuple[str, ...]:
    binary = site.context.binaries.get(native.path)
    return binary.elf.needed if binary else ()


def _for_this_stack(site: PythonEnvironment, group: list[ExtensionFile]) -> list[ExtensionFile]:
    """Of builds for several CUDA or ROCm releases, those of the framework's major, the closest first."""
    build = next(
        filter(None, (site.builds.get(framework.package) for framework in EXTENSION_HOSTS)), None
    )
    if build is None or build.accelerator not in ("cuda", "rocm") or len(group) < 2:
        return group
    release = "".join(map(str, numbers(build.accelerator_version)[:2]))
    stack = "cuda|cu" if build.accelerator == "cuda" else "rocm|hip"
    major = "".join(map(str, numbers(build.accelerator_version)[:1]))
    fitting = [native for native in group if re.search(f"(?:{stack})[-_]?{major}", native.name)]
    return sorted(fitting, key=lambda native: release not in native.name) or group


def _pick(
    entries: list[EntryPoint], group: tuple[str, ...], any_loaded: bool
) -> Iterator[EntryPoint]:
    """A build whose libraries are absent is excused by one that finds them. If none does, one speaks for all."""
    lacking = [entry for entry in entries if any(map(_is_for_another_stack, entry.problems))]
    found = [entry for entry in entries if entry not in lacking]
    if not found and not any_loaded:
        found = sorted(
            lacking, key=lambda entry: not any(p.others or p.better for p in entry.problems)
        )[:1]
    for entry in found:
        yield replace(entry, variants=tuple(name for name in group if name != entry.name))


def _is_for_another_stack(problem: Problem) -> bool:
    """Whether a build needs a library that is absent, or functions of another Python."""
    return problem.kind == "missing" or (
        problem.kind == "symbol" and all(map(is_python_symbol, problem.lacks))
    )


def _replay(
    site: PythonEnvironment, extensions: Extensions, native: ExtensionFile, host: Host
) -> EntryPoint:
    folder = native.path[: -len(native.name)] + native.name.partition("/")[0]
    find_fallback = partial(site.installed_library, near=folder)
    helpers: list[str] = []
    while True:
        replay, after = host(native)
        with replay.process.falling_back_on(find_fallback):
            for helper in helpers:
                replay.process.dlopen(helper, share=True)
            site.open_own(replay, native.path)
        helper_found = _supplier(site, extensions, native, replay, helpers)
        if helper_found is None:
            break
        helpers.append(helper_found)
    with replay.process.falling_back_on(find_fallback):
        replay.open_parts()
    traits = extensions.traits([native.path])
    return replay.entry(
        EntryPoint(
            native.name,
            "extension",
            "discovered",
            native.path,
            native.package,
            after=after,
            traits=traits,
        )
    )


def _supplier(
    site: PythonEnvironment,
    extensions: Extensions,
    native: ExtensionFile,
    replay: LoadSimulation,
    tried: list[str],
) -> str | None:
    """A plugin takes its symbols from another library of its package, which is loaded globally first."""
    symbols = [
        name
        for problem in replay.problems
        if problem.kind == "symbol" and not problem.name
        for name in problem.lacks
    ]
    for other in extensions.by_package[native.package] if symbols else ():
        binary = site.context.binaries.get(other.path) if other.path not in tried else None
        if binary is not None and any(map(binary.defines, symbols)):
            return other.path
    return None
