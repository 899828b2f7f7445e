"""The native files of Python packages: which belong to the stack, and what each was built with.

The stack is the GPU's libraries and MPI.
"""

from __future__ import annotations

import posixpath
import re
from typing import Iterator, NamedTuple

from envcheck.core.facts.loading import Use
from envcheck.core.facts.python import Distribution
from envcheck.core.filesystem import FILE, Unreadable, is_within
from envcheck.core.formats.elf import ElfError, TruncatedElf
from envcheck.core.formats.sonames import is_private
from envcheck.core.frameworks.ecosystem import (
    CUDA_LIBRARIES,
    NON_EXTENSION_DIRECTORIES,
    ROCM_LIBRARIES,
    VENDOR_PACKAGE,
)
from envcheck.core.frameworks.registry import BY_PACKAGE, EXTENSION_HOSTS, FRAMEWORKS
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.stack_code import StackCode, Uses, list_device_code
from envcheck.core.python.environment import PythonEnvironment

_VENDOR_LIBRARY = re.compile(f"{CUDA_LIBRARIES}|{ROCM_LIBRARIES}")

# A file has a trait if it links a library of the first pattern, or uses a symbol of the second.
_TRAITS = (
    ("cuda", CUDA_LIBRARIES, r"_*cuda[A-Z]"),
    ("rocm", ROCM_LIBRARIES, r"_*hip[A-Z]"),
    ("nccl", r"lib[nr]ccl\.", r"nccl[A-Z]"),
    ("mpi", r"libmpi", r"MPI_[A-Z]"),
    *(
        (framework.package, framework.library_pattern, framework.symbol_pattern)
        for framework in EXTENSION_HOSTS
    ),
)


class ExtensionFile(NamedTuple):
    """A .so file in a Python package."""

    path: str
    name: str  # its path below its directory of sys.path
    package: str  # the top-level one


class Extensions:
    """The native files that one interpreter can import, by top-level package."""

    def __init__(self, environment: PythonEnvironment) -> None:
        self._environment = environment
        self._context = environment.context
        self._importer = environment.importer
        self._binaries = environment.context.binaries
        self._uses: dict[str, Uses] = {}
        self._added: set[str] = set()
        self._framework_packages = set().union(*map(environment.find_siblings, BY_PACKAGE))

        self.stack_code = StackCode(self._context, self._find_bundled_library)
        self.by_package: dict[str, list[ExtensionFile]] = {}

        for directory in environment.directories:
            if directory != environment.python.stdlib and not directory.endswith("/lib-dynload"):
                self._add_files(directory, root=directory)

        for directory in self._importer.path.mapped.values():
            self.add_package(directory)
        self._add_workdir_packages()

    def add_package(self, directory: str) -> None:
        """Add a package that may be outside sys.path: editable, or in the working directory."""
        self._environment.inventory.add(directory)

        real_path = self._context.tree.realpath(directory)
        if real_path is not None:
            self._add_files(real_path, root=posixpath.dirname(real_path))

    def list_stack_files(self, package: str) -> list[ExtensionFile]:
        """Return the files of a top-level package that belong to the stack."""
        files = self.by_package.get(package, [])
        return [item for item in files if self.find_uses(item) or self._is_damaged(item.path)]

    def find_uses(self, extension: ExtensionFile) -> Uses:
        """Return what a file, or a bundled library of it, holds, links or opens of the stack."""
        if extension.path not in self._uses:
            binary = self._binaries.get(extension.path)
            members = self.stack_code.list_with_bundled(binary) if binary else []

            uses: set[Use] = set()
            for member in members:
                linked = self.stack_code.find_linked(member)
                uses |= linked if member is binary else linked - {"kernels"}
                if self.counts_named_libraries(member, extension.package):
                    uses |= self.stack_code.find_opened(member)
            self._uses[extension.path] = frozenset(uses)

        return self._uses[extension.path]

    def find_bundled_uses(self) -> dict[Distribution, Uses]:
        """Return what each distribution's libraries outside its packages link of the stack.

        Plugins lie there, which only native code opens.
        """
        uses: dict[Distribution, Uses] = {}
        for path, claims in self._environment.distributions.claims.items():
            distribution, recorded = claims[0]
            is_outside = not recorded.path.partition("/")[0].isidentifier() and "/" in recorded.path
            if not is_outside or not self._framework_packages.isdisjoint(distribution.modules):
                continue

            binary = self._binaries.get(path)
            linked = self.stack_code.find_linked(binary) if binary else None
            if linked and distribution.active:
                uses[distribution] = uses.get(distribution, frozenset()) | linked

        return uses

    def counts_named_libraries(self, binary: Binary, package: str) -> bool:
        """Return whether the libraries that a file names tell what a package needs.

        What a framework opens is known. A vendor's library names others that it can do without,
        and so does a bundled copy of another project's, such as FFmpeg.
        """
        if package in self._framework_packages or _VENDOR_LIBRARY.match(binary.name):
            return False
        if is_private(binary.path) and package.lower() not in binary.name.lower():
            return False

        claims = self._environment.distributions.claims.get(binary.path, [])
        if any(VENDOR_PACKAGE.fullmatch(distribution.name) for distribution, _ in claims):
            return False
        return self._environment.is_on_sys_path(binary.path) or f"/{package}/" in binary.path

    def list_linked_frameworks(self, path: str) -> tuple[str, ...]:
        """Return the modules of the frameworks whose libraries an extension links.

        They must be imported first, because it has no search path of its own to those libraries.
        """
        binary = self._binaries.get(path)
        if binary is None:
            return ()

        return tuple(
            framework.module
            for framework in FRAMEWORKS
            if framework.library_pattern
            and _matches_any(framework.library_pattern, binary.elf.needed)
        )

    def read_traits(self, paths: list[str]) -> tuple[str, ...]:
        """Return the traits that any of these files has. `EntryPoint.traits` lists the kinds."""
        traits: set[str] = set()
        for binary in filter(None, map(self._binaries.get, paths)):
            with self._context.gap_on_error("versions", binary.path):
                traits.update(_iterate_traits(binary))

        return tuple(sorted(traits))

    def is_built_for_numpy1(self, path: str) -> bool:
        """Return whether a file has the `import_array` of NumPy 1.

        That of NumPy 2 tries the new name of its core module first, and this knows only the old.
        """
        try:
            binary = self._binaries.load(path)
            if not any(reference.name == "PyCapsule_GetPointer" for reference in binary.references):
                return False
            if not binary.has_text(b"module compiled against ABI version"):
                return False
            if binary.search(rb"numpy\.core\.(_multiarray_umath|multiarray)\0") is None:
                return False  # Rust's binding has the same message, and works with both
            return binary.search(rb"numpy\._core\._multiarray_umath") is None
        except (ElfError, Unreadable):  # the simulation reports the file
            return False

    def _add_workdir_packages(self) -> None:
        launch = self._context.launch
        if launch.kind == "node" or launch.workdir == "/" or not self._importer.path.has_workdir:
            return

        with self._context.gap_on_error("libraries"):
            for init_file in self._context.tree.glob(launch.workdir, "*/__init__.py"):
                self.add_package(posixpath.dirname(init_file))

    def _add_files(self, directory: str, root: str) -> None:
        """Add the extensions below a directory. Their names start at `root`."""
        inner_roots = [
            other
            for other in self._environment.directories
            if other != root and is_within(other, root)
        ]

        for path in self._environment.inventory.find_under(directory):
            extension = _parse_extension(path, root)
            if extension is None or self._importer.prefers_another_build(path):
                continue
            if not _may_be_extension(extension):
                continue
            if any(is_within(path, inner) for inner in inner_roots) or self._is_shadowed(extension):
                continue

            if path not in self._added:
                self._added.add(path)
                self.by_package.setdefault(extension.package, []).append(extension)

    def _is_shadowed(self, extension: ExtensionFile) -> bool:
        """Return whether `import` takes its top-level package from somewhere else."""
        module = self._importer.find(extension.package)
        if module is None or extension.path == module.path:
            return False
        return not any(is_within(extension.path, directory) for directory in module.directories)

    def _is_damaged(self, path: str) -> bool:
        """Return whether a file that is no ELF once was. A linker script or placeholder was not.

        What it linked is lost with it, so it may have been of the stack.
        """
        if self._binaries.get(path) is not None:
            return False

        node = self._context.tree.stat(path)
        claims = self._environment.distributions.claims.get(path, [])
        if node is None or any(recorded.size == node.size for _, recorded in claims):
            return False
        if node.kind != FILE:
            return True

        try:
            self._binaries.load(path)
        except ElfError as error:
            return isinstance(error, TruncatedElf) or not node.size
        except Unreadable as error:
            self._context.add_gap("libraries", error.path, error.reason)
        return False

    def _find_bundled_library(self, name: str) -> str | None:
        """Look for a library where packages keep theirs: on sys.path, or in the conda prefix."""
        prefix_lib = self._environment.python.prefix + "/lib"

        for path in self._environment.inventory.find_by_name(name):
            if posixpath.dirname(path) == prefix_lib or self._environment.is_on_sys_path(path):
                return path
        return None


