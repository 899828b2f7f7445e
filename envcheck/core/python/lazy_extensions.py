"""Simulates the extensions that a package loads late, after its import.

Each is opened in its own copy of the process. A library that the package's Python code could have
opened first counts as found.
"""

from __future__ import annotations

import posixpath
from dataclasses import replace
from functools import partial
from typing import Callable, Iterator, Tuple

from envcheck.core.facts.loading import EntryPoint, Problem
from envcheck.core.formats.mangling import is_python_symbol
from envcheck.core.frameworks.registry import FRAMEWORKS
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.python.environment import PythonEnvironment
from envcheck.core.python.extensions import ExtensionFile, Extensions
from envcheck.core.python.first_use import FirstUse
from envcheck.core.python.import_selection import ImportSelection
from envcheck.core.python.variants import Variants, is_named_in

MAX_LISTED_VARIANTS = 8
MAX_SUPPLIERS = 200  # files of a package that are asked for a symbol

# How the names start of the extensions among which a framework's import chooses one
_CHOSEN_AT_IMPORT = tuple(
    f"{framework.package}/{framework.alternatives}"
    for framework in FRAMEWORKS
    if framework.alternatives
)

# It returns a new process to load an extension in, and the imports that this process has done.
HostFactory = Callable[[ExtensionFile], Tuple[LoadSimulation, Tuple[str, ...]]]


