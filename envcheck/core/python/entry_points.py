"""Simulates the Python entry points: each chosen import, then the extensions that load late."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Iterator

from envcheck.core.facts.loading import EntryPoint
from envcheck.core.facts.reach import Reach
from envcheck.core.filesystem import Unreadable, is_within
from envcheck.core.formats.elf import ElfError
from envcheck.core.frameworks.registry import BY_MODULE
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.python.dependencies import find_missing_requirements, open_companions
from envcheck.core.python.environment import PythonEnvironment
from envcheck.core.python.extensions import ExtensionFile, Extensions
from envcheck.core.python.first_use import FirstUse
from envcheck.core.python.framework_imports import FrameworkImport
from envcheck.core.python.import_results import ImportResult
from envcheck.core.python.import_selection import ImportSelection
from envcheck.core.python.job_process import JobProcess
from envcheck.core.python.lazy_extensions import LazyExtensions
from envcheck.core.python.lost_files import add_lost_files
from envcheck.core.python.module_locator import ModuleLocator
from envcheck.core.python.static_imports import follow_into_other_packages
from envcheck.core.reach.summary import describe_reach
from envcheck.core.version import version_numbers


class PythonEntryPoints:
    """The imports and extensions of one interpreter, each simulated in a fork of its process."""

    def __init__(self, environment: PythonEnvironment, interpreter: LoadSimulation) -> None:
        self._environment = environment
        self._importer = environment.importer
        self._interpreter = interpreter

        self.extensions = Extensions(environment)
        self.selection = ImportSelection(environment, self.extensions)
        self._locator = ModuleLocator(environment, interpreter, self.selection.frameworks)
        self._has_numpy2 = _has_numpy2(environment)
        self.simulations: dict[str, LoadSimulation] = {}  # of the imports so far, by module
        self.job_process = JobProcess(environment, self.selection)

    def plan_real_imports(self) -> dict[str, tuple[str, ...]]:
        """Return each module to import for real, with those that a job would import before it."""
        plan: dict[str, tuple[str, ...]] = {}
        for name in self.selection.origins:
            if self.selection.is_of_application(name):
                continue

            module = self._importer.find(name)
            if module and module.is_extension:
                plan[name] = self.selection.list_prerequisites(name)
            else:
                plan[name] = ()

        return plan

    def simulate(self, results: dict[str, ImportResult]) -> list[EntryPoint]:
        """Return every entry point. `results` are those of the real imports, if any were run."""
        self._environment.context.progress("simulating the loader")

        entries = {}
        for name in self.job_process.sort(self.selection.origins):
            entries[name] = self._try_import(name, results.get(name))

        for name in self.job_process.imports:
            if self.job_process.is_changed_by_later_import(entries[name]):
                entries[name] = self._try_import(name, results.get(name))

        imports = [entries[name] for name in self.selection.origins]
        extensions = self._simulate_lazy_extensions()
        return add_lost_files(self._environment, self.selection.reach, [*imports, *extensions])

    def _try_import(self, name: str, result: ImportResult | None) -> EntryPoint:
        """Return the entry point of an import, which says so if it cannot be simulated."""
        entry = EntryPoint(
            name=name,
            kind="import",
            origin=self.selection.origins[name],
            package=name.partition(".")[0],
            probe=result.probe if result else None,
            need=self.selection.find_need(name),
            uses=tuple(sorted(self.selection.find_uses(name))),
        )
        try:
            return self._simulate_import(entry, result)
        except (ElfError, Unreadable) as error:
            return replace(entry, unknown=str(error))

    def describe_reach(self) -> Reach:
        """Return what the job reaches, beyond what the entry points show."""
        return describe_reach(self._environment, self.extensions, self.selection)

    def _simulate_lazy_extensions(self) -> Iterator[EntryPoint]:
        lazy_extensions = LazyExtensions(
            self._environment,
            self.extensions,
            self.selection,
            imports=list(self.simulations.values()),
            fork_host=self._fork_host,
        )
        for package in self.extensions.by_package:
            with self._environment.context.gap_on_error("libraries", package):
                yield from lazy_extensions.simulate(package)

    def fork_after(self, modules: tuple[str, ...]) -> LoadSimulation:
        """Return a new process in which these modules have been imported."""
        finished = [self.simulations[name] for name in modules if name in self.simulations]
        if not finished:
            return self._interpreter.fork()

        *earlier, last = finished
        simulation = last.fork()
        for other in earlier:
            for library in other.libraries:
                simulation.process.dlopen(library.copy.path)

        return simulation

    def _fork_for(self, entry: EntryPoint) -> LoadSimulation:
        """Return a new process as an import finds it."""
        simulation = self.fork_after(entry.after)
        self.job_process.start_import(entry.name, simulation)
        return simulation

    def _fork_host(self, extension: ExtensionFile) -> tuple[LoadSimulation, tuple[str, ...]]:
        """Return a new process to load an extension in, and the imports that it has done."""
        module = self.selection.find_module(extension)
        owner = self.selection.framework_by_package.get(module, module)
        linked = self.extensions.list_linked_frameworks(extension.path)

        frameworks = [name for name in self.selection.frameworks if name in (owner, *linked)]
        after = tuple(
            name for name in dict.fromkeys([*frameworks, owner]) if name in self.simulations
        )
        return self.fork_after(after), after

    def _simulate_import(self, entry: EntryPoint, result: ImportResult | None) -> EntryPoint:
        entry = replace(entry, after=self.selection.list_prerequisites(entry.name))
        simulation = self._fork_for(entry)
        simulation.observed_files = None
        if result is not None and result.maps is not None:
            simulation.observe(result.maps)

        framework_import = self._make_framework_import(entry.name, simulation)
        self._open_imported_files(simulation, entry, framework_import)

        simulation.add_observed_libraries()
        if result is not None and result.failed_library and result.probe.result != "driver":
            self._reproduce_failure(simulation, entry, result.failed_library)
        self.job_process.finish_import(entry.name, simulation)

        lacking = find_missing_requirements(self._environment, entry.name)
        if framework_import is not None and not lacking:
            framework_import.simulate_first_use()
        if framework_import is None and entry.uses:
            self._simulate_first_use(simulation, entry)
        else:
            simulation.open_parts()
        self.simulations[entry.name] = simulation

        entry = replace(
            entry,
            lacking=lacking,
            traits=self.extensions.read_traits(simulation.files),
            numpy1=self._find_built_for_numpy1(simulation),
        )
        return simulation.finish_entry(self._locator.locate(entry, simulation))

    def _make_framework_import(
        self, name: str, simulation: LoadSimulation
    ) -> FrameworkImport | None:
        """Return the import of a framework whose package is there, or None for any other module."""
        framework = BY_MODULE.get(name)
        if framework is None:
            return None

        directory = self._importer.find_package_directory(framework.package)
        if directory is None:
            return None
        return FrameworkImport(self._environment, simulation, framework, directory)

    def _open_imported_files(
        self,
        simulation: LoadSimulation,
        entry: EntryPoint,
        framework_import: FrameworkImport | None,
    ) -> None:
        """Open the native files that an import is predicted to open, and check its other files."""
        if framework_import is not None:
            find_fallback = partial(self._find_framework_library, frameworks=entry.after)
            with simulation.process.falling_back_on(find_fallback):
                framework_import.simulate_import()

        if not simulation.files and not simulation.problems:
            self._open_static_imports(simulation, entry)

        if not _was_really_imported(entry) and not simulation.problems:
            self._locator.check_files(simulation, entry.name)

        if framework_import is not None and not simulation.problems:
            open_companions(self._environment, simulation, entry.package)

        is_unproven = not _was_really_imported(entry) and not simulation.problems
        if is_unproven and framework_import is None and entry.name in self.selection.declared:
            self._check_other_packages(simulation, entry)

    def _check_other_packages(self, simulation: LoadSimulation, entry: EntryPoint) -> None:
        """Record why an extension does not load, of another package that the import leads to.

        One with GPU or MPI code is an entry point itself.
        """
        selection = self.selection

        def may_enter(package: str) -> bool:
            if package in selection.framework_by_package or package in selection.gpu_modules:
                return False
            return not selection.is_stated(package) and selection.find_need(package) != "none"

        own = self._importer.follow_static_imports(entry.name)
        reached = follow_into_other_packages(self._importer, entry.name, own, may_enter)
        for package, static_imports in reached.items():
            near = self._importer.find_package_directory(package) or ""
            find_fallback = partial(self._environment.find_installed_library, near=near)

            attempt = self._fork_for(entry)
            with attempt.process.falling_back_on(find_fallback):
                for path in static_imports.extensions:
                    self._environment.open_native_file(attempt, path)
            simulation.record_problems(*attempt.problems)
            self.job_process.add_indirect_loads(entry.name, attempt)

    def _simulate_first_use(self, simulation: LoadSimulation, entry: EntryPoint) -> None:
        frameworks = [name for name in self.selection.frameworks if name in self.simulations]
        imports = [self.simulations[name] for name in frameworks]
        code = self.selection.read_import_time_code(entry.name)

        first_use = FirstUse(self._environment, self.extensions, imports)
        first_use.simulate(simulation, entry.package, code)

    def _find_framework_library(self, name: str, frameworks: tuple[str, ...]) -> str | None:
        """Return the library of this name in one of the frameworks' packages.

        Their imports have loaded it, even where the simulation could not follow how.
        """
        directories = []
        for module in frameworks:
            directory = self._importer.find_package_directory(BY_MODULE[module].package)
            if directory:
                directories.append(directory)

        for path in self._environment.inventory.find_by_name(name):
            if any(is_within(path, directory) for directory in directories):
                return path
        return None

    def _open_static_imports(self, simulation: LoadSimulation, entry: EntryPoint) -> None:
        """Open the extensions that the sources of a module import without condition."""
        static_imports = self._importer.follow_static_imports(entry.name)
        package = self._importer.find(entry.package)
        if package is None:
            return

        package_path = package.directories[0] if package.directories else package.path

        # Python code often opens a library by path just before the extension that needs it.
        is_undeclared_source = (
            entry.name not in self.selection.declared and not package.is_extension
        )
        may_open_any_library = static_imports.loads_libraries or is_undeclared_source

        def find_fallback(name: str) -> str | None:
            path = self._environment.find_installed_library(name, near=package_path)
            if path:
                is_in_imported_package = not set(path.split("/")).isdisjoint(
                    static_imports.packages
                )
                if may_open_any_library or is_in_imported_package:
                    return path
            return self._find_framework_library(name, entry.after)

        # If the real import worked, what it did not load is no part of it.
        really_loaded = simulation.observed_files if _was_really_imported(entry) else None

        with simulation.process.falling_back_on(find_fallback):
            for path in static_imports.extensions:
                if really_loaded is None or self._environment.tree.realpath(path) in really_loaded:
                    self._environment.open_for_import(simulation, path, entry.name)

    def _reproduce_failure(self, simulation: LoadSimulation, entry: EntryPoint, name: str) -> None:
        """Simulate the load that failed in the real import, without any benefit of the doubt."""
        is_path = "/" in name
        real_path = self._environment.tree.realpath(name) if is_path else name
        if real_path in simulation.files and simulation.problems:
            return

        attempt = self._fork_for(entry)
        attempt.observe(tuple(simulation.observed_files or ()))
        attempt.add_observed_libraries()

        first_new = len(attempt.libraries)
        attempt.open(name, via="path" if is_path else None, by=entry.package)

        simulation.record_problems(*attempt.problems)
        new_libraries = attempt.libraries[first_new:]
        simulation.libraries += [
            library for library in new_libraries if library not in simulation.libraries
        ]

    def _find_built_for_numpy1(self, simulation: LoadSimulation) -> tuple[str, ...]:
        """Return an import's files on sys.path that are built for NumPy 1, if the job has 2."""
        if not self._has_numpy2:
            return ()

        paths = []
        for library in simulation.libraries:
            path = library.copy.path
            if library.late or not self._environment.is_on_sys_path(path):
                continue
            if self.extensions.is_built_for_numpy1(path):
                paths.append(path)

        return tuple(paths)


def _has_numpy2(environment: PythonEnvironment) -> bool:
    for distribution in environment.distributions.active:
        if distribution.name == "numpy":
            return version_numbers(distribution.version) >= (2,)
    return False


def _was_really_imported(entry: EntryPoint) -> bool:
    return entry.probe is not None and entry.probe.result == "ok"
