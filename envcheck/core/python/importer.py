"""What `import` would find, and what a package imports without condition. Nothing is run."""

from __future__ import annotations

import posixpath
import re
from typing import Iterator, NamedTuple

from envcheck.core.context import TargetContext
from envcheck.core.filesystem import FILE, LINK, Unreadable
from envcheck.core.python import suffixes
from envcheck.core.python.interpreter import Interpreter
from envcheck.core.python.sys_path import SysPath

MAX_FOLLOWED_MODULES = 300

# Sources are read with patterns, not with `ast`, since those cope with any version's syntax.
_DOCSTRINGS_AND_COMMENTS = re.compile(r'""".*?"""|\'\'\'.*?\'\'\'|#[^\n]*', re.S)
# An import in the first column is under no `if`, `try` or `def`. The groups are the names after a
# plain `import`, or else the module after `from` and the names that are taken from it.
_TOP_LEVEL_IMPORT = re.compile(
    r"^(?:import[ \t]+([^\n;]+)|from[ \t]+([\w.]+)[ \t]+import[ \t]*(\([^)]*\)|[^\n;]+))", re.M
)
_LOADS_LIBRARIES = re.compile(r"CDLL|LoadLibrary|dlopen|load_\w*lib|preload", re.I)


class Module(NamedTuple):
    """A module or package that `import` finds."""

    name: str
    file: str | None  # None for a namespace package
    directories: tuple[str, ...] = ()  # the `__path__` of a package

    @property
    def path(self) -> str:
        return self.file or self.directories[0]

    @property
    def is_extension(self) -> bool:
        return self.path.endswith(".so")


class StaticImports(NamedTuple):
    """What importing a module always does, as far as its own package goes."""

    extensions: tuple[str, ...] = ()  # in order
    packages: tuple[str, ...] = ()  # other top-level packages
    loads_libraries: bool = False  # it may open libraries by path, which cannot be followed
    # Other top-level modules that are in no directory, such as those built into Python
    absent: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()  # its .py and .pyc files


class Importer:
    """Finds modules as one interpreter would. Every answer and listing is cached."""

    def __init__(self, context: TargetContext, python: Interpreter, path: SysPath) -> None:
        self._context = context
        self._tree = context.tree
        self._python = python
        self.path = path

        self._modules: dict[str, Module | None] = {}
        self._static_imports: dict[str, StaticImports] = {}
        self._listings: dict[str, dict[str, str]] = {}
        self._indexes: dict[str, dict[str, list[str]]] = {}

    def find(self, name: str) -> Module | None:
        """Return the module that importing a dotted name would take."""
        if name in self._modules:
            return self._modules[name]

        child = name.rpartition(".")[2]
        module = self._search(name, child, self._list_search_directories(name))

        if name in self.path.mapped and (module is None or module.file is None):
            directory, child = posixpath.split(self.path.mapped[name])
            module = self._search(name, child, (directory,)) or module

        self._modules[name] = module
        return module

    def find_package_directory(self, name: str) -> str | None:
        """Return a regular package's directory. An uninstall may leave one without `__init__`."""
        module = self.find(name)
        if module is None or not module.file or not module.directories:
            return None
        return module.directories[0]

    def find_unusable(self, name: str) -> str | None:
        """Return a file that is named for a module but is passed over, such as a macOS build."""
        child = name.rpartition(".")[2]

        for directory in self._list_search_directories(name):
            for file_name in self._list_names_starting(directory, child):
                extension_suffix = suffixes.find_tagged_suffix(file_name) or ".so"
                if file_name[len(child) :] in (extension_suffix, ".py"):
                    return posixpath.join(directory, file_name)

            package = posixpath.join(directory, child)
            is_link = self._list_directory(directory).get(child) == LINK
            if is_link and self._tree.realpath(package) is None:
                return package

        return None

    def explain_misfit(self, path: str) -> str:
        """Say why an extension's name keeps this interpreter from loading it, if it does."""
        return suffixes.explain_misfit(path, self._python.suffixes)

    def prefers_another_build(self, path: str) -> bool:
        """Return whether `import` takes another extension of this name from the same directory."""
        directory, file_name = posixpath.split(path)
        suffix = suffixes.find_tagged_suffix(file_name)
        if not suffix:
            return False  # it may be a library that is opened by its path

        taken = self._find_file(directory, file_name[: -len(suffix)])
        return taken is not None and taken != path and taken.endswith(".so")

    def follow_static_imports(self, name: str) -> StaticImports:
        """Return what importing a module always does, from the sources of its own package."""
        if name not in self._static_imports:
            self._static_imports[name] = _ImportFollower(self._context, self, name).follow()
        return self._static_imports[name]

    def _list_search_directories(self, name: str) -> tuple[str, ...]:
        parent_name = name.rpartition(".")[0]
        if parent_name:
            parent = self.find(parent_name)
            return parent.directories if parent else ()

        if self.path.has_workdir:
            return (self._context.launch.workdir, *self.path.directories)
        return self.path.directories

    def _search(self, name: str, child: str, directories: tuple[str, ...]) -> Module | None:
        """Return the module `name`, whose file or directory is named `child` in one of these."""
        namespace_portions = []

        for directory in directories:
            package = self._find_subdirectory(directory, child)
            if package is not None:
                init_file = self._find_file(package, "__init__")
                if init_file:
                    return Module(name, init_file, directories=(package,))
                namespace_portions.append(package)

            file = self._find_file(directory, child)
            if file:
                return Module(name, file)

        if namespace_portions:
            return Module(name, file=None, directories=tuple(namespace_portions))
        return None

    def _find_subdirectory(self, directory: str, child: str) -> str | None:
        """Return a subdirectory without links, if it holds more than `__pycache__`."""
        if child not in self._list_directory(directory):
            return None

        path = posixpath.join(directory, child)
        if all(name == "__pycache__" for name in self._list_directory(path)):
            return None
        return self._tree.realpath(path) or path

    def _find_file(self, directory: str, child: str) -> str | None:
        """Return the extension, source or bytecode of this name that the interpreter takes."""
        names = self._list_names_starting(directory, child.partition(".")[0])
        extension_suffixes = self._python.suffixes or _guess_suffixes(names)

        for suffix in (*extension_suffixes, ".py", ".pyc"):
            name = child + suffix
            if name not in names:
                continue

            path = posixpath.join(directory, name)
            if self._list_directory(directory)[name] == FILE or self._tree.is_file(path):
                return path

        return None

    def _list_directory(self, directory: str) -> dict[str, str]:
        if directory not in self._listings:
            self._listings[directory] = {}
            with self._context.gap_on_error("distributions"):
                self._listings[directory] = self._tree.entries(directory)
        return self._listings[directory]

    def _list_names_starting(self, directory: str, start: str) -> list[str]:
        """Return the names in a directory that have `start` before their first dot."""
        # Every package is looked up in the same long listing, so that is indexed.
        if directory not in self._indexes:
            index: dict[str, list[str]] = {}
            for name in self._list_directory(directory):
                index.setdefault(name.partition(".")[0], []).append(name)
            self._indexes[directory] = index

        return self._indexes[directory].get(start, [])