class LazyExtensions:
    def __init__(
        self,
        environment: PythonEnvironment,
        extensions: Extensions,
        selection: ImportSelection,
        imports: list[LoadSimulation],
        fork_host: HostFactory,
    ) -> None:
        """`imports` are the processes of all the imports. What they loaded is not opened again."""
        self._environment = environment
        self._binaries = environment.context.binaries
        self._extensions = extensions
        self._selection = selection
        self._fork_host = fork_host

        self._variants = Variants(environment, selection.read_import_time_code)
        self._first_use = FirstUse(environment, extensions, imports)
        self._suppliers: dict[str, list[str]] = {}
        self._definers: dict[tuple[str, str], list[str]] = {}

        self._imported_paths: set[str] = set()
        for simulation in imports:
            self._imported_paths.update(library.copy.path for library in simulation.libraries)
            self._imported_paths.update(simulation.files)

    def simulate(self, package: str) -> Iterator[EntryPoint]:
        """Yield the entry points of one package's files, except those that are loaded already."""
        loaded_paths: set[str] = set()

        for variants in self._variants.group(self._list_files(package)):
            unloaded = []
            for extension in variants:
                real_path = self._environment.tree.realpath(extension.path)
                if real_path not in self._imported_paths and real_path not in loaded_paths:
                    unloaded.append(extension)

            choice = self._variants.select(unloaded)
            candidates = filter(self._may_be_chosen, choice.files)
            entries = [self._simulate_file(extension) for extension in candidates]
            for entry in entries:
                loaded_paths.update(library.copy.path for library in entry.libraries)

            for entry in _select_reported(entries, is_one_loaded=len(unloaded) < len(variants)):
                first_few = variants[: MAX_LISTED_VARIANTS + 1]
                others = [variant.name for variant in first_few if variant.name != entry.name]
                yield replace(entry, variants=tuple(others), chosen_by=choice.variable)

    def _list_files(self, package: str) -> list[ExtensionFile]:
        """Return the files of a package that the job may load, in the order to open them in."""
        stack_files = set(self._extensions.list_stack_files(package))
        files = [
            extension
            for extension in self._extensions.by_package[package]
            if self._is_wanted(extension, is_of_stack=extension in stack_files)
        ]

        needed: set[str] = set()
        for extension in files:
            binary = self._binaries.get(extension.path)
            if binary:
                needed.update(binary.elf.needed)

        # What another extension needs comes last. It is then judged in that one's process, where it
        # inherits an RPATH.
        return sorted(files, key=lambda extension: posixpath.basename(extension.path) in needed)

    def _is_wanted(self, extension: ExtensionFile, is_of_stack: bool) -> bool:
        if extension.package in self._selection.framework_by_package:
            return is_of_stack and not extension.name.startswith(_CHOSEN_AT_IMPORT)

        if extension.package in self._selection.asked_packages:
            # If a declared package is only there for another Python, its import says so.
            return self._environment.importer.find(extension.package) is not None

        module = self._selection.find_module(extension)
        need = self._selection.find_need(module)
        if need == "none" or is_of_stack:
            return need != "none"

        is_entry_point = module in self._selection.gpu_modules or self._selection.is_stated(module)
        return is_entry_point and need != "optional" and self._is_named(extension)

    def _may_be_chosen(self, extension: ExtensionFile) -> bool:
        """Return False for a build for another release of a framework, which nothing selects.

        If the job itself imports its package, having no other build is a fault.
        """
        if not self._variants.is_for_other_host(extension):
            return True
        return self._selection.find_need(self._selection.find_module(extension)) == "direct"

    def _is_named(self, extension: ExtensionFile) -> bool:
        return is_named_in(self._read_code(extension), extension)

    def _read_code(self, extension: ExtensionFile) -> str:
        if extension.package in self._selection.framework_by_package:
            return ""  # what a framework loads is known
        return self._selection.read_import_time_code(self._selection.find_module(extension))

    def _simulate_file(self, extension: ExtensionFile) -> EntryPoint:
        root = extension.path[: -len(extension.name)]
        package_path = root + extension.name.partition("/")[0]
        find_fallback = partial(self._environment.find_installed_library, near=package_path)

        # A plugin takes its symbols from other libraries of its package, which are opened globally
        # first. Each round starts over with one more of them.
        suppliers: list[str] = []
        while True:
            simulation, after = self._fork_host(extension)
            with simulation.process.falling_back_on(find_fallback):
                for path in suppliers:
                    simulation.process.dlopen(path, share=True)
                self._environment.open_native_file(simulation, extension.path)

            supplier = self._find_supplier(extension.package, simulation.problems, tried=suppliers)
            if supplier is None:
                break
            suppliers.append(supplier)

        self._first_use.simulate(simulation, extension.package, self._read_code(extension))

        entry = EntryPoint(
            name=extension.name,
            kind="extension",
            origin="discovered",
            path=extension.path,
            package=extension.package,
            after=after,
            traits=self._extensions.read_traits([extension.path]),
            need=self._selection.find_need(self._selection.find_module(extension)),
            uses=tuple(sorted(self._extensions.find_uses(extension))),
            is_named=self._is_named(extension),
        )
        return simulation.finish_entry(entry)

    def _find_supplier(self, package: str, problems: list[Problem], tried: list[str]) -> str | None:
        """Return a file of the package that defines a missing symbol of no known library."""
        symbols: list[str] = []
        for problem in problems:
            if problem.kind == "symbol" and not problem.name:
                symbols += problem.lacks
        if not symbols:
            return None

        for symbol in symbols:
            for path in self._list_definers(package, symbol):
                if path not in tried:
                    return path
        return None

    def _list_definers(self, package: str, symbol: str) -> list[str]:
        """Return the files of a package that define a symbol, among the first of its files."""
        if (package, symbol) not in self._definers:
            self._definers[package, symbol] = [
                path for path in self._list_suppliers(package) if self._defines(path, symbol)
            ]
        return self._definers[package, symbol]

    def _list_suppliers(self, package: str) -> list[str]:
        """Return the files of a package that are asked for a symbol. Libraries come first."""
        if package not in self._suppliers:
            files = sorted(self._extensions.by_package[package], key=_is_named_like_a_module)
            self._suppliers[package] = [extension.path for extension in files[:MAX_SUPPLIERS]]
        return self._suppliers[package]

    def _defines(self, path: str, symbol: str) -> bool:
        binary = self._binaries.get(path)
        return binary is not None and binary.defines(symbol)


def _is_named_like_a_module(extension: ExtensionFile) -> bool:
    return not posixpath.basename(extension.path).startswith("lib")


def _select_reported(entries: list[EntryPoint], is_one_loaded: bool) -> list[EntryPoint]:
    """Return the variants that are for this stack. If none is, return the one that comes closest.

    `is_one_loaded` says that a further variant is loaded already, which excuses the rest.
    """
    fitting = [entry for entry in entries if not any(map(_is_for_another_stack, entry.problems))]
    if fitting or is_one_loaded:
        return fitting

    # Among equals, the one for the newest release is the last.
    return [min(reversed(entries), key=_count_distance)] if entries else []


def _is_for_another_stack(problem: Problem) -> bool:
    """Return whether a build needs a library that is absent, or functions of another Python."""
    if problem.kind == "symbol":
        return all(map(is_python_symbol, problem.lacks))
    return problem.kind == "missing" and not problem.lazy


def _count_distance(entry: EntryPoint) -> tuple[int, bool]:
    """Return how many of a variant's libraries are nowhere, and whether no other release is."""
    missing = [problem for problem in entry.problems if problem.kind == "missing"]
    nowhere = {problem.name for problem in missing if not problem.better}
    return len(nowhere), not any(problem.others for problem in missing)
