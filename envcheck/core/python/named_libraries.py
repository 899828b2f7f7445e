"""Simulates the CUDA libraries that a package's native code opens by name once it uses a GPU."""

from __future__ import annotations

import re
from dataclasses import replace

from envcheck.core.formats.sonames import library_name
from envcheck.core.loader.host_libraries import is_host_provided
from envcheck.core.loader.process import MappedFile
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.loader.stack_code import classify_library
from envcheck.core.python.environment import PythonEnvironment
from envcheck.core.python.extensions import Extensions

# In Python code, and among a file's constants: signs that NVIDIA's wheels are looked for
_CODE_FINDS_WHEELS = re.compile(r"""\bnvidia[./]|["']nvidia["']|pathfinder|\bimport nvidia""")
_FILE_FINDS_WHEELS = rb"nvidia/\w+/lib"


class NamedLibraries:
    def __init__(
        self, environment: PythonEnvironment, extensions: Extensions, imports: list[LoadSimulation]
    ) -> None:
        """`imports` are the processes of the imports so far, any of which the job may do first."""
        self._environment = environment
        self._extensions = extensions
        self._imports = imports

    def open_all(self, simulation: LoadSimulation, package: str, code: str) -> None:
        """Open what the files of a simulation name. `code` is what the package's import may run."""
        if not simulation.problems:  # or else it never gets that far
            self._open_names(simulation, package, code)

        # A library such as cuDNN opens its parts by name too.
        def find_in_wheels(name: str) -> str | None:
            is_preloaded = _CODE_FINDS_WHEELS.search(code)
            return self._environment.find_wheel_library(name) if is_preloaded else None

        with simulation.process.falling_back_on(find_in_wheels):
            simulation.open_parts()

    def _open_names(self, simulation: LoadSimulation, package: str, code: str) -> None:
        paths = {library.copy.path for library in simulation.libraries}
        callers = [mapped for mapped in simulation.process.mapped if mapped.binary.path in paths]

        for caller in callers:
            if self._extensions.counts_named_libraries(caller.binary, package):
                for sonames in self._list_choices(caller):
                    self._open_one_of(simulation, caller, sonames, code)

    def _list_choices(self, caller: MappedFile) -> list[list[str]]:
        """Return the sonames that a file has for each library, the newest first.

        A name without a number is left out: code completes it, or it is a last resort.
        """
        by_stem: dict[str, list[str]] = {}
        for soname in self._extensions.stack_code.list_named_libraries(caller.binary):
            name = library_name(soname)
            is_toolkit = classify_library(soname) == "cuda" and not is_host_provided(soname)
            if name is not None and name.suffix and is_toolkit:
                by_stem.setdefault(name.stem, []).append(soname)

        return [sorted(sonames, reverse=True) for sonames in by_stem.values()]

    def _open_one_of(
        self, simulation: LoadSimulation, caller: MappedFile, sonames: list[str], code: str
    ) -> None:
        findable = [name for name in sonames if simulation.can_find(name, caller)]
        if findable:
            simulation.open(findable[0], caller=caller, late=True)
            return
        if self._may_come_another_way(simulation, caller, sonames, code):
            return

        first_new = len(simulation.problems)
        installed = list(filter(self._environment.inventory.find_by_name, sonames))
        simulation.open((installed or sonames)[0], caller=caller, late=True)
        simulation.problems[first_new:] = [
            replace(problem, by_name=True) for problem in simulation.problems[first_new:]
        ]

    def _may_come_another_way(
        self, simulation: LoadSimulation, caller: MappedFile, sonames: list[str], code: str
    ) -> bool:
        """Return whether a library that the search does not find may be opened all the same."""
        last_resort = sonames[0].partition(".so")[0] + ".so"
        named = self._extensions.stack_code.list_named_libraries(caller.binary)
        if last_resort in named and simulation.can_find(last_resort, caller):
            return True

        if any(name in other.process.by_name for other in self._imports for name in sonames):
            return True

        if not any(map(self._environment.find_wheel_library, sonames)):
            return False
        return bool(_CODE_FINDS_WHEELS.search(code) or caller.binary.search(_FILE_FINDS_WHEELS))
