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

MAX_SOURCES = 300
_STRINGS = re.compile(r'""".*?"""|\'\'\'.*?\'\'\'|#[^\n]*', re.S)
# An import in the first column is under no `if`, `try` or `def`. Patterns read any version's syntax.
_IMPORT = re.compile(
    r"^(?:import[ \t]+([^\n;]+)|from[ \t]+([\w.]+)[ \t]+import[ \t]*(\([^)]*\)|[^\n;]+))", re.M
)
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


class StaticImports(NamedTuple):
    """What importing a module always does, as far as its own package goes."""

    extensions: tuple[str, ...] = ()  # in order
    packages: tuple[str, ...] = ()  # other top-level packages
    loads_libraries: bool = False  # it may open libraries by path, which cannot be followed
    absent: tuple[
        str, ...
    ] = ()  # other top-level modules that are in no folder, such as those built into Python
    sources: tuple[str, ...] = ()  # its .py and .pyc files


class Importer:
    def __init__(self, context: TargetContext, python: Interpreter, path: SysPath) -> None:
        self._context = context
        self._tree = context.tree
        self._python = python
        self.path = path
        self._found: dict[str, Module | None] = {}
        self._listings: dict[str, dict[str, str]] = {}
        self._by_start: dict[str, dict[str, list[str]]] = {}
        self._eager: dict[str, StaticImports] = {}

    def find(self, name: str) -> Module | None:
        if name not in self._found:
            found = self._search(name, name.rpartition(".")[2], self._folders_for(name))
            if (found is None or found.file is None) and name in self.path.mapped:
                folder, child = posixpath.split(self.path.mapped[name])
                found = self._search(name, child, (folder,)) or found
            self._found[name] = found
        return self._found[name]

    def find_unusable(self, name: str) -> str | None:
        """Return a file that is named for a module and that `import` passes over, such as a build for macOS."""
        child = name.rpartition(".")[2]
        for folder in self._folders_for(name):
            for file in self._files(folder).get(child, ()):
                if file[len(child) :] in (suffixes.tagged_suffix(file) or ".so", ".py"):
                    return posixpath.join(folder, file)

            package = posixpath.join(folder, child)
            if self._listing(folder).get(child) == LINK and self._tree.real(package) is None:
                return package
        return None

    def misfit(self, path: str) -> str:
        """Why an extension's name keeps this interpreter from loading it; empty if it does not."""
        return suffixes.explain_misfit(path, self._python.suffixes)

    def prefers_another_build(self, path: str) -> bool:
        """Whether `import` takes another extension of the same name from the same folder."""
        folder, file = posixpath.split(path)
        suffix = suffixes.tagged_suffix(file)
        if not suffix:
            return False  # it may be a library that is opened by its path

        taken = self._file(folder, file[: -len(suffix)])
        return taken is not None and taken != path and taken.endswith(".so")

    def eager(self, name: str) -> StaticImports:
        if name not in self._eager:
            self._eager[name] = self._follow(name)
        return self._eager[name]

    def _folders_for(self, name: str) -> tuple[str, ...]:
        parent = name.rpartition(".")[0]
        if parent:
            package = self.find(parent)
            return package.folders if package else ()
        if self.path.has_workdir:
            return (self._context.launch.workdir, *self.path.folders)
        return self.path.folders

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
        names = self._files(folder).get(child.partition(".")[0], ())
        # If the interpreter's own suffixes cannot be told, any may be its.
        known = self._python.suffixes or (
            *(s for s in map(suffixes.tagged_suffix, names) if s.endswith(".so")),
            ".so",
        )

        for name in (child + suffix for suffix in (*known, ".py", ".pyc")):
            path = posixpath.join(folder, name)
            if name in names and (self._listing(folder)[name] == FILE or self._tree.is_file(path)):
                return path
        return None

    def _listing(self, folder: str) -> dict[str, str]:
        if folder not in self._listings:
            self._listings[folder] = {}
            with self._context.looking("distributions"):
                self._listings[folder] = self._tree.entries(folder)
        return self._listings[folder]

    def _files(self, folder: str) -> dict[str, list[str]]:
        """By what stands before their first dot, since every package is looked up in the same long listing."""
        if folder not in self._by_start:
            files = self._by_start[folder] = {}
            for name in self._listing(folder):
                files.setdefault(name.partition(".")[0], []).append(name)
        return self._by_start[folder]

    def _follow(self, name: str) -> StaticImports:
        own = name.partition(".")[0]
        extensions: list[str] = []
        sources: list[str] = []
        packages: list[str] = []
        absent: list[str] = []
        loads = False

        seen: set[str] = set()
        waiting = _with_parents(name)[::-1]
        while waiting and len(seen) < MAX_SOURCES:
            current = waiting.pop()
            top = current.partition(".")[0]
            if current in seen or top not in (own, current):
                continue

            module = self.find(current)
            if module is None:
                unusable = self.find_unusable(current) if current != name else None
                if unusable and not self._is_attribute(current, name):
                    (extensions if unusable.endswith((".so", ".pyd")) else sources).append(unusable)
                if top != own:
                    absent.append(top)
                continue

            seen.add(current)
            if module.is_extension:
                if not self._is_attribute(current, name):
                    extensions.append(module.path)
            elif top != own:
                packages.append(top)
            elif module.file:
                sources.append(module.file)
                source = self._source(module)
                loads = loads or bool(_LOADS_LIBRARIES.search(source))
                waiting += [
                    step
                    for imported in _imports(module, source)
                    for step in _with_parents(imported)
                ][::-1]

        return StaticImports(
            extensions=tuple(dict.fromkeys(extensions)),
            packages=tuple(packages),
            loads_libraries=loads,
            absent=tuple(dict.fromkeys(absent)),
            sources=tuple(sources),
        )

    def _is_attribute(self, name: str, imported: str) -> bool:
        """Whether a package itself sets this name from a call, as in `libfast = CDLL(...)` beside libfast.so.

        `from package import libfast` then takes that value, and imports nothing.
        """
        parent, _, child = name.rpartition(".")
        package = self.find(parent) if parent and name not in _with_parents(imported) else None
        if package is None:
            return False
        return (
            re.search(rf"^[ \t]*{re.escape(child)}\s*=\s*[\w.]+\(", self._source(package), re.M)
            is not None
        )

    def _source(self, module: Module) -> str:
        try:
            text = self._tree.text(module.path) if module.path.endswith(".py") else ""
        except Unreadable as error:
            self._context.miss("distributions", error.path, error.reason)
            return ""
        return _STRINGS.sub("", text or "").replace("\\\n", " ")


def _with_parents(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:end]) for end in range(1, len(parts) + 1)]


def _imports(module: Module, source: str) -> Iterator[str]:
    package = module.name.split(".") if module.folders else module.name.split(".")[:-1]
    for plain, origin, names in _IMPORT.findall(source):
        listed = [
            words[0] for words in map(str.split, (plain or names).strip("()").split(",")) if words
        ]
        if plain:
            yield from listed
            continue
        dots = len(origin) - len(origin.lstrip("."))
        base = ".".join(
            filter(None, [*(package[: len(package) - dots + 1] if dots else []), origin[dots:]])
        )
        if base:
            yield base
            yield from (f"{base}.{name}" for name in listed if name != "*")
