"""One interpreter and what is installed for it."""

from __future__ import annotations

import posixpath
from typing import Iterable

from envcheck.core.components.packages import Packages
from envcheck.core.context import TargetContext
from envcheck.core.facts.builds import Build
from envcheck.core.facts.loading import Copy, Problem
from envcheck.core.facts.python import Distribution
from envcheck.core.filesystem import Unreadable, is_within
from envcheck.core.formats.elf import ElfError, ForeignElf
from envcheck.core.formats.sonames import stem
from envcheck.core.frameworks.registry import BY_PACKAGE
from envcheck.core.loader.inventory import Inventory
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.python.distributions import Distributions
from envcheck.core.python.importer import Importer
from envcheck.core.python.interpreter import Interpreter
from envcheck.core.python.module_files import check_init_function, identify_impostor
from envcheck.core.python.sys_path import SysPath


class PythonEnvironment:
    """An interpreter with its sys.path, its distributions and the builds of its frameworks."""

    def __init__(
        self,
        context: TargetContext,
        inventory: Inventory,
        packages: Packages,
        python: Interpreter,
        path: SysPath,
    ) -> None:
        self.context = context
        self.tree = context.tree
        self.inventory = inventory
        self.python = python
        self.directories = path.directories
        self.importer = Importer(context, python, path)

        self.distributions = Distributions(context)
        for directory in path.directories:
            self.distributions.read_directory(directory)
        self.distributions.add_packages_without_metadata(packages, python.prefix, path.directories)

        self.active_names = {distribution.name for distribution in self.distributions.active}
        self._owners: dict[str, list[Distribution]] = {}  # by top-level module
        for distribution in self.distributions.installed:
            for module in distribution.modules:
                self._owners.setdefault(module, []).append(distribution)

        self.builds = self._read_builds()

    def is_on_sys_path(self, path: str) -> bool:
        """Return whether a file is somewhere below a directory of sys.path."""
        return any(is_within(path, directory) for directory in self.directories)

    def find_siblings(self, package: str) -> set[str]:
        """Return a top-level package, and the others that its distributions install."""
        return {package}.union(*(owner.modules for owner in self._owners.get(package, ())))

    def find_active_owners(self, package: str) -> list[Distribution]:
        """Return the distributions of a top-level package that no other copy hides."""
        return [owner for owner in self._owners.get(package, ()) if owner.active]

    def find_wheel_library(self, pattern: str, wheels: Iterable[str] = ("*",)) -> str | None:
        """Return the first library of this pattern in NVIDIA's wheels, or in the named ones."""
        subdirectories = []
        for wheel in wheels:
            subdirectories.append(f"nvidia/{wheel}/lib")
            if wheel != "*":
                subdirectories.append(f"{wheel}/lib")

        for directory in self.directories:
            for subdirectory in subdirectories:
                paths = self.tree.glob(directory, f"{subdirectory}/{pattern}")
                if paths:
                    return paths[0]
        return None

    def find_installed_library(self, name: str, near: str) -> str | None:
        """Return a library that Python code could open by its path.

        The package at `near` comes first, then NVIDIA's wheels, then any other package.
        """
        if not stem(name):
            return None

        paths = self.inventory.find_by_name(name)
        for path in paths:
            if not path.startswith(near):
                continue

            is_near = is_within(path, near) or posixpath.dirname(path) == near + ".libs"
            if is_near and self._is_real_library(path):
                return path

        installed = filter(self._is_real_library, filter(self.is_on_sys_path, paths))
        return self.find_wheel_library(name) or next(installed, None)

    def open_native_file(self, simulation: LoadSimulation, path: str) -> None:
        """Open a native file of a package, or fail if its name is for another Python."""
        misfit = self.importer.explain_misfit(path)
        if misfit:
            simulation.record_problems(_make_invalid_problem(path, misfit))
        else:
            simulation.open_package_file(path)

    def open_for_import(self, simulation: LoadSimulation, path: str, module: str) -> None:
        """Open a native file without which `import module` fails."""
        if not self.importer.explain_misfit(path):
            reason = self._explain_wrong_kind(path, simulation.process.search.machine)
            if reason:
                simulation.files.append(self.tree.realpath(path) or path)
                simulation.record_problems(_make_invalid_problem(path, reason))
                return

        self.open_native_file(simulation, path)
        extension = simulation.process.by_name.get(path)
        if extension is None or simulation.problems:
            return

        loaded = [mapped.binary for mapped in extension.closure()]
        problem = check_init_function(path, loaded, self.python.release)

        # A framework also opens some of its files as plain libraries, which need no such function.
        if problem is not None and path in self.importer.follow_static_imports(module).extensions:
            simulation.record_problems(problem)

    def _is_real_library(self, path: str) -> bool:
        return "/stubs/" not in path and self.context.binaries.get(path) is not None

    def _read_builds(self) -> dict[str, Build]:
        builds = {}
        for package, framework in BY_PACKAGE.items():
            with self.context.gap_on_error("distributions"):
                directory = self.importer.find_package_directory(package)
                if directory is None:
                    continue

                build = framework.read_build(self.tree, directory)
                if build is not None:
                    builds[build.framework] = build

        return builds

    def _explain_wrong_kind(self, path: str, machine: str) -> str:
        """Say what a file is, if no library for this machine. The loader's own words would not."""
        try:
            built_for = self.context.binaries.load(path).machine
        except Unreadable:  # the simulation reports the file
            return ""
        except ForeignElf as error:
            return str(error)
        except ElfError:
            return identify_impostor(self.tree, path)

        if built_for == machine:
            return ""
        return f"built for {built_for}"


def _make_invalid_problem(path: str, reason: str) -> Problem:
    return Problem(
        kind="invalid", consumer=path, name=path, provider=Copy(path, "path"), detail=reason
    )
