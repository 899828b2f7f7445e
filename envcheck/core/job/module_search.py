"""Finds modules as one Python process of the job would, and says why one is missing."""

from __future__ import annotations

import contextlib
import difflib
import posixpath
import re
import sys
from typing import Sequence

from envcheck.core.facts.job import StartProblem
from envcheck.core.facts.loading import Obstacle, obstacle_problem
from envcheck.core.filesystem import Unreadable, is_within
from envcheck.core.frameworks.registry import BY_PACKAGE
from envcheck.core.job import sources, stdlib
from envcheck.core.job.access import READ
from envcheck.core.job.call_checks import MAX_NEAR, CallChecker
from envcheck.core.job.expansion import is_known
from envcheck.core.job.python_commands import Code
from envcheck.core.python import sys_path
from envcheck.core.python.importer import Importer
from envcheck.core.python.interpreter import Interpreter
from envcheck.core.python.module_files import check_kind
from envcheck.core.python.modules import Module
from envcheck.core.python.sys_path import SysPath

MAX_ADDED_DIRECTORIES = 50

_SITE_NAMES = ("/site-packages/", "/dist-packages/")
_APPLICATION_DIRECTORIES = ("/", "/app", "/app/src", "/usr/src/app", "/workspace")
# Where a package keeps modules that it puts on sys.path, as ray and setuptools do
_VENDOR_PATTERNS = ("*vendor*", "*third*", "*extern*", "*packages*", "lib*", "python*")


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
        self._default_path = path
        self._other_sites = other_sites
        self._workdir = checker.call.state.workdir

        self._directories = [*sys_path.list_pythonpath_entries(self._context), *path.directories]
        self._added: list[str] = []  # by the command line or the code
        self._relative: list[str] = []  # those that move with the working directory
        self._adopted: set[str] = set()
        self._hook = ""  # the first place after which any module may be importable
        self._importer = self._make_importer()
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

        self.add_directory(self._workdir)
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

        if not is_known(directory) or len(self._added) >= MAX_ADDED_DIRECTORIES:
            self.add_hook("a directory that is only known at run time")
        elif directory not in self._added:
            self._added.append(directory)
            self._directories.insert(0 if is_first else len(self._directories), directory)
            self._importer = self._make_importer()

    def add_hook(self, place: str) -> None:
        self._hook = self._hook or place

    def adopt_package(self, name: str) -> None:
        """Count the package of a module as the application's, wherever it is installed."""
        package = self.find_first_regular_parent(name)
        if package is None or stdlib.is_in_stdlib(self.python, package):
            self.has_installed_tool = package is not None
            return

        if self._is_installed(package):
            self.has_installed_tool = not self._was_installed_from_source(package)
            self._adopted.add(package.name)

    def find(self, name: str) -> Module | None:
        return self._importer.find(name)

    def is_own(self, module: Module) -> bool:
        """Return whether a module is the application's."""
        if stdlib.is_in_stdlib(self.python, module):
            return False
        if any(f"{module.name}.".startswith(f"{package}.") for package in self._adopted):
            return True
        if module.name in BY_PACKAGE and module.directories and self.is_on_default_path(module):
            return False
        return not self._is_installed(module)

    def list_adopted_frameworks(self) -> list[str]:
        return sorted(self._adopted.intersection(BY_PACKAGE))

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
        return "sys.modules" not in self._importer.read_source(parent)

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

    def is_provided_without_file(self, name: str) -> bool:
        """Return whether a module that is in no directory can be imported all the same."""
        if name == "distutils":  # setuptools brings it back
            return self.find("_distutils_hack") is not None
        if "." not in name:
            return stdlib.may_be_built_in(self.python, name)

        # An extension makes submodules of its own, as those built with pybind11 do.
        parent = self.find(name.rpartition(".")[0])
        return parent is not None and parent.is_extension

    def may_come_from_hook(self, name: str) -> bool:
        """Return whether only the interpreter's start-up hooks may provide a missing module."""
        if not self._default_path.opaque or self._explain_absence(name, []):
            return False

        # The import of a submodule would run its parents.
        parent = self.find_first_regular_parent(name)
        return parent is None and not self._find_near(name)

    def report_missing(self, name: str, imported: list[str], is_start: bool) -> StartProblem:
        """Return the problem of a missing module. `is_start` says that the command names it."""
        for directory in self._list_search_directories(name):
            problem = self.checker.check_access(directory, READ)
            problem = problem or self.checker.check_access(f"{directory}/{_last_part(name)}", READ)
            if problem is not None:
                return problem

        near = self._find_near(name)
        doubt = self._explain_absence(name, imported)
        if is_start and not near and name not in BY_PACKAGE:
            doubt = doubt or self._explain_absent_start(name)
        if self._default_path.opaque and not near:
            doubt = doubt or f"{self._default_path.opaque[0]} may provide it"

        unusable = self._importer.find_unusable(name)
        parent = self.find_first_regular_parent(name)
        if unusable is None and parent is not None and self._is_installed_elsewhere(name):
            return StartProblem("hidden-package", name, parent.path, doubt=doubt)
        if unusable is None:
            return StartProblem(
                kind="no-module",
                name=name,
                detail=self.python.path,
                near=near or self._find_similar(name),
                dead_python=self._find_dead_python(near[0]) if near else "",
                doubt=doubt,
            )

        misfit = self._importer.explain_misfit(unusable)
        cause = check_kind(self._tree, unusable)
        cause = cause or obstacle_problem(Obstacle.OTHER_PYTHON, unusable, unusable, misfit)
        return StartProblem("unusable", unusable, cause=cause, doubt=doubt)

    def _is_installed_elsewhere(self, name: str) -> bool:
        """Return whether the interpreter finds a module when the application is not on its path."""
        path = self._default_path._replace(has_workdir=False)
        return Importer(self._context, self.python, path).find(name) is not None

    def _make_importer(self) -> Importer:
        directories = tuple(dict.fromkeys(self._directories))
        path = self._default_path._replace(directories=directories, has_workdir=False)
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
        return self._has_metadata[root] and root not in self._added[:1]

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

    def _list_search_directories(self, name: str) -> Sequence[str]:
        parent = self.find(name.rpartition(".")[0]) if "." in name else None
        return parent.directories if parent else self._directories

    def _explain_absence(self, name: str, imported: list[str]) -> str:
        """Say why a module that was not found may be importable when the job runs."""
        doubts = self.checker.doubts
        if self._hook:
            return f"{self._hook} may change what can be imported"

        reason = doubts.explain_search(self.checker.call, "PYTHONPATH", "PATH", "PYTHONHOME")
        for directory in self._list_search_directories(name):
            path = posixpath.join(directory, _last_part(name))
            reason = reason or doubts.explain_change(path) or doubts.explain_change(f"{path}.py")

            # The working directory is often an empty one for data.
            is_code_directory = directory not in (self._workdir, *self._default_path.directories)
            if doubts.mounts.find_volume(path) or (is_code_directory and "." not in name):
                reason = reason or doubts.mounts.explain(path)

        return reason or self._find_vendoring_package(name, imported)

    def _explain_absent_start(self, name: str) -> str:
        if self.checker.context.launch.kind == "folder" and self._workdir == "/":
            return "a root directory does not say where its job starts"

        path = posixpath.join(self._workdir, name.replace(".", "/"))
        is_installed = self.find_first_regular_parent(name) is not None
        return "" if is_installed else self.checker.doubts.explain_absence(self.checker.call, path)

    def _find_vendoring_package(self, name: str, imported: list[str]) -> str:
        packages = [self.find(package) for package in (*imported, *self._adopted)]
        for package in filter(None, packages):
            for directory in package.directories:
                if any(
                    self._find_copies(directory, f"{pattern}/{name}")
                    for pattern in _VENDOR_PATTERNS
                ):
                    return f"{package.name} has a copy, which it may put on sys.path"

        return ""

    def _find_near(self, name: str) -> tuple[str, ...]:
        """Return the modules of this name in other Pythons, and around the application."""
        relative = name.replace(".", "/")
        paths = []
        for site in self._other_sites:
            if not any(is_within(site, directory) for directory in self._default_path.directories):
                paths += self._find_copies(site, relative)

        nearby = [self._workdir, *self._added, *map(posixpath.dirname, self._added)]
        nearby += [posixpath.join(directory, "src") for directory in nearby]
        for directory in (*nearby, *_APPLICATION_DIRECTORIES):
            if directory not in self._directories:
                paths += self._find_copies(directory, relative, may_be_namespace=False)

        return tuple(dict.fromkeys(paths))[:MAX_NEAR]

    def _find_copies(
        self, directory: str, pattern: str, may_be_namespace: bool = True
    ) -> list[str]:
        with contextlib.suppress(Unreadable):
            files = self._tree.glob(directory, f"{pattern}.py")
            files += self._tree.glob(directory, f"{pattern}.*so")
            contents = self._tree.glob(
                directory, f"{pattern}/{'*' if may_be_namespace else '*.py'}"
            )
            return [*map(posixpath.dirname, contents[:1]), *files]
        return []

    def _find_dead_python(self, module_path: str) -> str:
        """Return the target of the interpreter of a module's venv, if that is a dangling link."""
        python = module_path.rpartition("/lib/python")[0] + "/bin/python"
        with contextlib.suppress(Unreadable):
            link = self._tree.lstat(python)
            if link is not None and self._tree.realpath(python) is None:
                return link.target
        return ""

    def _find_similar(self, name: str) -> tuple[str, ...]:
        """Return a module of the application whose name differs only by a slip."""
        directories = self._list_search_directories(name) if "." in name else self._added
        for directory in directories:
            with contextlib.suppress(Unreadable):
                entries = self._tree.entries(directory)
                by_name = {re.sub(r"\.py$", "", entry).lower(): entry for entry in entries}
                wanted = _last_part(name).lower()
                for match in difflib.get_close_matches(wanted, by_name, n=1, cutoff=0.85):
                    if "." not in match:
                        return (posixpath.join(directory, by_name[match]),)

        return ()


def _last_part(name: str) -> str:
    return name.rpartition(".")[2]


def _find_root(module: Module) -> str:
    """Return the entry of sys.path below which a module is."""
    path = module.directories[0] if module.directories else module.path
    for _ in module.name.split("."):
        path = posixpath.dirname(path)
    return path
