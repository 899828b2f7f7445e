"""What importing an installed module does, as far as its sources show."""

from __future__ import annotations

import re
from collections import deque
from typing import Callable, NamedTuple

from envcheck.core.python.import_statements import (
    list_import_time_imports,
    list_unconditional_imports,
    list_with_parents,
)
from envcheck.core.python.modules import Module, ModuleFinder

MAX_FOLLOWED_MODULES = 300  # of one package
MAX_FOLLOWED_PACKAGES = 100

_LOADS_LIBRARIES = re.compile(r"CDLL|LoadLibrary|dlopen|load_\w*lib|preload", re.I)


class StaticImports(NamedTuple):
    """What importing a module always does, as far as its own package goes."""

    extensions: tuple[str, ...] = ()  # in order
    packages: tuple[str, ...] = ()  # other top-level packages
    loads_libraries: bool = False  # it may open libraries by path, which cannot be followed
    # Other top-level modules that are in no directory, such as those built into Python
    absent: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()  # its .py and .pyc files
    submodules: tuple[str, ...] = ()  # the dotted names that it takes from other packages


class ImportFollower:
    """Follows unconditional imports, depth first, within one top-level package."""

    def __init__(self, importer: ModuleFinder, package: str) -> None:
        self._importer = importer
        self._package = package
        self._name = package  # of the import that is being followed

        self._visited: set[str] = set()
        self._extensions: list[str] = []
        self._packages: list[str] = []
        self._absent: list[str] = []
        self._sources: list[str] = []
        self._submodules: list[str] = []
        self._loads_libraries = False

    def follow(self, start: str) -> None:
        """Add what importing one module of the package does."""
        self._name = start
        waiting = list(reversed(list_with_parents(start)))

        while waiting and len(self._visited) < MAX_FOLLOWED_MODULES:
            name = waiting.pop()
            if name in self._visited:
                continue
            if "." in name and not self._is_in_package(name):
                self._submodules.append(name)
                continue

            module = self._importer.find(name)
            if module is None:
                self._visit_missing(name)
            else:
                self._visited.add(name)
                waiting += reversed(self._visit(module))

    def describe(self) -> StaticImports:
        """Return all that has been followed so far."""
        return StaticImports(
            extensions=tuple(dict.fromkeys(self._extensions)),
            packages=tuple(self._packages),
            loads_libraries=self._loads_libraries,
            absent=tuple(dict.fromkeys(self._absent)),
            sources=tuple(self._sources),
            submodules=tuple(dict.fromkeys(self._submodules)),
        )

    def _visit(self, module: Module) -> list[str]:
        """Note one module, and return those that it imports, each after its parents."""
        if module.is_extension:
            if not self._is_attribute(module.name):
                self._extensions.append(module.path)
            return []

        if not self._is_in_package(module.name):
            self._packages.append(module.name)
            return []
        if not module.file:
            return []

        self._sources.append(module.file)
        source = self._importer.read_source(module)
        self._loads_libraries = self._loads_libraries or bool(_LOADS_LIBRARIES.search(source))

        imported = []
        for name in list_unconditional_imports(module, source):
            imported += list_with_parents(name)
        return imported

    def _visit_missing(self, name: str) -> None:
        """Note a module that `import` does not find, and the unusable file that has its name."""
        if name != self._name:
            unusable = self._importer.find_unusable(name)
            if unusable and not self._is_attribute(name):
                if unusable.endswith((".so", ".pyd")):
                    self._extensions.append(unusable)
                else:
                    self._sources.append(unusable)

        if not self._is_in_package(name):
            self._absent.append(name)

    def _is_in_package(self, name: str) -> bool:
        return name.partition(".")[0] == self._package

    def _is_attribute(self, name: str) -> bool:
        """Return whether a package sets this name from a call, as in `libfast = CDLL(...)`.

        `from package import libfast` then takes that value, and does not import libfast.so.
        """
        parent_name, _, child = name.rpartition(".")
        if not parent_name or name in list_with_parents(self._name):
            return False

        parent = self._importer.find(parent_name)
        if parent is None:
            return False

        assignment = rf"^[ \t]*{re.escape(child)}\s*=\s*[\w.]+\("
        return re.search(assignment, self._importer.read_source(parent), re.M) is not None


def follow_into_other_packages(
    importer: ModuleFinder, name: str, own: StaticImports, may_enter: Callable[[str], bool]
) -> dict[str, StaticImports]:
    """Return what an import always does in each other package that it leads to.

    `own` is what it does in its own package.
    """
    waiting = deque((*own.packages, *own.submodules))
    seen = set(waiting)
    followers: dict[str, ImportFollower] = {}

    while waiting and len(followers) < MAX_FOLLOWED_PACKAGES:
        module = waiting.popleft()
        package = module.partition(".")[0]
        if package == name.partition(".")[0] or not may_enter(package):
            continue

        follower = followers.setdefault(package, ImportFollower(importer, package))
        follower.follow(module)

        reached = follower.describe()
        new_names = [
            other for other in (*reached.packages, *reached.submodules) if other not in seen
        ]
        seen.update(new_names)
        waiting += new_names

    return {package: follower.describe() for package, follower in followers.items()}


def read_import_time_code(importer: ModuleFinder, name: str) -> str:
    """Return the code of the package's own modules that an import may run, the nearest first."""
    package = name.partition(".")[0]
    waiting = deque(list_with_parents(name))
    seen = set(waiting)
    sources: list[str] = []

    while waiting and len(sources) < MAX_FOLLOWED_MODULES:
        module = importer.find(waiting.popleft())
        if module is None:
            continue

        source = importer.read_source(module)
        sources.append(source)

        for imported in list_import_time_imports(module, source):
            if imported.partition(".")[0] == package:
                new_names = [other for other in list_with_parents(imported) if other not in seen]
                seen.update(new_names)
                waiting += new_names

    return "\n".join(sources)
