"""Finds the file of an entry point's module, or the reason why there is none that can be used."""

from __future__ import annotations

import posixpath
import re
from dataclasses import replace

from envcheck.core.facts.loading import EntryPoint, Obstacle, obstacle_problem
from envcheck.core.frameworks.registry import BY_MODULE
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.python.environment import PythonEnvironment
from envcheck.core.python.module_files import check_kind, check_source
from envcheck.core.python.modules import Module

# Built into every CPython, without a PyInit function to tell them by
_ALWAYS_BUILT_IN = ("sys", "builtins", "marshal", "__main__")


class ModuleLocator:
    def __init__(
        self, environment: PythonEnvironment, interpreter: LoadSimulation, frameworks: list[str]
    ) -> None:
        """`frameworks` are the modules of the frameworks that are installed."""
        self._environment = environment
        self._context = environment.context
        self._tree = environment.tree
        self._importer = environment.importer
        self._interpreter = interpreter
        self._frameworks = frameworks

    def check_files(self, simulation: LoadSimulation, name: str) -> None:
        """Record the first problem that the kind, name or first bytes of a module's files show."""
        module = self._importer.find(name)
        if module is None:
            self._check_unusable_file(simulation, name)
            return

        for path in self._list_sources(module):
            with self._context.gap_on_error("distributions"):
                problem = check_source(self._tree, path, self._environment.python.release)
                if problem is not None:
                    simulation.record_problems(problem)
                    return

    def locate(self, entry: EntryPoint, simulation: LoadSimulation) -> EntryPoint:
        """Return an entry point with its module's file, or else with where it may be instead."""
        path = self._find_path(entry.name, simulation)
        if path is not None:
            return replace(entry, path=path)

        unseen = [gap.subject for gap in self._context.gaps if gap.topic == "distributions"]
        unseen += self._importer.path.opaque

        unknown = ""
        if unseen:
            unknown = f"it is not in any sys.path directory, but may come from {unseen[0]}"
        return replace(entry, near=self._find_out_of_reach(entry.name), unknown=unknown)

    def _check_unusable_file(self, simulation: LoadSimulation, name: str) -> None:
        path = self._importer.find_unusable(name)
        if path is None or self._is_built_in(name):
            return

        simulation.files.append(self._tree.realpath(path) or path)
        problem = check_kind(self._tree, path)
        if problem is None:
            reason = self._importer.explain_misfit(path)
            problem = obstacle_problem(
                Obstacle.OTHER_PYTHON, consumer=path, path=path, detail=reason
            )
        simulation.record_problems(problem)

    def _list_sources(self, module: Module) -> tuple[str, ...]:
        if module.name not in BY_MODULE:
            return self._importer.follow_static_imports(module.name).sources

        # Following a framework's imports would mean reading hundreds of files.
        if module.path.endswith((".py", ".pyc")):
            return (module.path,)
        return ()

    def _find_path(self, name: str, simulation: LoadSimulation) -> str | None:
        """Return the module's own file, or that of the parent or interpreter which provides it."""
        module = self._importer.find(name)
        if module is not None and (module.file or name not in BY_MODULE):
            return module.path

        parent_name, dot, child_name = name.rpartition(".")
        parent = self._importer.find(parent_name) if dot else None
        if parent is not None and (name in self._frameworks or self._may_make(parent, child_name)):
            return simulation.files[0] if simulation.files else parent.path

        if self._is_built_in(name):
            return self._environment.python.path
        return None

    def _may_make(self, parent: Module, child_name: str) -> bool:
        """Return whether a module's code may make a submodule, as `os` makes `os.path`."""
        if parent.is_extension:
            return True

        source = ""
        if parent.path.endswith(".py"):
            source = self._tree.text(parent.path) or ""
        return re.search(rf"\b{re.escape(child_name)}\b", source) is not None

    def _is_built_in(self, name: str) -> bool:
        if name in _ALWAYS_BUILT_IN:
            return True

        function = f"PyInit_{name}"
        return any(mapped.binary.defines(function) for mapped in self._interpreter.process.mapped)

    def _find_out_of_reach(self, name: str) -> tuple[str, ...]:
        """Return the packages and files of a module's name, on sys.path and in other Pythons."""
        relative = name.replace(".", "/")
        patterns = (f"{relative}/__init__.py", f"{relative}.py", f"{relative}.*so")
        directories = (
            *self._environment.directories,
            *self._environment.inventory.site_directories,
        )

        paths = []
        for directory in dict.fromkeys(directories):
            with self._context.gap_on_error("versions"):
                for pattern in patterns:
                    paths += self._tree.glob(directory, pattern)

        return tuple(map(_strip_init_file, paths))


def _strip_init_file(path: str) -> str:
    if path.endswith("/__init__.py"):
        return posixpath.dirname(path)
    return path
