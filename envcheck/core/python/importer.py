"""What `import` would find. Nothing is run."""

from __future__ import annotations

import posixpath

from envcheck.core.context import TargetContext
from envcheck.core.filesystem import FILE, LINK
from envcheck.core.python import suffixes
from envcheck.core.python.import_statements import strip_prose
from envcheck.core.python.interpreter import Interpreter
from envcheck.core.python.modules import Module
from envcheck.core.python.static_imports import ImportFollower, StaticImports
from envcheck.core.python.sys_path import SysPath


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
            follower = ImportFollower(self, package=name.partition(".")[0])
            follower.follow(name)
            self._static_imports[name] = follower.describe()
        return self._static_imports[name]

    def read_source(self, module: Module) -> str:
        """Return a module's code, without docstrings, comments and line continuations."""
        if not module.path.endswith(".py"):
            return ""

        with self._context.gap_on_error("distributions"):
            return strip_prose(self._tree.text(module.path) or "")
        return ""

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


def _guess_suffixes(file_names: list[str]) -> tuple[str, ...]:
    """Return the suffixes of these extensions. If the interpreter's are unknown, any may be its."""
    tagged = map(suffixes.find_tagged_suffix, file_names)
    return (*(suffix for suffix in tagged if suffix.endswith(".so")), ".so")
