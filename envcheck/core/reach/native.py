"""Simulates the job's native code outside Python: its commands, and the GPU code beside them."""

from __future__ import annotations

import posixpath
from dataclasses import replace
from functools import partial
from typing import Iterator, NamedTuple

from envcheck.core.components.packages import Packages
from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import EntryPoint, Need, Problem
from envcheck.core.facts.reach import Reach
from envcheck.core.formats.metadata import normalise_name
from envcheck.core.frameworks.ecosystem import LAUNCHERS, VENDOR_PACKAGE
from envcheck.core.frameworks.registry import GPU_FRAMEWORKS
from envcheck.core.job.commands import simulate_command, simulate_commands
from envcheck.core.kinds import GPU_STACKS
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.inventory import Inventory
from envcheck.core.loader.named_libraries import NamedLibraries
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.python.stack import PythonStack
from envcheck.core.reach.conda import CondaPackage
from envcheck.core.reach.conda_dependencies import find_unmet_dependencies
from envcheck.core.reach.plugin_paths import find_absent_plugin_paths
from envcheck.core.reach.plugins import Plugins
from envcheck.core.reach.programs import GpuPrograms, is_own_file


class WholeJob(NamedTuple):
    entries: list[EntryPoint]
    reach: Reach


def add_native_code(
    context: TargetContext, inventory: Inventory, packages: Packages, stack: PythonStack
) -> WholeJob:
    """Return Python's entry points and reach, completed by the programs and their plugins."""
    prefix = stack.environment.python.prefix if stack.environment else None
    programs = GpuPrograms(context, inventory, packages, python_prefix=prefix)
    native = _NativeCode(context, inventory, programs, stack)

    native.add_commands()
    native.add_libraries_of_application()
    in_conda = native.add_conda_packages()
    native.add_plugin_directories()

    # A node's PATH has a whole site's software.
    if not stack.reach.is_followed and context.launch.kind != "node":
        native.add_programs_on_path()

    top_packages = stack.reach.top_packages
    if not any(set(GPU_STACKS).intersection(entry.uses) for entry in native.entries):
        top_packages += tuple(_list_top_packages(programs))

    reach = replace(
        stack.reach,
        top_packages=top_packages,
        unmet_in_conda=tuple(find_unmet_dependencies(programs.conda, in_conda)),
        plugin_paths=tuple(find_absent_plugin_paths(context, native.entries)),
    )
    return WholeJob(native.entries, reach)


