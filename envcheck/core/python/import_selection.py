"""Chooses the imports to check, and works out which frameworks a job would import before each."""

from __future__ import annotations

from collections import Counter
from fnmatch import fnmatchcase

from envcheck.core.facts.loading import Need, Origin
from envcheck.core.facts.python import Distribution
from envcheck.core.formats.metadata import normalise_name
from envcheck.core.frameworks.base import Framework
from envcheck.core.frameworks.registry import BY_MODULE, FRAMEWORKS, STANDS_FOR
from envcheck.core.loader.stack_code import Uses
from envcheck.core.python.environment import PythonEnvironment
from envcheck.core.python.extensions import ExtensionFile, Extensions
from envcheck.core.python.import_statements import list_with_parents
from envcheck.core.python.static_imports import read_import_time_code
from envcheck.core.python.variants import list_unchosen_packages
from envcheck.core.reach.packages import PackageReach

# Packages that careless distributions install beside their own
_NOT_IMPORTED = ("benchmarks", "docs", "examples", "scripts", "test", "tests", "tools")

MAX_DOUBTFUL = 10  # packages with no GPU code of their own that are imported for a requirement


class ImportSelection:
    """What the job and the plan name, the frameworks, and the GPU and MPI packages in reach."""

    def __init__(self, environment: PythonEnvironment, extensions: Extensions) -> None:
        """Choose the imports. The files of the declared packages are added to `extensions`."""
        self._environment = environment
        self._importer = environment.importer
        self._extensions = extensions
        self._distribution_names = {item.name for item in environment.distributions.active}
        self._owner_counts = Counter(
            module for item in environment.distributions.active for module in item.modules
        )
        self._namespaces: dict[str, bool] = {}
        self._code: dict[str, str] = {}

        # The packages that the user names, and the modules that the user or the job names
        asked = [STANDS_FOR.get(name, name) for name in environment.context.plan.imports]
        self.asked_packages = {name.partition(".")[0] for name in asked}
        job = environment.context.job
        self.declared = tuple(dict.fromkeys([*job.imports, *job.native_imports, *asked]))
        self._declared_packages = {name.partition(".")[0] for name in self.declared}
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

        # The modules through which a job reaches GPU or MPI code, with what that code uses
        self.gpu_modules = self._find_gpu_modules()
        self._unchosen = set(list_unchosen_packages(environment, list(self.gpu_modules)))

        self.reach = PackageReach(
            environment,
            stated=[*self.declared, *job.application],
            gpu_modules=[*self.frameworks, *self.gpu_modules],
        )

        # Each module to check, with the reason
        self.origins = self._choose_modules()

    def find_need(self, name: str) -> Need:
        """Return how much the job needs a module."""
        package = name.partition(".")[0]
        if package in self._unchosen and package not in self._declared_packages:
            return "none"

        need = self.reach.find_need(name)
        is_incidental = package in BY_MODULE and BY_MODULE[package].incidental
        return "optional" if is_incidental and need == "required" else need

    def is_stated(self, name: str) -> bool:
        """Return whether the user or the job names a module of the same top-level package."""
        return name.partition(".")[0] in self._declared_packages

    def is_of_application(self, name: str) -> bool:
        """Return whether a module is the job's own code, which is imported only if declared."""
        job = self._environment.context.job
        package = name.partition(".")[0]
        if package in self.asked_packages or package in self.framework_by_package:
            return False
        return name in job.native_imports or package in job.application

    def read_import_time_code(self, name: str) -> str:
        """Return the code that importing a module may run."""
        if name not in self._code:
            modules = self._list_importing_modules(name)
            sources = [read_import_time_code(self._importer, module) for module in modules]
            self._code[name] = "\n".join(sources)
        return self._code[name]

    def find_module(self, extension: ExtensionFile) -> str:
        """Return a file's top-level package, or its package within a shared namespace."""
        top_level, *below = extension.name.split("/")
        if len(below) < 2 or top_level in self.framework_by_package:
            return extension.package

        inner = f"{top_level}.{below[0]}"
        if self._is_namespace(top_level) and self._importer.find_package_directory(inner):
            return inner
        return extension.package

    def find_uses(self, name: str) -> Uses:
        """Return what the native files of a module's package use of the stack."""
        uses = [self.gpu_modules.get(module, ()) for module in list_with_parents(name)]
        return frozenset().union(*uses)

    def list_left_out(self) -> list[str]:
        """Return the packages with GPU or MPI code that nothing reaches."""
        left_out = [name for name in self.gpu_modules if self.reach.find_need(name) == "none"]
        return [name for name in left_out if name not in self.framework_by_package]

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

    def _is_namespace(self, name: str) -> bool:
        """Return whether a top-level package only holds others, such as those of several wheels."""
        if name not in self._namespaces:
            module = self._importer.find(name)
            is_empty = module is not None and not self._importer.read_source(module).strip()
            has_no_distribution = normalise_name(name) not in self._distribution_names
            is_shared = self._owner_counts[name] > 1
            self._namespaces[name] = (is_empty or is_shared) and has_no_distribution
        return self._namespaces[name]

    def _find_gpu_modules(self) -> dict[str, Uses]:
        modules: dict[str, Uses] = {}

        def add(name: str, uses: Uses) -> None:
            for module in self._list_importing_modules(name):
                modules[module] = modules.get(module, frozenset()) | uses

        for package in self._extensions.by_package:
            for extension in self._extensions.list_stack_files(package):
                add(self.find_module(extension), self._extensions.find_uses(extension))

        for distribution, uses in self._extensions.find_bundled_uses().items():
            for package in self._list_main_packages(distribution):
                add(package, uses)

        return modules

    def _list_main_packages(self, distribution: Distribution) -> list[str]:
        """Return the package that a distribution is named for, or else all that have extensions."""
        packages = [name for name in distribution.modules if name in self._extensions.by_package]
        named = [name for name in packages if normalise_name(name) == distribution.name]
        return [name for name in named or packages if not self._is_namespace(name)]

    def _list_importing_modules(self, name: str) -> list[str]:
        """Return the modules through which a job reaches the extensions of a package."""
        module = self._importer.find(name)
        if module and module.directories:
            return [name]

        # An extension at the top level, such as flash_attn's, is reached through a package of its
        # distribution.
        siblings = sorted(self._environment.find_siblings(name))
        return list(filter(self._importer.find_package_directory, siblings)) or [name]

    def _choose_modules(self) -> dict[str, Origin]:
        origins: dict[str, Origin] = {}
        for name in self.frameworks:
            # If the job shows no GPU code at all, it may well be replaced on the cluster.
            is_passed_over = self.reach.has_gpu_code and self.find_need(name) == "none"
            origins[name] = "discovered" if BY_MODULE[name].incidental or is_passed_over else "core"

        for name in self.gpu_modules:
            if name in self.framework_by_package or name in _NOT_IMPORTED:
                continue
            if self._importer.find_package_directory(name) and self.find_need(name) != "none":
                origins[name] = "discovered"

        for name in self.declared:
            origins.setdefault(name, "declared")

        # Many such requirements do no harm. Only the import tells.
        for distribution in self.reach.list_doubtful()[:MAX_DOUBTFUL]:
            for name in distribution.modules:
                is_main = normalise_name(name) == distribution.name
                if is_main and name not in self.framework_by_package and self._importer.find(name):
                    origins.setdefault(name, "discovered")

        return origins


def _is_build_of(package: str, distribution: Distribution) -> bool:
    """Return whether a distribution is a build of a package, as onnxruntime-gpu is of onnxruntime.

    An uninstall of the CPU build takes the other's files along, and leaves only its metadata.
    """
    if distribution.name == package:
        return True
    return distribution.name.startswith(package + "-") and package in distribution.modules
