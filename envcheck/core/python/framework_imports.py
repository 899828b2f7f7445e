"""Simulates what a framework loads when it is imported, and when it first uses a GPU."""

from __future__ import annotations

import posixpath
from fnmatch import fnmatchcase
from typing import Mapping, Sequence

from envcheck.core.facts.loading import Problem, Route
from envcheck.core.facts.python import Build
from envcheck.core.frameworks.base import Framework
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.process import Mapped
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.python.environment import PythonEnvironment


def replay_import(
    site: PythonEnvironment, replay: LoadSimulation, framework: Framework, folder: str
) -> None:
    framework.prepare_import(FrameworkImport(site, replay, framework, folder))

    for pattern in framework.loads:
        for path in _own_files(
            site, replay, folder, pattern, required=pattern == framework.only_with
        ):
            site.open_for_import(replay, path, framework.module)


def replay_first_use(
    site: PythonEnvironment, replay: LoadSimulation, framework: Framework, folder: str
) -> None:
    """Open what a framework opens once it turns to the GPU, which no import on a machine without one shows."""
    simulation = FrameworkImport(site, replay, framework, folder)
    prefers_wheels = framework.prefers_wheels(simulation)

    def find_fallback(name: str) -> str | None:
        wheel = site.wheel_library(name) if prefers_wheels or framework.preload_call else None
        return wheel or framework.find_elsewhere(simulation, name)

    with replay.process.falling_back_on(find_fallback):
        needed = [
            path
            for pattern in framework.needs
            for path in _own_files(site, replay, folder, pattern, late=True)
        ]
        if needed and not _open_shared_files(site, replay, framework, folder):
            return  # the rest would only lack their symbols

        for path in needed:
            replay.open_own(path, late=True)

        build = site.builds.get(framework.package)
        if build is None:
            return

        opener = _opener(site, replay, framework, folder) if build.opens else None
        for name in (*build.opens, *framework.optional_libraries(build)):
            wheel = (
                site.wheel_library(name)
                if prefers_wheels and name not in replay.process.by_name
                else None
            )
            if wheel:
                replay.open(wheel, caller=opener, via="package", late=True, by=folder)
            elif name in build.opens or replay.finds(name, opener):
                replay.open(name, caller=opener, late=True, by=folder)


def _open_shared_files(
    site: PythonEnvironment, replay: LoadSimulation, framework: Framework, folder: str
) -> bool:
    """Open the files that a framework shares with its others, and return whether they all loaded."""
    known_problems = len(replay.problems)

    for pattern in framework.shares:
        for path in _own_files(site, replay, folder, pattern, late=True):
            replay.open_own(path, share=True, late=True)
        if len(replay.problems) > known_problems:
            return False

    return True


def _own_files(
    site: PythonEnvironment,
    replay: LoadSimulation,
    folder: str,
    pattern: str,
    required: bool = False,
    late: bool = False,
) -> list[str]:
    """Builds differ in which files they have, so one is missing only if it was installed, or is the point."""
    paths = site.tree.glob(folder, pattern)
    paths = _usable_builds(site, paths)
    recorded = [
        path for path in site.distributions.claims if fnmatchcase(path, f"{folder}/{pattern}")
    ]
    if not paths and (recorded or required):
        detail = "installed" if recorded else "unbuilt"
        replay.fail(
            Problem(
                "missing", folder, (*recorded, f"{folder}/{pattern}")[0], lazy=late, detail=detail
            )
        )
    return paths


def _usable_builds(site: PythonEnvironment, paths: list[str]) -> list[str]:
    """Return the files that this interpreter would take. If there is none, one of the others stands for all."""
    importer = site.importer
    usable = [
        path
        for path in paths
        if not importer.misfit(path) and not importer.prefers_another_build(path)
    ]
    return usable or paths[:1]


def _opener(
    site: PythonEnvironment, replay: LoadSimulation, framework: Framework, folder: str
) -> Mapped | None:
    for path in site.tree.glob(folder, framework.opener)[-1:] if framework.opener else ():
        replay.open_own(posixpath.normpath(path), late=True)
        return next(
            (mapped for mapped in replay.process.mapped if mapped.binary.path == replay.files[-1]),
            None,
        )
    return None


class FrameworkImport:
    """The `ImportSimulation` that a framework's module is handed. That protocol describes each method."""

    def __init__(
        self, site: PythonEnvironment, replay: LoadSimulation, framework: Framework, directory: str
    ) -> None:
        self._site = site
        self._replay = replay
        self._framework = framework

        self.tree = site.tree
        self.env: Mapping[str, str] = site.context.env
        self.directory = directory
        self.builds: Mapping[str, Build] = site.builds
        self.prefixes: Sequence[str] = [
            prefix for prefix in (site.python.venv, site.python.prefix) if prefix
        ]

    def find_module(self, name: str) -> str | None:
        module = self._site.importer.find(name)
        return module.path if module else None

    def usable_extensions(self, pattern: str) -> list[str]:
        return _usable_builds(self._site, self.tree.glob(self.directory, pattern))

    def wheel_library(self, pattern: str, wheels: Sequence[str] = ("*",)) -> str | None:
        return self._site.wheel_library(pattern, wheels)

    def finds(self, name: str) -> bool:
        return self._replay.finds(name)

    def would_load(self, name: str) -> bool:
        return self._replay.would_load(name)

    def was_seen(self, path: str) -> bool | None:
        if self._replay.seen is None:
            return None
        return self.tree.real(path) in self._replay.seen

    def loaded(self, only_global: bool = False) -> list[Binary]:
        process = self._replay.process
        return [
            mapped.binary for mapped in (process.global_scope if only_global else process.mapped)
        ]

    def open(
        self, name: str, via: Route | None = None, blame_package: bool = False
    ) -> Binary | None:
        self._replay.open(name, via=via, by=self.directory if blame_package else "")

        mapped = self._replay.process.by_name.get(name)
        return mapped.binary if mapped else None

    def open_global(self, path: str) -> None:
        self._replay.open_own(path, share=True)

    def open_extension(self, path: str, is_imported_by_name: bool = True) -> None:
        if is_imported_by_name:
            self._site.open_for_import(self._replay, path, self._framework.module)
        else:
            self._site.open_own(self._replay, path)

    def fail_unbuilt(self, path: str) -> None:
        self._replay.fail(Problem("missing", self.directory, path, detail="unbuilt"))
