"""Simulates what a framework loads when it is imported, and when it first uses a GPU."""

from __future__ import annotations

import posixpath
from fnmatch import fnmatchcase
from typing import Mapping, Sequence

from envcheck.core.facts.builds import Build
from envcheck.core.facts.loading import Problem, Route
from envcheck.core.frameworks.base import Framework
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.process import MappedFile
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.python.environment import PythonEnvironment


class FrameworkImport:
    """One framework in one simulated process.

    It is also the `ImportSimulation` that the framework's module is handed.
    """

    def __init__(
        self,
        environment: PythonEnvironment,
        simulation: LoadSimulation,
        framework: Framework,
        directory: str,
    ) -> None:
        self._environment = environment
        self._simulation = simulation
        self._framework = framework

        python = environment.python
        self.tree = environment.tree
        self.env: Mapping[str, str] = environment.context.env
        self.directory = directory
        self.builds: Mapping[str, Build] = environment.builds
        self.prefixes: Sequence[str] = [prefix for prefix in (python.venv, python.prefix) if prefix]

    def simulate_import(self) -> None:
        """Open what the framework opens when it is imported."""
        self._framework.prepare_import(self)

        for pattern in self._framework.import_files:
            is_required = pattern == self._framework.only_with
            for path in self._find_files(pattern, is_required=is_required):
                self._environment.open_for_import(self._simulation, path, self._framework.module)

    def simulate_first_use(self) -> None:
        """Open what the framework opens once it turns to the GPU.

        No import on a machine without a GPU shows that.
        """
        framework = self._framework
        prefers_wheels = framework.prefers_wheels(self)

        def find_fallback(name: str) -> str | None:
            if prefers_wheels or framework.preload_call:
                in_wheel = self.wheel_library(name)
                if in_wheel:
                    return in_wheel
            return framework.find_elsewhere(self, name)

        with self._simulation.process.falling_back_on(find_fallback):
            needed = []
            for pattern in framework.first_use_files:
                needed += self._find_files(pattern, late=True)

            if needed and not self._open_shared_files():
                return  # the rest would only lack their symbols

            for path in needed:
                self._simulation.open_package_file(path, late=True)

            build = self.builds.get(framework.package)
            if build is not None:
                self._open_gpu_libraries(build, prefers_wheels)

    def _open_shared_files(self) -> bool:
        """Open the files that its other files take symbols from, and return whether all loaded."""
        problem_count = len(self._simulation.problems)

        for pattern in self._framework.shared_files:
            for path in self._find_files(pattern, late=True):
                self._simulation.open_package_file(path, share=True, late=True)
            if len(self._simulation.problems) > problem_count:
                return False

        return True

    def _open_gpu_libraries(self, build: Build, prefers_wheels: bool) -> None:
        """Open the libraries that a build opens by name. An optional one may be absent."""
        simulation = self._simulation
        opener = self._load_opener() if build.opens else None

        for name in (*build.opens, *self._framework.optional_libraries(build)):
            in_wheel = None
            if prefers_wheels and name not in simulation.process.by_name:
                in_wheel = self.wheel_library(name)

            if in_wheel:
                simulation.open(
                    in_wheel, caller=opener, via="package", late=True, by=self.directory
                )
            elif name in build.opens or simulation.can_find(name, opener):
                simulation.open(name, caller=opener, late=True, by=self.directory)

    def _load_opener(self) -> MappedFile | None:
        """Open and return the file that calls dlopen for those libraries, whose RPATH counts."""
        if not self._framework.opening_file:
            return None

        paths = self.tree.glob(self.directory, self._framework.opening_file)
        if not paths:
            return None

        self._simulation.open_package_file(posixpath.normpath(paths[-1]), late=True)
        real_path = self._simulation.files[-1]
        for mapped in self._simulation.process.mapped:
            if mapped.binary.path == real_path:
                return mapped
        return None

    def _find_files(
        self, pattern: str, *, is_required: bool = False, late: bool = False
    ) -> list[str]:
        """Return the framework's files of a pattern, and record a problem if one is missing.

        Builds differ in their files, so one is missing only if it was installed, or is required.
        """
        paths = self.usable_extensions(pattern)
        if paths:
            return paths

        full_pattern = f"{self.directory}/{pattern}"
        claims = self._environment.distributions.claims
        installed = [path for path in claims if fnmatchcase(path, full_pattern)]
        if installed:
            owner, _ = claims[installed[0]][0]
            self._fail_missing(installed[0], detail="installed", late=late, owner=owner.name)
        elif is_required:
            self._fail_missing(full_pattern, detail="unbuilt", late=late)
        return []

    def _fail_missing(self, path: str, *, detail: str, late: bool, owner: str = "") -> None:
        problem = Problem("missing", self.directory, path, lazy=late, detail=detail, owner=owner)
        self._simulation.record_problems(problem)

    # The methods of `ImportSimulation`, which describes each

    def find_module(self, name: str) -> str | None:
        module = self._environment.importer.find(name)
        return module.path if module else None

    def usable_extensions(self, pattern: str) -> list[str]:
        importer = self._environment.importer
        paths = self.tree.glob(self.directory, pattern)
        usable = [
            path
            for path in paths
            if not importer.explain_misfit(path) and not importer.prefers_another_build(path)
        ]

        # If the interpreter would take none, one of them stands for all.
        return usable or paths[:1]

    def wheel_library(self, pattern: str, wheels: Sequence[str] = ("*",)) -> str | None:
        return self._environment.find_wheel_library(pattern, wheels)

    def finds(self, name: str) -> bool:
        return self._simulation.can_find(name)

    def would_load(self, name: str) -> bool:
        return self._simulation.would_load(name)

    def was_seen(self, path: str) -> bool | None:
        if self._simulation.observed_files is None:
            return None
        return self.tree.realpath(path) in self._simulation.observed_files

    def loaded(self, only_global: bool = False) -> list[Binary]:
        process = self._simulation.process
        files = process.global_scope if only_global else process.mapped
        return [mapped.binary for mapped in files]

    def open(
        self, name: str, via: Route | None = None, blame_package: bool = False
    ) -> Binary | None:
        self._simulation.open(name, via=via, by=self.directory if blame_package else "")

        mapped = self._simulation.process.by_name.get(name)
        return mapped.binary if mapped else None

    def open_global(self, path: str) -> None:
        self._simulation.open_package_file(path, share=True)

    def open_extension(self, path: str, is_imported_by_name: bool = True) -> None:
        if is_imported_by_name:
            self._environment.open_for_import(self._simulation, path, self._framework.module)
        else:
            self._environment.open_native_file(self._simulation, path)

    def fail_unbuilt(self, path: str) -> None:
        self._fail_missing(path, detail="unbuilt", late=False)
