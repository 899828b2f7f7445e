"""Finds modules as one Python process of the job would."""

from __future__ import annotations

import contextlib
import posixpath
import re
import sys
from itertools import takewhile
from typing import Sequence

from envcheck.core.filesystem import Unreadable, is_within
from envcheck.core.frameworks.registry import BY_PACKAGE
from envcheck.core.job import sources, stdlib
from envcheck.core.job.call_checks import CallChecker
from envcheck.core.job.expansion import is_known
from envcheck.core.job.python_commands import Code
from envcheck.core.job_statements import JobStatements
from envcheck.core.python import sys_path
from envcheck.core.python.importer import Importer
from envcheck.core.python.interpreter import Interpreter
from envcheck.core.python.modules import Module
from envcheck.core.python.sys_path import SysPath

MAX_ADDED_DIRECTORIES = 50

_SITE_NAMES = ("/site-packages/", "/dist-packages/")


class ModuleSearch:
    """The sys.path of one process, as its command line and its code change it."""

    def __init__(
        self, checker: CallChecker, python: Interpreter, path: SysPath, other_sites: Sequence[str]
    ) -> None:
        """`path` is that of the bare interpreter. `other_sites` are those of every Python."""
        self.checker = checker
        self.python = python
        self.has_installed_tool = False  # the process starts in a package from an index
        self.current_directory = checker.call.state.workdir

        self._context = checker.context
        self._tree = checker.context.tree
        self.default_path = path
        self.other_sites = other_sites
        self.workdir = checker.call.state.workdir

        self.directories = [*sys_path.list_pythonpath_entries(self._context), *path.directories]
        self.added: list[str] = []  # by the command line or the code
        self._relative: list[str] = []  # those that move with the working directory
        self.adopted: set[str] = set()
        self.hook = ""  # the first place after which any module may be importable
        self.importer = self._make_importer()
        self._default_importer = Importer(self._context, python, path)
        self._texts: dict[str, str] = {}
        self._has_metadata: dict[str, bool] = {}

    @property
    def has_same_syntax(self) -> bool:
        """Whether the collector's own Python is of the job's release."""
        return self.python.release.rstrip("t") == "{}.{}".format(*sys.version_info)

    def start(self, code: Code) -> None:
        """Put on sys.path what Python, or a server, puts there for this code."""
        if code.kind == "script":
            script = self.checker.resolve(code.target)
            with contextlib.suppress(Unreadable):
                script = self._tree.realpath(script) or script
                is_directory = self._tree.is_directory(script)
                self.add_directory(script if is_directory else posixpath.dirname(script))
            return

        self.add_directory(self.workdir)
        for directory in code.directories:
            self.add_directory(self.checker.resolve(directory))

        if code.settings and self._may_set_path(code.settings):
            self.add_hook(code.settings)

    def change_directory(self, directory: str) -> None:
        self.current_directory = directory
        for relative in tuple(self._relative):
            self.add_directory(relative, is_first=False)

    def add_directory(self, directory: str, *, is_first: bool = True) -> None:
        if not posixpath.isabs(directory) and directory not in self._relative:
            self._relative.append(directory)
        directory = posixpath.normpath(posixpath.join(self.current_directory, directory))

        if not is_known(directory) or len(self.added) >= MAX_ADDED_DIRECTORIES:
            self.add_hook("a directory that is only known at run time")
        elif directory not in self.added:
            self.added.append(directory)
            self.directories.insert(0 if is_first else len(self.directories), directory)
            self.importer = self._make_importer()

    def describe_path(self, statements: JobStatements, sources: list[str]) -> None:
        """Note what the job adds to sys.path, and which entries hold the application's modules."""
        added_first = list(takewhile(self.added.__contains__, self.directories))
        statements.first_directories = added_first
        statements.last_directories = [entry for entry in self.added if entry not in added_first]

        for directory in self.directories:
            has_source = directory in self.added or any(
                is_within(path, directory) for path in sources
            )
            with contextlib.suppress(Unreadable):
                is_site = any(site in f"{directory}/" for site in _SITE_NAMES)
                if has_source and not is_site and not self._tree.glob(directory, "*.dist-info"):
                    statements.own_directories.append(directory)

    def add_hook(self, place: str) -> None:
        self.hook = self.hook or place

    def adopt_package(self, name: str) -> None:
        """Count the package of a module as the application's, wherever it is installed."""
        package = self.find_first_regular_parent(name)
        if package is None or stdlib.is_in_stdlib(self.python, package):
            self.has_installed_tool = package is not None
            return

        if self._is_installed(package):
            self.has_installed_tool = not self._was_installed_from_source(package)
            self.adopted.add(package.name)

    def find(self, name: str) -> Module | None:
        return self.importer.find(name)

    def is_own(self, module: Module) -> bool:
        """Return whether a module is the application's."""
        if stdlib.is_in_stdlib(self.python, module):
            return False
        if any(f"{module.name}.".startswith(f"{package}.") for package in self.adopted):
            return True
        if module.name in BY_PACKAGE and module.directories and self.is_on_default_path(module):
            return False
        return not self._is_installed(module)

    def list_adopted_frameworks(self) -> list[str]:
        return sorted(self.adopted.intersection(BY_PACKAGE))

    def is_on_default_path(self, module: Module) -> bool:
        """Return whether the bare interpreter finds the same module."""
        return self._default_importer.find(module.name) == module

    def lacks_stdlib_submodule(self, name: str) -> bool:
        """Return whether a package of the standard library was installed without a submodule."""
        parent = self.find(name.rpartition(".")[0]) if "." in name else None
        if parent is None or not parent.directories or self.find(name) is not None:
            return False
        if self.is_provided_without_file(name.partition(".")[0]):
            return False
        return "sys.modules" not in self.importer.read_source(parent)

    def needs_system_library(self, module: Module) -> bool:
        return stdlib.needs_system_library(self._context, self._default_importer, module.name)

    def is_imported_from(self, package_name: str, child: str) -> bool | None:
        """Return whether `from package import child` surely imports a submodule.

        False says that it may, and None that it does not.
        """
        package = self.find(package_name)
        if package is None or not package.directories:
            return None
        if package.file is None:
            return True

        exists = self.find(f"{package_name}.{child}") is not None
        if not self.is_own(package):
            return True if exists else None
        if not self._may_bind(package.file, child):
            return True
        return False if exists else None

    def lacks_name(self, module_name: str, name: str) -> bool:
        """Return whether a plain module of the application surely does not define a name."""
        module = self.find(module_name)
        if module is None or module.directories or not module.path.endswith(".py"):
            return False
        if self.hook or name.startswith("__") or not self.is_own(module):
            return False
        return not sources.may_define(self._read_text(module.path), name)

    def is_provided_without_file(self, name: str) -> bool:
        """Return whether a module that is in no directory can be imported all the same."""
        if name == "distutils":  # setuptools brings it back
            return self.find("_distutils_hack") is not None
        if "." not in name:
            return stdlib.may_be_built_in(self.python, name)

        # An extension makes submodules of its own, as those built with pybind11 do.
        parent = self.find(name.rpartition(".")[0])
        return parent is not None and parent.is_extension

    def _make_importer(self) -> Importer:
        directories = tuple(dict.fromkeys(self.directories))
        path = self.default_path._replace(directories=directories, has_workdir=False)
        return Importer(self._context, self.python, path)

    def _read_text(self, path: str) -> str:
        if path not in self._texts:
            self._texts[path] = self._tree.text(path) or ""
        return self._texts[path]

    def _may_bind(self, init_file: str, name: str) -> bool:
        """Return whether a package may give a name another value than its submodule."""
        if not init_file.endswith(".py"):
            return True

        own_import = rf"(?m)^from \. import [\w, ]*\b{re.escape(name)}\b[\w, ]*$"
        code = sources.strip_comments(self._read_text(init_file))
        return sources.may_define(re.sub(own_import, "", code), name)

    def _may_set_path(self, settings: str) -> bool:
        """Return whether a server's settings may say where the application is."""
        if settings.startswith("python:") or not is_known(settings):
            return True

        with contextlib.suppress(Unreadable):
            text = self._tree.text(self.checker.resolve(settings)) or ""
            return re.search(r"chdir|pythonpath|sys\.path|application_path", text) is not None
        return True

    def find_first_regular_parent(self, name: str) -> Module | None:
        """Return the outermost module of a dotted name that is no namespace package."""
        parts = name.split(".")
        for length in range(1, len(parts) + 1):
            module = self.find(".".join(parts[:length]))
            if module is None or module.file:
                return module
        return None

    def _is_installed(self, module: Module) -> bool:
        """Return whether a module is in site-packages, or in a directory of `pip --target`."""
        if any(site in module.path for site in _SITE_NAMES):
            return True

        root = _find_root(module)
        if root not in self._has_metadata:
            self._has_metadata[root] = bool(self._tree.glob(root, "*.dist-info"))
        return self._has_metadata[root] and root not in self.added[:1]

    def _was_installed_from_source(self, package: Module) -> bool:
        """Return whether a package was installed from a local directory or file (PEP 610)."""
        top_level = package.name.partition(".")[0]
        for path in self._tree.glob(_find_root(package), "*.dist-info/direct_url.json"):
            metadata = posixpath.dirname(path)
            is_local = '"file:' in self._read_text(path)
            is_conda = self._read_text(f"{metadata}/INSTALLER").strip() == "conda"
            if is_local and not is_conda:
                record = self._tree.text(f"{metadata}/RECORD") or ""
                if re.search(rf"^{re.escape(top_level)}[/.]", record, re.MULTILINE):
                    return True

        return False


def _find_root(module: Module) -> str:
    """Return the entry of sys.path below which a module is."""
    path = module.directories[0] if module.directories else module.path
    for _ in module.name.split("."):
        path = posixpath.dirname(path)
    return path
