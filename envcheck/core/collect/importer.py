"""What `import` would find, and what a package imports without condition. Nothing is run."""

from __future__ import annotations

import posixpath
import re
from typing import Iterator, NamedTuple

from envcheck.core.collect.interpreter import Interpreter
from envcheck.core.collect.survey import Survey
from envcheck.core.collect.sys_path import SysPath
from envcheck.core.facts.loading import MISFIT
from envcheck.core.tree import FOLDER, Unreadable

MAX_SOURCES = 300
_STRINGS = re.compile(r'""".*?"""|\'\'\'.*?\'\'\'|#[^\n]*', re.S)
# An import in the first column is under no `if`, `try` or `def`. Patterns read any version's syntax.
_IMPORT = re.compile(r"^(?:import[ \t]+([^\n;]+)|from[ \t]+([\w.]+)[ \t]+import[ \t]*(\([^)]*\)|[^\n;]+))", re.M)
_LOADS_LIBRARIES = re.compile(r"CDLL|LoadLibrary|dlopen|load_\w*lib|preload", re.I)


class Module(NamedTuple):
    name: str
    file: str | None  # None for a namespace package
    folders: tuple[str, ...] = ()  # of a package

    @property
    def path(self) -> str:
        return self.file or self.folders[0]

    @property
    def is_extension(self) -> bool:
        return self.path.endswith(".so")


class Eager(NamedTuple):
    """What importing a module always does, as far as its own package goes."""

    extensions: tuple[str, ...] = ()  # in order
    packages: tuple[str, ...] = ()  # other top-level packages
    loads_libraries: bool = False  # it may open libraries by path, which cannot be followed
    absent: tuple[str, ...] = ()  # other top-level modules that are in no folder, such as those built into Python


class Importer:
    def __init__(self, survey: Survey, python: Interpreter, path: SysPath) -> None:
        self._survey = survey
        self._tree = survey.tree
        self._python = python
        self.path = path
        self._found: dict[str, Module | None] = {}
        self._listings: dict[str, dict[str, str]] = {}
        self._by_start: dict[str, dict[str, list[str]]] = {}
        self._eager: dict[str, Eager] = {}

    def find(self, name: str) -> Module | None:
        if name not in self._found:
            parent, _, child = name.rpartition(".")
            if parent:
                package = self.find(parent)
                folders = package.folders if package else ()
            else:  # `python -c` and `python -m` look in the working directory first
                folders = (self._survey.launch.workdir, *self.path.folders)
            found = self._search(name, child, folders)
            if (found is None or found.file is None) and name in self.path.mapped:
                folder, child = posixpath.split(self.path.mapped[name])
                found = self._search(name, child, (folder,)) or found
            self._found[name] = found
        return self._found[name]

    def misfit(self, path: str) -> str:
        """Why an extension's name keeps this interpreter from loading it; empty if it does not."""
        tag = re.search(r"\.cpython-(\d)(\d+t?)", posixpath.basename(path))
        built = ".".join(tag.groups()) if tag else self._python.release
        if not self._python.release or built == self._python.release:
            return ""
        return f"{MISFIT} {built}, and the job's is {self._python.release}"

    def eager(self, name: str) -> Eager:
        if name not in self._eager:
            self._eager[name] = self._follow(name)
        return self._eager[name]

    def _search(self, name: str, child: str, folders: tuple[str, ...]) -> Module | None:
        portions = []
        for folder in folders:
            inner = posixpath.join(folder, child)
            if child in self._listing(folder) and set(self._listing(inner)) - {"__pycache__"}:
                inner = self._tree.real(inner) or inner
                file = self._file(inner, "__init__")
                if file:
                    return Module(name, file, (inner,))
                portions.append(inner)
            file = self._file(folder, child)
            if file:
                return Module(name, file)
        return Module(name, None, tuple(portions)) if portions else None

    def _file(self, folder: str, child: str) -> str | None:
        names = [n for n in self._files(folder).get(child.partition(".")[0], ()) if n.startswith(child + ".")]
        for suffix in (r"\.cpython-[\w-]+\.so", r"\.abi3t?\.so", r"\.so", r"\.py", r"\.pyc"):
            for name in names:
                if re.fullmatch(suffix, name[len(child) :]) and not self.misfit(name):
                    return posixpath.join(folder, name)
        return None

    def _for_another_python(self, name: str) -> list[str]:
        """The file of a module that is there only as an extension for another Python."""
        parent, _, child = name.rpartition(".")
        package = self.find(parent) if parent else None
        folders = package.folders if package else () if parent else self.path.folders
        files = (posixpath.join(folder, file) for folder in folders for file in self._listing(folder))
        return [path for path in files if posixpath.basename(path).startswith(child + ".cpython-")][:1]

    def _listing(self, folder: str) -> dict[str, str]:
        if folder not in self._listings:
            self._listings[folder] = {}
            with self._survey.looking("distributions"):
                self._listings[folder] = self._tree.entries(folder)
        return self._listings[folder]

    def _files(self, folder: str) -> dict[str, list[str]]:
        """By what stands before their first dot, since every package is looked up in the same long listing."""
        if folder not in self._by_start:
            files = self._by_start[folder] = {}
            for name in (name for name, kind in self._listing(folder).items() if kind != FOLDER):
                files.setdefault(name.partition(".")[0], []).append(name)
        return self._by_start[folder]

    def _follow(self, name: str) -> Eager:
        own = name.partition(".")[0]
        extensions, packages, loads = [], [], False
        seen: set[str] = set()
        absent: list[str] = []
        waiting = _with_parents(name)[::-1]
        while waiting and len(seen) < MAX_SOURCES:
            current = waiting.pop()
            top = current.partition(".")[0]
            if current in seen or top not in (own, current):
                continue
            module = self.find(current)
            if module is None:
                extensions += self._for_another_python(current) if current != name else []
                absent += [top] if top != own else []
                continue
            seen.add(current)
            if module.is_extension:
                extensions.append(module.path)
            elif top != own:
                packages.append(top)
            else:
                source = self._source(module)
                loads = loads or bool(_LOADS_LIBRARIES.search(source))
                waiting += [step for imported in _imports(module, source) for step in _with_parents(imported)][::-1]
        return Eager(tuple(extensions), tuple(packages), loads, tuple(dict.fromkeys(absent)))

    def _source(self, module: Module) -> str:
        try:
            text = self._tree.text(module.path) if module.path.endswith(".py") else ""
        except Unreadable as error:
            self._survey.miss("distributions", error.path, error.reason)
            return ""
        return _STRINGS.sub("", text or "").replace("\\\n", " ")


def _with_parents(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:end]) for end in range(1, len(parts) + 1)]


def _imports(module: Module, source: str) -> Iterator[str]:
    package = module.name.split(".") if module.folders else module.name.split(".")[:-1]
    for plain, origin, names in _IMPORT.findall(source):
        listed = [words[0] for words in map(str.split, (plain or names).strip("()").split(",")) if words]
        if plain:
            yield from listed
            continue
        dots = len(origin) - len(origin.lstrip("."))
        base = ".".join(filter(None, [*(package[: len(package) - dots + 1] if dots else []), origin[dots:]]))
        if base:
            yield base
            yield from (f"{base}.{name}" for name in listed if name != "*")
