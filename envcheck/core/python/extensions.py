"""The native files of Python packages: which belong to the stack, and what each was built with.

The stack is the GPU's libraries and MPI.
"""

from __future__ import annotations

import posixpath
import re
from typing import Iterator, NamedTuple

from envcheck.core.filesystem import FILE, Unreadable, is_within
from envcheck.core.formats.elf import ElfError, TruncatedElf
from envcheck.core.frameworks.ecosystem import (
    CUDA_LIBRARIES,
    NON_EXTENSION_DIRECTORIES,
    ROCM_LIBRARIES,
    STACK_LIBRARIES,
)
from envcheck.core.frameworks.registry import EXTENSION_HOSTS, FRAMEWORKS
from envcheck.core.loader.binaries import Binary
from envcheck.core.python.environment import PythonEnvironment

_VENDOR_LIBRARY = re.compile(f"{CUDA_LIBRARIES}|{ROCM_LIBRARIES}")
_DEVICE_CODE_SECTIONS = {".nv_fatbin": "cuda", "__nv_relfatbin": "cuda", ".hip_fatbin": "rocm"}
# The part of a name that tells apart the builds of one extension, such as cuda121 or 6
_VARIANT = re.compile(r"(cuda|cu|rocm|hip|xpu)[-_]?\d*|\d+")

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

    @property
    def group(self) -> str:
        """A key shared by the builds of an extension for several CUDA, ROCm or FFmpeg releases."""
        return _VARIANT.sub("#", self.name)


class Extensions:
    """The native files that one interpreter can import, by top-level package."""

    def __init__(self, environment: PythonEnvironment) -> None:
        self._environment = environment
        self._context = environment.context
        self._importer = environment.importer
        self._binaries = environment.context.binaries
        self._in_stack: dict[str, bool] = {}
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
        return [extension for extension in files if self._is_in_stack(extension.path)]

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
            if binary.search(rb"module compiled against ABI version") is None:
                return False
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

            files = self.by_package.setdefault(extension.package, [])
            if all(known.path != path for known in files):
                files.append(extension)

    def _is_shadowed(self, extension: ExtensionFile) -> bool:
        """Return whether `import` takes its top-level package from somewhere else."""
        module = self._importer.find(extension.package)
        if module is None or extension.path == module.path:
            return False
        return not any(is_within(extension.path, directory) for directory in module.directories)

    def _is_in_stack(self, path: str) -> bool:
        if path not in self._in_stack:
            self._in_stack[path] = False  # libraries may need each other
            self._in_stack[path] = self._has_stack_code(path)
        return self._in_stack[path]

    def _has_stack_code(self, path: str) -> bool:
        """Return whether a file, or a bundled library of it, has device code or links the stack."""
        binary = self._binaries.get(path)
        if binary is None:
            return self._is_damaged(path)  # what it linked is lost with it, so it counts

        if any(map(STACK_LIBRARIES.match, binary.elf.needed)) or _list_device_code(binary):
            return True

        for name in binary.elf.needed:
            bundled = self._find_bundled_library(name)
            if bundled is not None and self._is_in_stack(bundled):
                return True
        return False

    def _is_damaged(self, path: str) -> bool:
        """Return whether a file that is no ELF once was. A linker script or placeholder was not."""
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

    yield from _list_device_code(binary)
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


def _list_device_code(binary: Binary) -> list[str]:
    """Return "cuda" or "rocm" for each section of a file that holds device code."""
    try:
        sections = binary.sections
    except (ElfError, Unreadable):  # the loader does not read sections
        return []
    return [stack for section, stack in _DEVICE_CODE_SECTIONS.items() if section in sections]