def _parse_extension(path: str, root: str) -> ExtensionFile | None:
    """Return the record of a .so file below `root`, unless no import could reach it."""
    name = path[len(root.rstrip("/")) + 1 :]
    package, slash, _ = name.partition("/")
    if not slash:  # it is a top-level module itself
        package = name.partition(".")[0]

    if not name.endswith(".so") or not package.isidentifier():
        return None
    return ExtensionFile(path, name, package)


def _may_be_extension(extension: ExtensionFile) -> bool:
    """Return False for a vendor's library, and for a file in a directory of no extensions."""
    *directories, file_name = extension.name.split("/")
    if any(directory in NON_EXTENSION_DIRECTORIES for directory in directories):
        return False
    if extension.package == "nvidia" and directories[2:3] == ["lib"]:  # nvidia/<wheel>/lib
        return False

    # A framework's own backends may be named like a vendor's libraries.
    if any(framework.package == extension.package for framework in EXTENSION_HOSTS):
        return True
    return not _VENDOR_LIBRARY.match(file_name)


def _iterate_traits(binary: Binary) -> Iterator[str]:
    symbols = tuple(reference.name for reference in binary.references)

    yield from list_device_code(binary)
    if binary.defines("PyInit_" + binary.name.partition(".")[0]):
        yield "python"

    for trait, library_pattern, symbol_pattern in _TRAITS:
        if _matches_any(library_pattern, binary.elf.needed) or _matches_any(
            symbol_pattern, symbols
        ):
            yield trait

    # A communication layer may link NCCL statically.
    is_in_communication_layer = any(
        framework.is_communication_layer and framework.package in binary.path
        for framework in FRAMEWORKS
    )
    if is_in_communication_layer and binary.search(rb"NCCL version|ncclCommInitRank"):
        yield "nccl"


def _matches_any(pattern: str, names: tuple[str, ...]) -> bool:
    return any(map(re.compile(pattern).match, names))
