"""The native files of Python packages: which belong to the GPU or MPI stack, and what each was built with."""

from __future__ import annotations

import posixpath
import re
from typing import Iterator, NamedTuple

from envcheck.core.filesystem import FILE, Unreadable, within
from envcheck.core.formats.elf import ElfError
from envcheck.core.frameworks.ecosystem import (
    CUDA_LIBRARIES,
    NOT_EXTENSIONS,
    ROCM_LIBRARIES,
    STACK_LIBRARIES,
)
from envcheck.core.frameworks.registry import EXTENSION_HOSTS, FRAMEWORKS
from envcheck.core.loader.binaries import Binary
from envcheck.core.python.environment import PythonEnvironment

_VENDORS = re.compile(f"{CUDA_LIBRARIES}|{ROCM_LIBRARIES}")
_DEVICE_CODE = {".nv_fatbin": "cuda", "__nv_relfatbin": "cuda", ".hip_fatbin": "rocm"}
_VARIANT = re.compile(r"(cuda|cu|rocm|hip|xpu)[-_]?\d*|\d+")


class ExtensionFile(NamedTuple):
    path: str
    name: str  # below its folder of sys.path
    package: str

    @property
    def group(self) -> str:
        """The same for builds of one extension for several CUDA, ROCm or FFmpeg releases."""
        return _VARIANT.sub("#", self.name)