class _ImportFollower:
    """Follows the unconditional imports of one module, depth first, within its own package."""

    def __init__(self, context: TargetContext, importer: Importer, name: str) -> None:
        self._context = context
        self._importer = importer
        self._name = name
        self._package = name.partition(".")[0]

        self._extensions: list[str] = []
        self._packages: list[str] = []
        self._absent: list[str] = []
        self._sources: list[str] = []
        self._loads_libraries = False

    def follow(self) -> StaticImports:
        visited: set[str] = set()
        waiting = list(reversed(_list_with_parents(self._name)))

        while waiting and len(visited) < MAX_FOLLOWED_MODULES:
            name = waiting.pop()
            is_foreign_submodule = "." in name and not self._is_in_package(name)
            if name in visited or is_foreign_submodule:
                continue

            module = self._importer.find(name)
            if module is None:
                self._visit_missing(name)
            else:
                visited.add(name)
                waiting += reversed(self._visit(module))

        return StaticImports(
            extensions=tuple(dict.fromkeys(self._extensions)),
            packages=tuple(self._packages),
            loads_libraries=self._loads_libraries,
            absent=tuple(dict.fromkeys(self._absent)),
            sources=tuple(self._sources),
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
        source = self._read_source(module)
        self._loads_libraries = self._loads_libraries or bool(_LOADS_LIBRARIES.search(source))

        imported = []
        for name in _parse_imports(module, source):
            imported += _list_with_parents(name)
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
        if not parent_name or name in _list_with_parents(self._name):
            return False

        parent = self._importer.find(parent_name)
        if parent is None:
            return False

        assignment = rf"^[ \t]*{re.escape(child)}\s*=\s*[\w.]+\("
        return re.search(assignment, self._read_source(parent), re.M) is not None

    def _read_source(self, module: Module) -> str:
        """Return a module's code, without docstrings, comments and line continuations."""
        if not module.path.endswith(".py"):
            return ""

        try:
            text = self._context.tree.text(module.path) or ""
        except Unreadable as error:
            self._context.add_gap("distributions", error.path, error.reason)
            return ""
        return _DOCSTRINGS_AND_COMMENTS.sub("", text).replace("\\\n", " ")


def _guess_suffixes(file_names: list[str]) -> tuple[str, ...]:
    """Return the suffixes of these extensions. If the interpreter's are unknown, any may be its."""
    tagged = map(suffixes.find_tagged_suffix, file_names)
    return (*(suffix for suffix in tagged if suffix.endswith(".so")), ".so")


def _list_with_parents(name: str) -> list[str]:
    """Return ["a", "a.b", "a.b.c"] for "a.b.c"."""
    parts = name.split(".")
    return [".".join(parts[:end]) for end in range(1, len(parts) + 1)]


def _parse_imports(module: Module, source: str) -> Iterator[str]:
    """Yield the absolute name of all that a source's top-level imports may be importing."""
    for plain_names, origin, from_names in _TOP_LEVEL_IMPORT.findall(source):
        if plain_names:
            yield from _parse_name_list(plain_names)
            continue

        base = _resolve_relative(module, origin)
        if not base:
            continue

        yield base
        for name in _parse_name_list(from_names):
            if name != "*":
                yield f"{base}.{name}"


def _parse_name_list(text: str) -> list[str]:
    """Return ["a", "c"] for "(a as b, c)"."""
    names = []
    for item in text.strip("()").split(","):
        words = item.split()
        if words:
            names.append(words[0])

    return names


def _resolve_relative(module: Module, origin: str) -> str:
    """Return the absolute name of what stands after `from` in a module."""
    relative_name = origin.lstrip(".")
    level = len(origin) - len(relative_name)
    if not level:
        return origin

    package = module.name.split(".")
    if not module.directories:
        package.pop()

    parts = [*package[: len(package) - level + 1], relative_name]
    return ".".join(filter(None, parts))
