"""One interpreter and what is installed for it."""

from __future__ import annotations

import posixpath
from typing import Iterable, Iterator

from envcheck.core.components.packages import Packages
from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import Copy, Problem
from envcheck.core.facts.python import Build
from envcheck.core.filesystem import Unreadable, within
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
        self.folders = path.folders
        self.importer = Importer(context, python, path)
        self.distributions = Distributions(context)
        for folder in path.folders:
            self.distributions.read_folder(folder)
        self.distributions.add_undescribed(packages, python.prefix, path.folders)
        self._siblings: dict[str, list[tuple[str, ...]]] = {}
        for found in self.distributions.found:
            for module in found.modules:
                self._siblings.setdefault(module, []).append(found.modules)
        self.builds = {build.framework: build for build in self._read_builds()}

    def _read_builds(self) -> Iterator[Build]:
        for package, framework in BY_PACKAGE.items():
            with self.context.looking("distributions"):
                module = self.importer.find(package)
                if module is None or not (module.file and module.folders):
                    continue

                build = framework.read_build(self.tree, module.folders[0])
                if build is not None:
                    yield build

    def open_own(self, replay: LoadSimulation, path: str) -> None:
        """Load a native file of a package, if its name lets this Python."""
        misfit = self.importer.misfit(path)
        if misfit:
            replay.fail(Problem("invalid", path, path, Copy(path, "path"), detail=misfit))
        else:
            replay.open_own(path)

    def open_for_import(self, replay: LoadSimulation, path: str, module: str) -> None:
        """Load a native file without which `import module` fails."""
        if not self.importer.misfit(path):
            reason = self._explain_wrong_kind(path, replay.process.search.machine)
            if reason:
                replay.files.append(self.tree.real(path) or path)
                replay.fail(Problem("invalid", path, path, Copy(path, "path"), detail=reason))
                return

        self.open_own(replay, path)
        mapped = replay.process.by_name.get(path)
        if mapped is None or replay.problems:
            return

        # A framework also opens some of its files as plain libraries, which need no such function.
        problem = check_init_function(
            path, (each.binary for each in mapped.closure()), self.python.release
        )
        if problem is not None and path in self.importer.eager(module).extensions:
            replay.fail(problem)

    def _explain_wrong_kind(self, path: str, machine: str) -> str:
        """Say what a file is instead of a library for this machine, where the loader's own words would not."""
        try:
            built_for = self.context.binaries.load(path).machine
        except Unreadable:  # the replay reports the file
            return ""
        except ForeignElf as error:
            return str(error)
        except ElfError:
            return identify_impostor(self.tree, path)
        return "" if built_for == machine else f"built for {built_for}"

    def wheel_library(self, pattern: str, folders: Iterable[str] = ("*",)) -> str | None:
        """The first file that matches in NVIDIA's wheels."""
        places = [
            place
            for folder in folders
            for place in (f"nvidia/{folder}/lib", f"{folder}/lib")
            if place != "*/lib"
        ]
        return next(
            (
                path
                for site in self.folders
                for place in places
                for path in self.tree.glob(site, f"{place}/{pattern}")
            ),
            None,
        )

    def installed_library(self, name: str, near: str) -> str | None:
        """A file that Python code could open by path: in the package itself, in NVIDIA's wheels, or in another."""
        paths = [
            p
            for p in self.inventory.named(name)
            if self.context.binaries.get(p) and "/stubs/" not in p
        ]
        own = [
            path
            for path in paths
            if within(path, near) or posixpath.dirname(path) == near + ".libs"
        ]
        others = [path for path in paths if any(within(path, folder) for folder in self.folders)]
        return (
            next(iter(own), None) or self.wheel_library(name) or next(iter(others), None)
            if stem(name)
            else None
        )

    def siblings(self, package: str) -> set[str]:
        """The top-level packages that come with this one."""
        return {package}.union(*self._siblings.get(package, ()))