class Extensions:
    def __init__(self, site: PythonEnvironment) -> None:
        self._site = site
        self._binaries = site.context.binaries
        self._in_stack: dict[str, bool] = {}
        self.by_package: dict[str, list[ExtensionFile]] = {}
        for folder in site.folders:
            if folder != site.python.stdlib and not folder.endswith("/lib-dynload"):
                self._add(folder, folder)
        for place in site.importer.path.mapped.values():
            self.add_package(place)
        launch = site.context.launch
        with site.context.looking("libraries"):
            for marker in (
                site.tree.glob(launch.workdir, "*/__init__.py")
                if launch.kind != "node"
                and launch.workdir != "/"
                and site.importer.path.has_workdir
                else ()
            ):
                self.add_package(posixpath.dirname(marker))

    def add_package(self, folder: str) -> None:
        """One that is outside the folders of sys.path: editable, or in the working directory."""
        self._site.inventory.add(folder)
        real = self._site.tree.real(folder)
        if real is not None:
            self._add(posixpath.dirname(real), real)

    def of_stack(self, package: str) -> list[ExtensionFile]:
        return [native for native in self.by_package.get(package, []) if self.in_stack(native.path)]

    def in_stack(self, path: str) -> bool:
        """Whether a file has device code or links the stack, itself or through its package's own libraries."""
        if path not in self._in_stack:
            self._in_stack[path] = False  # libraries may need each other
            binary = self._binaries.get(path)
            self._in_stack[path] = (
                self._is_damaged(path)
                if binary is None
                else (
                    any(map(STACK_LIBRARIES.match, binary.elf.needed))
                    or bool(_device_code(binary))
                    or any(
                        self.in_stack(inner)
                        for name in binary.elf.needed
                        for inner in self._beside(name)
                    )
                )
            )
        return self._in_stack[path]

    def frameworks_of(self, path: str) -> tuple[str, ...]:
        """Those that must be imported before an extension, which has no path of its own to their libraries."""
        binary = self._binaries.get(path)
        needed = binary.elf.needed if binary else ()
        return tuple(
            f.module
            for f in FRAMEWORKS
            if f.links and any(re.match(f.links, name) for name in needed)
        )

    def traits(self, paths: list[str]) -> tuple[str, ...]:
        found: set[str] = set()
        for binary in filter(None, map(self._binaries.get, paths)):
            with self._site.context.looking("versions", binary.path):
                found.update(self._traits(binary))
        return tuple(sorted(found))

    def built_for_numpy1(self, path: str) -> bool:
        """NumPy 2's `import_array` tries the new name of its core module first; NumPy 1's knows only the old."""
        try:
            binary = self._binaries.load(path)
            imports = any(
                reference.name == "PyCapsule_GetPointer" for reference in binary.references
            )
            uses = imports and binary.search(rb"module compiled against ABI version") is not None
            return uses and binary.search(rb"numpy\._core\._multiarray_umath") is None
        except (ElfError, Unreadable):  # the replay reports the file
            return False

    def _traits(self, binary: Binary) -> Iterator[str]:
        names = [reference.name for reference in binary.references]
        yield from _device_code(binary)
        if binary.defines("PyInit_" + binary.name.partition(".")[0]):
            yield "python"
        for trait, libraries, symbols in (
            ("cuda", CUDA_LIBRARIES, r"_*cuda[A-Z]"),
            ("rocm", ROCM_LIBRARIES, r"_*hip[A-Z]"),
            ("nccl", r"lib[nr]ccl\.", r"nccl[A-Z]"),
            ("mpi", r"libmpi", r"MPI_[A-Z]"),
            *(
                (framework.package, framework.links, framework.symbols)
                for framework in EXTENSION_HOSTS
            ),
        ):
            if any(re.match(libraries, name) for name in binary.elf.needed) or any(
                map(re.compile(symbols).match, names)
            ):
                yield trait
        # A communication layer may link NCCL statically.
        is_of_layer = any(
            framework.is_communication_layer and framework.package in binary.path
            for framework in FRAMEWORKS
        )
        if is_of_layer and binary.search(rb"NCCL version|ncclCommInitRank"):
            yield "nccl"

    def _add(self, site: str, folder: str) -> None:
        inner = [other for other in self._site.folders if other != site and within(other, site)]
        for path in self._site.inventory.under(folder):
            name = path[len(site.rstrip("/")) + 1 :]
            *folders, file = name.split("/")
            package = folders[0] if folders else file.partition(".")[0]
            if not (
                file.endswith(".so") and package.isidentifier()
            ) or self._site.importer.prefers_another_build(path):
                continue
            has_backends = any(framework.package == package for framework in EXTENSION_HOSTS)
            vendors = (package == "nvidia" and folders[2:3] == ["lib"]) or (
                _VENDORS.match(file) and not has_backends
            )
            if (
                vendors
                or set(folders) & set(NOT_EXTENSIONS)
                or any(within(path, other) for other in inner)
            ):
                continue
            module = self._site.importer.find(package)
            if (
                module is None
                or path == module.path
                or any(within(path, place) for place in module.folders)
            ):
                natives = self.by_package.setdefault(package, [])
                natives += (
                    []
                    if any(native.path == path for native in natives)
                    else [ExtensionFile(path, name, package)]
                )

    def _is_damaged(self, path: str) -> bool:
        """What it linked is lost with it, so it counts. A linker script or a placeholder is no damage."""
        node = self._site.tree.stat(path)
        sizes = [line.size for _, line in self._site.distributions.claims.get(path, [])]
        if node is None or node.size in sizes:
            return False
        if node.kind != FILE:
            return True
        try:
            self._binaries.load(path)
        except ElfError as error:
            return "cut short" in str(error) or not node.size
        except Unreadable as error:
            self._site.context.miss("libraries", error.path, error.reason)
        return False

    def _beside(self, name: str) -> list[str]:
        """Where a package keeps its own libraries: in site-packages, or in its conda prefix."""
        prefix = self._site.python.prefix + "/lib"
        paths = self._site.inventory.named(name)
        return [
            p
            for p in paths
            if posixpath.dirname(p) == prefix or any(within(p, f) for f in self._site.folders)
        ][:1]


def _device_code(binary: Binary) -> list[str]:
    try:
        return [stack for section, stack in _DEVICE_CODE.items() if section in binary.sections]
    except (ElfError, Unreadable):  # the loader does not read sections
        return []
