"""Plans the processes of a rehearsal: what each imports, and which extensions it then loads."""

from __future__ import annotations

import posixpath
from typing import Iterator, Mapping, NamedTuple

from envcheck.core.frameworks.cuda_libraries import CUDA_SONAMES
from envcheck.core.frameworks.registry import BY_MODULE
from envcheck.core.python.environment import PythonEnvironment
from envcheck.core.python.extensions import ExtensionFile, Extensions
from envcheck.core.python.import_selection import ImportSelection
from envcheck.core.python.variants import Variants

MAX_EXTENSIONS = 200  # in one process


class PlannedExtension(NamedTuple):
    """An extension, of whose variants one is to load."""

    variants: list[str]  # the paths of all of them
    # Those that the package may choose here, each with its module, or "" for a plain library
    candidates: list[tuple[str, str]]


class PlannedProcess(NamedTuple):
    modules: tuple[str, ...]
    extensions: tuple[PlannedExtension, ...] = ()


class ProcessPlanner:
    def __init__(
        self, environment: PythonEnvironment, selection: ImportSelection, extensions: Extensions
    ) -> None:
        self._environment = environment
        self._selection = selection
        self._extensions = extensions
        self._variants = Variants(environment, selection.read_import_time_code)

    def plan(
        self, real_imports: Mapping[str, object], own: tuple[str, ...]
    ) -> list[PlannedProcess]:
        """Return the processes, or none if the job does not use CUDA.

        `real_imports` are the modules that may be imported, and `own` those that share a process.
        """
        reached = [name for name in real_imports if self._selection.find_need(name) != "none"]
        shared = [name for name in own if name in real_imports]

        # Plugins and ctypes reach CUDA from packages whose own files show nothing of it.
        may_use_cuda = bool(shared) and self._has_cuda_libraries()
        if not may_use_cuda and not any(map(self._uses_cuda, reached)):
            return []

        sequences = [self._with_prerequisites(shared)]

        # A framework needs no process of its own if another module imports it first.
        others = [self._with_prerequisites([name]) for name in reached if self._may_see_gpu(name)]
        for modules in sorted(others, key=len, reverse=True):
            if not any(modules[-1] in sequence for sequence in sequences):
                sequences.append(modules)

        return list(self._add_extensions(filter(None, sequences)))

    def _uses_cuda(self, name: str) -> bool:
        build = self._environment.builds.get(name.partition(".")[0])
        if build is not None and build.accelerator is not None:
            return build.accelerator == "cuda"
        return "cuda" in self._selection.find_uses(name)

    def _has_cuda_libraries(self) -> bool:
        names = [
            f"lib{name}.so.{number}"
            for major, numbers in CUDA_SONAMES.items()
            for name, number in (("cudart", numbers["cudart"]), ("nvrtc", major))
        ]
        return any(map(self._environment.inventory.find_by_name, names))

    def _may_see_gpu(self, name: str) -> bool:
        is_framework = name in BY_MODULE and BY_MODULE[name].uses_gpu
        return is_framework or bool(self._selection.find_uses(name) - {"mpi"})

    def _with_prerequisites(self, names: list[str]) -> tuple[str, ...]:
        modules: list[str] = []
        for name in names:
            module = self._environment.importer.find(name)
            is_extension = module is not None and module.is_extension
            if is_extension or len(names) == 1:
                modules += self._selection.list_prerequisites(name)
            modules.append(name)

        return tuple(dict.fromkeys(modules))

    def _add_extensions(self, sequences: Iterator[tuple[str, ...]]) -> Iterator[PlannedProcess]:
        """Give the extensions of each package to the first process that imports it."""
        done: set[str] = set()
        for modules in sequences:
            planned: list[PlannedExtension] = []
            for name in modules:
                packages = self._environment.find_siblings(name.partition(".")[0]) - done
                done |= packages
                for package in sorted(packages):
                    planned += self._plan_extensions(package)

            yield PlannedProcess(modules, tuple(planned[:MAX_EXTENSIONS]))

    def _plan_extensions(self, package: str) -> Iterator[PlannedExtension]:
        files = self._extensions.list_stack_files(package)
        files = [file for file in files if self._extensions.find_uses(file) - {"mpi", "rocm"}]

        for variants in self._variants.group(files):
            chosen = self._variants.select(variants).files
            candidates = [file for file in chosen if not self._variants.is_for_other_host(file)]
            yield PlannedExtension(
                variants=[file.path for file in variants],
                candidates=[(file.path, self._name_module(file)) for file in candidates],
            )

    def _name_module(self, file: ExtensionFile) -> str:
        directory, file_name = posixpath.split(file.name)
        name = file_name.partition(".")[0]

        binary = self._environment.context.binaries.get(file.path)
        if binary is None or not binary.defines(f"PyInit_{name}"):
            return ""
        return posixpath.join(directory, name).replace("/", ".")
