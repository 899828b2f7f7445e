"""Finds the programs and plugins with GPU or MPI code, which no import or command names."""

from __future__ import annotations

import posixpath
import re
from typing import Iterable

from envcheck.core.components.packages import Packages
from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import EntryPoint, Use
from envcheck.core.filesystem import FILE, is_within
from envcheck.core.formats.metadata import normalise_name
from envcheck.core.formats.sonames import stem
from envcheck.core.frameworks.ecosystem import VENDOR_PACKAGE
from envcheck.core.frameworks.registry import GPU_FRAMEWORKS
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.inventory import Inventory
from envcheck.core.loader.stack_code import StackCode, Uses
from envcheck.core.reach.conda import CondaPackage, list_conda_packages

MAX_PROGRAMS = 12  # of one package or directory, each with its own set of libraries

_SYSTEM_PROGRAMS = ("/usr/bin", "/usr/sbin", "/bin", "/sbin")
_SYSTEM_LIBRARIES = ("/usr/lib", "/usr/lib64", "/lib", "/lib64")
# In the path of a vendor's toolkit or of an MPI, whose tools are no job
_VENDOR_DIRECTORY = re.compile(
    r"/(cuda|nvidia|nsight|tensorrt|rocm|hpcx|amazon|intel|cray|ucx|ucc|(open|o)?mpi|mvapich)", re.I
)


class GpuPrograms:
    """The native GPU and MPI code outside Python's packages."""

    def __init__(
        self,
        context: TargetContext,
        inventory: Inventory,
        packages: Packages,
        python_prefix: str | None,
    ) -> None:
        self._context = context
        self._inventory = inventory
        self._packages = packages
        self.stack_code = StackCode(context, self._find_bundled_library)

        self._directories = self._list_program_directories()
        prefixes = [posixpath.dirname(directory) for directory in self._directories]
        if python_prefix:
            prefixes.append(python_prefix)
        self.conda = list_conda_packages(context, packages, prefixes)

    def find_uses(self, program: Binary, with_names: bool = True) -> Uses:
        """Return what a file, with the libraries that come with it, uses of the stack.

        Without `with_names`, libraries that are only opened by name do not count.
        """
        uses: set[Use] = set()
        for member in self.stack_code.list_with_bundled(program):
            uses |= self.stack_code.find_linked(member)
            if with_names and is_own_file(member, program):
                uses |= self.stack_code.find_opened(member)

        return frozenset(uses)

    def list_conda_jobs(
        self, entries: list[EntryPoint], is_followed: bool
    ) -> dict[CondaPackage, list[str]]:
        """Return the conda packages that count as the job's GPU or MPI code, with their files.

        If the job was followed, those are the ones that `entries` lead into. What a framework
        loads is judged with that framework.
        """
        of_frameworks = _list_paths(entry for entry in entries if entry.package in GPU_FRAMEWORKS)
        reached = _list_paths(entry for entry in entries if entry.need != "none")

        chosen = {}
        for package in self.conda:
            if not package.is_built_on_the_stack:
                continue

            files = package.list_files(self._context)
            is_reached = not is_followed or not reached.isdisjoint(files)
            if is_reached and of_frameworks.isdisjoint(files):
                chosen[package] = files

        return chosen

    def select_programs(self, files: list[str]) -> list[str]:
        """Return those of a conda package's files that are programs with GPU or MPI code."""
        in_bin = [
            path for path in files if posixpath.basename(posixpath.dirname(path))[:3] == "bin"
        ]
        return self._select_distinct(path for path in in_bin if self._uses_stack(path))

    def list_on_path(self, with_system: bool) -> list[str]:
        """Return the programs on PATH with GPU or MPI code, but for conda's and the vendors'."""
        conda_prefixes = {package.prefix for package in self.conda}

        programs = []
        for directory in self._directories:
            if posixpath.dirname(directory) in conda_prefixes or _VENDOR_DIRECTORY.search(
                directory
            ):
                continue
            if directory in _SYSTEM_PROGRAMS and not with_system:
                continue

            with self._context.gap_on_error("versions"):
                entries = self._context.tree.entries(directory)
                paths = [f"{directory}/{name}" for name, kind in entries.items() if kind == FILE]
                programs += self._select_distinct(filter(self._is_job_on_path, paths))

        return programs

    def _is_job_on_path(self, path: str) -> bool:
        if not self._uses_stack(path) or self._is_of_vendors_wheel(path):
            return False
        return self._packages.find_owner(path, VENDOR_PACKAGE.pattern) is None

    def _is_of_vendors_wheel(self, path: str) -> bool:
        """Return whether a program came with a wheel of MPI or of a toolkit."""
        tree = self._context.tree
        directory, name = posixpath.split(path)
        prefix = posixpath.dirname(directory)

        for metadata in tree.glob(prefix, "lib*/python3*/*-packages/*.dist-info"):
            distribution = normalise_name(posixpath.basename(metadata).partition("-")[0])
            if VENDOR_PACKAGE.fullmatch(distribution):
                record = tree.text(f"{metadata}/RECORD") or ""
                if f"/bin/{name}," in record:
                    return True

        return False

    def _uses_stack(self, path: str) -> bool:
        binary = self._context.binaries.get(path)
        if binary is None or not binary.elf.interpreter:
            return False

        # Searching all of the system's programs for names would take seconds.
        is_of_system = posixpath.dirname(path) in _SYSTEM_PROGRAMS
        return bool(self.find_uses(binary, with_names=not is_of_system))

    def _select_distinct(self, paths: Iterable[str]) -> list[str]:
        """Return one program for each set of libraries. The others would fail in the same way."""
        distinct: dict[tuple[str, ...], str] = {}
        for path in paths:
            needed = sorted(self._context.binaries.load(path).elf.needed)
            distinct.setdefault((posixpath.dirname(path), *needed), path)

        return list(distinct.values())[:MAX_PROGRAMS]

    def _list_program_directories(self) -> list[str]:
        """Return the directories on PATH and those of the job's programs, without links."""
        directories = []
        with self._context.gap_on_error("versions"):
            programs = (*self._context.job.programs, *self._context.plan.commands)
            paths = filter(None, map(self._context.which, programs))
            for directory in (*self._context.path_directories(), *map(posixpath.dirname, paths)):
                directories.append(self._context.tree.realpath(directory))

        return list(dict.fromkeys(filter(None, directories)))

    def _find_bundled_library(self, name: str) -> str | None:
        for path in self._inventory.find_by_name(name):
            if not any(is_within(path, directory) for directory in _SYSTEM_LIBRARIES):
                return path
        return None


def is_own_file(binary: Binary, program: Binary) -> bool:
    """Return whether the libraries that a file names say something about a program.

    Libraries such as FFmpeg's and hwloc name CUDA's in programs that never compute on a GPU.
    """
    project = stem(binary.path)[len("lib") :]
    return binary is program or (len(project) > 2 and project in program.name)


def _list_paths(entries: Iterable[EntryPoint]) -> set[str]:
    paths = set()
    for entry in entries:
        paths.add(entry.path or "")
        paths.update(library.copy.path for library in entry.libraries)

    return paths
