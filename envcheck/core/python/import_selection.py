"""Chooses the imports to check, and works out which frameworks a job would import before each."""

from __future__ import annotations

from fnmatch import fnmatchcase

from envcheck.core.facts.loading import Origin
from envcheck.core.facts.python import Distribution
from envcheck.core.frameworks.base import Framework
from envcheck.core.frameworks.registry import BY_MODULE, FRAMEWORKS, STANDS_FOR
from envcheck.core.python.environment import PythonEnvironment
from envcheck.core.python.extensions import Extensions

# Packages that careless distributions install beside their own
_NOT_IMPORTED = ("benchmarks", "docs", "examples", "scripts", "test", "tests", "tools")


class ImportSelection:
    """The installed frameworks, the packages with GPU or MPI code, and what the plan declares."""

    def __init__(self, environment: PythonEnvironment, extensions: Extensions) -> None:
        """Choose the imports. The files of the declared packages are added to `extensions`."""
        self._environment = environment
        self._importer = environment.importer
        self._extensions = extensions

        declared = [STANDS_FOR.get(name, name) for name in environment.context.plan.imports]
        self.declared = tuple(dict.fromkeys([*environment.context.job.imports, *declared]))
        self._add_declared_packages()

        # The modules of the installed frameworks, in the order of the registry
        self.frameworks = [
            framework.module for framework in FRAMEWORKS if self._is_installed(framework)
        ]

        # For each top-level package that comes with a framework, the first such framework
        self.framework_by_package: dict[str, str] = {}
        for module in self.frameworks:
            for package in environment.find_siblings(BY_MODULE[module].package):
                self.framework_by_package.setdefault(package, module)

        # Each module to check, with the reason
        self.origins = self._choose_modules()

    def list_prerequisites(self, name: str) -> tuple[str, ...]:
        """Return the installed frameworks that are imported before a module, or by it."""
        if name in BY_MODULE:
            wanted = set(BY_MODULE[name].imports_first)
        else:
            wanted = self._find_frameworks_used_by(name)

        return tuple(module for module in self.frameworks if module in wanted and module != name)

    def _find_frameworks_used_by(self, name: str) -> set[str]:
        static_imports = self._importer.follow_static_imports(name)

        frameworks = set()
        for package in (name.partition(".")[0], *static_imports.packages):
            if package in self.framework_by_package:
                frameworks.add(self.framework_by_package[package])

        for path in static_imports.extensions:
            frameworks.update(self._extensions.list_linked_frameworks(path))

        return frameworks

    def _add_declared_packages(self) -> None:
        for name in self.declared:
            package = self._importer.find(name.partition(".")[0])
            if package is not None:
                for directory in package.directories:
                    self._extensions.add_package(directory)

    def _is_installed(self, framework: Framework) -> bool:
        needed_modules = [
            self._importer.find(name) for name in (framework.package, *framework.imports_first)
        ]
        directory = self._importer.find_package_directory(framework.package)

        if not framework.only_with:
            return directory is not None or self._has_distribution(framework.package)
        if directory is None or not all(needed_modules):
            return False

        pattern = f"{directory}/{framework.only_with}"
        if any(fnmatchcase(path, pattern) for path in self._environment.distributions.claims):
            return True  # the file was installed, even if it is gone
        return bool(self._environment.tree.glob(directory, framework.only_with))

    def _has_distribution(self, package: str) -> bool:
        return any(
            not distribution.editable and _is_build_of(package, distribution)
            for distribution in self._environment.distributions.active
        )

    def _choose_modules(self) -> dict[str, Origin]:
        origins: dict[str, Origin] = {}
        for name in self.frameworks:
            origins[name] = "discovered" if BY_MODULE[name].incidental else "core"

        for name in self._extensions.by_package:
            if self._extensions.list_stack_files(name):
                for package in self._list_importing_packages(name):
                    origins[package] = "discovered"

        for name in self.declared:
            origins.setdefault(name, "declared")

        return origins

    def _list_importing_packages(self, name: str) -> list[str]:
        """Return the packages through which a job reaches the extensions of a top-level name."""
        module = self._importer.find(name)
        if module and module.directories:
            candidates = [name]
        else:
            # An extension at the top level, such as flash_attn's, is reached through a package of
            # its distribution.
            candidates = sorted(self._environment.find_siblings(name))

        packages = []
        for package in candidates:
            if self._importer.find_package_directory(package) is None:
                continue
            if package not in self.framework_by_package and package not in _NOT_IMPORTED:
                packages.append(package)

        return packages


def _is_build_of(package: str, distribution: Distribution) -> bool:
    """Return whether a distribution is a build of a package, as onnxruntime-gpu is of onnxruntime.

    An uninstall of the CPU build takes the other's files along, and leaves only its metadata.
    """
    if distribution.name == package:
        return True
    return distribution.name.startswith(package + "-") and package in distribution.modules