class _NativeCode:
    def __init__(
        self,
        context: TargetContext,
        inventory: Inventory,
        programs: GpuPrograms,
        stack: PythonStack,
    ) -> None:
        self._context = context
        self._programs = programs
        self._stack = stack
        self._plugins = Plugins(context, inventory, programs.stack_code)
        self._named_libraries = NamedLibraries(programs.stack_code, inventory)

        self.entries: list[EntryPoint] = []
        self._loaded: set[str] = set()  # the paths of all their libraries
        self._plugin_paths: set[str] = set()  # also of those that do not load
        self._commands: set[str | None] = set()  # the paths of their programs, without links

        for entry in stack.entries:
            self._add(entry)

    def add_commands(self) -> None:
        for entry in simulate_commands(self._context, self._stack.simulation):
            self._add_command(entry)

    def add_libraries_of_application(self) -> None:
        """Add the GPU libraries that the application opens by their paths, after its imports."""
        finished = self._stack.simulation.finished
        imports = [finished.get(("import", name)) for name in self._context.job.imports]
        *_, host = filter(None, [self._stack.simulation, *imports])

        with self._context.gap_on_error("libraries"):
            for plugin in self._plugins.find_in_application():
                self._add_plugin(plugin, host, owner=posixpath.dirname(plugin.path))

    def add_conda_packages(self) -> list[CondaPackage]:
        """Add the programs and plugins of the job's conda packages, and return those packages."""
        is_followed = self._stack.reach.is_followed
        roots = set(self._stack.reach.roots)
        in_job = [
            item for item in self._programs.conda if normalise_name(item.package.name) in roots
        ]

        with self._context.gap_on_error("libraries"):
            chosen = self._programs.list_conda_jobs(self.entries, is_followed)
            for package, files in chosen.items():
                if not is_followed:
                    self._add_programs(self._programs.select_programs(files))
                need: Need = "direct" if package.is_top else "optional"
                for plugin in self._plugins.select(files):
                    self._add_plugin(plugin, self._stack.simulation, package.package.name, need)
                in_job.append(package)

        return list(dict.fromkeys(in_job))

    def add_plugin_directories(self) -> None:
        """Add the GPU plugins of the libraries that the job's imports and commands load."""
        for entry in list(self.entries):
            host = self._stack.simulation.finished.get((entry.kind, entry.name))
            if host is None or entry.problems or entry.need not in ("direct", "required"):
                continue

            with self._context.gap_on_error("libraries"):
                self._add_plugins_in_turn(entry, host)

    def _add_plugins_in_turn(self, entry: EntryPoint, host: LoadSimulation) -> None:
        """Open an entry point's plugins in one process, since later ones link earlier ones."""
        plugins = self._plugins.find_in_plugin_directories(entry)
        names = {plugin.soname for plugin in plugins}
        plugins.sort(key=lambda plugin: len(names.intersection(plugin.elf.needed)))

        failed: set[str] = set()
        for plugin in plugins:
            if not failed.isdisjoint(plugin.elf.needed):
                continue

            process = self._add_plugin(plugin, host, entry.package or entry.name, entry.need)
            if process.problems:
                failed.add(plugin.soname)
            else:
                host = process

    def add_programs_on_path(self) -> None:
        # Beside a framework, the programs of the system's own packages are no job.
        has_framework = any(entry.package in GPU_FRAMEWORKS for entry in self.entries)
        self._add_programs(self._programs.list_on_path(with_system=not has_framework))

    def _add_programs(self, paths: list[str]) -> None:
        realpath = self._context.tree.realpath

        for path in paths:
            if realpath(path) in self._commands:
                continue

            name = posixpath.basename(path)
            is_on_path = realpath(self._context.which(name) or "/") == realpath(path)
            entry = EntryPoint(name if is_on_path else path, "command", "discovered", need="direct")
            self._add_command(simulate_command(self._context, self._stack.simulation, entry))

    def _add_command(self, entry: EntryPoint) -> None:
        """Add a command, with what it opens by name and with its backends."""
        if entry.path:
            self._commands.add(self._context.tree.realpath(entry.path))

        program = self._context.binaries.get(entry.path or "/")
        simulation = self._stack.simulation.finished.get(("command", entry.name))
        if program is None or simulation is None or entry.name in (*LAUNCHERS, "ssh"):
            self._add(entry)
            return

        with self._context.gap_on_error("libraries", program.path):
            self._named_libraries.open_all(simulation, partial(is_own_file, program=program))

        uses = tuple(sorted(self._programs.find_uses(program)))
        self._add(simulation.finish_entry(replace(entry, uses=uses)))

        if not simulation.problems:
            for plugin in self._plugins.find_backends(self.entries[-1]):
                self._add_plugin(plugin, simulation, owner=entry.name)

    def _add(self, entry: EntryPoint) -> None:
        self.entries.append(entry)
        self._loaded.update(library.copy.path for library in entry.libraries)

    def _add_plugin(
        self, plugin: Binary, host: LoadSimulation, owner: str, need: Need = "direct"
    ) -> LoadSimulation:
        """Add a library unless something has loaded it, and return `host` as it is after that."""
        if plugin.path in self._loaded or plugin.path in self._plugin_paths:
            return host

        self._plugin_paths.add(plugin.path)
        simulation = host.fork()
        simulation.open_package_file(plugin.path)
        simulation.problems[:] = [
            problem for problem in simulation.problems if not _is_left_to_its_host(problem)
        ]

        entry = EntryPoint(
            name=plugin.path,
            kind="extension",
            origin="discovered",
            path=plugin.path,
            package=owner,
            need=need,
            uses=tuple(sorted(self._programs.find_uses(plugin))),
            is_named=True,
        )
        self._add(simulation.finish_entry(entry))
        return simulation


def _is_left_to_its_host(problem: Problem) -> bool:
    """Return whether symbols of no known library are lacking. What opens a plugin may have them."""
    return problem.kind == "symbol" and not problem.name


def _list_top_packages(programs: GpuPrograms) -> Iterator[str]:
    for package in programs.conda:
        if package.is_top and not VENDOR_PACKAGE.fullmatch(package.package.name):
            yield package.label
