"""Simulates the CUDA libraries that native code opens by name once it uses a GPU."""

from __future__ import annotations

from dataclasses import replace
from typing import Callable, List

from envcheck.core.formats.sonames import library_name
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.host_libraries import is_host_provided
from envcheck.core.loader.inventory import Inventory
from envcheck.core.loader.process import MappedFile
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.loader.stack_code import StackCode, classify_library

# Given a file and its sonames for one library, it tells whether other code provides one of them.
ProviderTest = Callable[[Binary, List[str]], bool]


class NamedLibraries:
    def __init__(self, stack_code: StackCode, inventory: Inventory) -> None:
        self._stack_code = stack_code
        self._inventory = inventory

    def open_all(
        self,
        simulation: LoadSimulation,
        counts: Callable[[Binary], bool],
        is_provided: ProviderTest | None = None,
    ) -> None:
        """Open what those files of a simulation name for which `counts` holds."""
        if simulation.problems:
            return  # it never gets that far

        paths = {library.copy.path for library in simulation.libraries}
        callers = [mapped for mapped in simulation.process.mapped if mapped.binary.path in paths]

        for caller in callers:
            if not counts(caller.binary):
                continue

            for sonames in self._list_choices(caller.binary):
                if self._open_first_found(simulation, caller, sonames):
                    continue
                if is_provided is None or not is_provided(caller.binary, sonames):
                    self._record_failure(simulation, caller, sonames)

    def _list_choices(self, caller: Binary) -> list[list[str]]:
        """Return the sonames that a file has for each library, the newest first.

        A name without a number makes no choice by itself, since code may complete it.
        """
        by_stem: dict[str, list[str]] = {}
        for soname in self._stack_code.list_named_libraries(caller):
            name = library_name(soname)
            is_toolkit = classify_library(soname) == "cuda" and not is_host_provided(soname)
            if name is not None and name.suffix and is_toolkit:
                by_stem.setdefault(name.stem, []).append(soname)

        return [sorted(sonames, reverse=True) for sonames in by_stem.values()]

    def _open_first_found(
        self, simulation: LoadSimulation, caller: MappedFile, sonames: list[str]
    ) -> bool:
        """Return whether the search finds one of a library's names."""
        for name in sonames:
            if simulation.can_find(name, caller):
                simulation.open(name, caller=caller, late=True)
                return True

        last_resort = sonames[0].partition(".so")[0] + ".so"
        named = self._stack_code.list_named_libraries(caller.binary)
        return last_resort in named and simulation.can_find(last_resort, caller)

    def _record_failure(
        self, simulation: LoadSimulation, caller: MappedFile, sonames: list[str]
    ) -> None:
        """Try the name that is installed off the search path, or else the newest."""
        first_new = len(simulation.problems)
        installed = list(filter(self._inventory.find_by_name, sonames))
        simulation.open((installed or sonames)[0], caller=caller, late=True)

        simulation.problems[first_new:] = [
            replace(problem, by_name=True) for problem in simulation.problems[first_new:]
        ]
