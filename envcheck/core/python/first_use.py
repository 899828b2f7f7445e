"""Simulates what a package that is no framework opens once it uses a GPU."""

from __future__ import annotations

import re

from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.named_libraries import NamedLibraries
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.python.environment import PythonEnvironment
from envcheck.core.python.extensions import Extensions
from envcheck.core.reach.sources import search_sources

# In Python code, and among a file's constants: signs that NVIDIA's wheels are looked for
_CODE_FINDS_WHEELS = r"""\bnvidia[./]|["']nvidia["']|\bimport nvidia|\bpathfinder\b"""
_FILE_FINDS_WHEELS = rb"nvidia/\w+/lib"


class FirstUse:
    def __init__(
        self, environment: PythonEnvironment, extensions: Extensions, imports: list[LoadSimulation]
    ) -> None:
        """`imports` are the processes of the imports so far, any of which the job may do first."""
        self._environment = environment
        self._extensions = extensions
        self._imports = imports
        self._named_libraries = NamedLibraries(extensions.stack_code, environment.inventory)

    def simulate(self, simulation: LoadSimulation, package: str, code: str) -> None:
        """Open what the files of a simulation name. `code` is what the package's import may run."""

        def counts(binary: Binary) -> bool:
            return self._extensions.counts_named_libraries(binary, package)

        def find_in_wheels(name: str) -> str | None:
            path = self._environment.find_wheel_library(name)
            return path if path and self._may_preload_wheels(code) else None

        def is_provided(caller: Binary, sonames: list[str]) -> bool:
            if any(name in other.process.by_name for other in self._imports for name in sonames):
                return True
            if not any(map(self._environment.find_wheel_library, sonames)):
                return False
            return self._may_preload_wheels(code) or bool(caller.search(_FILE_FINDS_WHEELS))

        self._named_libraries.open_all(simulation, counts, is_provided)

        # A library such as cuDNN opens its parts by name too.
        with simulation.process.falling_back_on(find_in_wheels):
            simulation.open_parts()

    def _may_preload_wheels(self, code: str) -> bool:
        """Return whether a package's code, or the application, looks into NVIDIA's wheels."""
        if re.search(_CODE_FINDS_WHEELS, code):
            return True

        context = self._environment.context
        patterns = dict.fromkeys(("nvidia", "pathfinder"), _CODE_FINDS_WHEELS)
        return bool(search_sources(context, context.job.sources, patterns))
