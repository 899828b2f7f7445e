"""The modules that can be loaded, from the files on MODULEPATH."""

from __future__ import annotations

import contextlib
import posixpath
import re
import time
from typing import Iterator

from envcheck.core.context import TargetContext
from envcheck.core.facts.modules import Catalogue
from envcheck.core.filesystem import LINK, Unreadable, absolute
from envcheck.core.formats.modulefiles import COOKIE, statements
from envcheck.core.subjects.modules.data import LMOD, TCL, System
from envcheck.core.subjects.modules.system import elements, is_file

SECONDS = 20.0  # a site's modules are on a network file system
MAX_DEPTH = 12
MAX_RC = 1 << 20
_RC_FILES = (".version", ".modulerc", ".modulerc.lua")  # a later one overrules


def read_catalogue(context: TargetContext, system: System | None) -> Catalogue:
    reader = _Reader(context, system)
    folders, origin = reader.search_path()
    # A default in the site's or the user's file beats one beside the modules in Lmod, and loses in the other.
    shared = reader.shared_files() if folders else []
    for path in [] if system is LMOD else shared:
        reader.read_rc(path, "")
    for folder in reversed(folders):
        reader.walk(folder, "", ())
    for path in shared if system is LMOD else []:
        reader.read_rc(path, "")
    return reader.catalogue(folders, origin)


class _Reader:
    """Without a system to go by, it takes what either would."""

    def __init__(self, context: TargetContext, system: System | None) -> None:
        self._context = context
        self._tree = context.tree
        self._system = system
        self._deadline = time.monotonic() + SECONDS
        self._modules: dict[str, str] = {}
        self._aliases: dict[str, str] = {}
        self._refused: dict[str, str] = {}
        self._hidden: set[str] = set()
        self._forbidden: dict[str, str] = {}
        self._unseen: list[str] = []

    def search_path(self) -> tuple[tuple[str, ...], str]:
        folders, origin = elements(self._context.env.get("MODULEPATH", "")), "MODULEPATH"
        for path in (
            self._system.path_files
            if self._system and "MODULEPATH" not in self._context.env
            else ()
        ):
            with self._looking():
                text = self._tree.text(path, MAX_RC)
                if text and not folders:
                    folders, origin = re.sub("#.*", "", text).replace(":", " ").split(), path
        whole = (
            absolute(folder, self._context.launch.workdir).rstrip("/") or "/" for folder in folders
        )
        return tuple(dict.fromkeys(whole)), origin

    def shared_files(self) -> list[str]:
        env = self._context.env
        named = (self._system is not TCL and env.get("LMOD_MODULERCFILE")) or env.get(
            "MODULERCFILE", ""
        )
        own = [f"{env['HOME']}/{name}" for name in _RC_FILES[1:]] if env.get("HOME") else []
        return [path for path in elements(named) + own if is_file(self._context, path)]

    def walk(self, top: str, package: str, above: tuple[str, ...]) -> None:
        folder = posixpath.join(top, package)
        with self._looking():
            real = self._tree.real(folder)
            if real is None or real in above or len(above) > MAX_DEPTH:
                return
            entries = self._tree.entries(folder)
            for name in filter(entries.__contains__, _RC_FILES):
                self.read_rc(posixpath.join(folder, name), package)
            for name, kind in entries.items():
                if time.monotonic() > self._deadline:
                    raise Unreadable(top, f"not read to the end in {SECONDS:.0f} s")
                if name not in _RC_FILES and not re.fullmatch((self._system or LMOD).ignored, name):
                    with self._looking():
                        self._visit(top, posixpath.join(package, name), kind, (*above, real))

    def read_rc(self, path: str, package: str) -> None:
        with self._looking():
            text = (
                ""
                if self._system is TCL and path.endswith(".lua")
                else self._tree.text(path, MAX_RC)
            )
            for kind, name, target in statements(text or "", package):
                if kind == "alias":
                    self._aliases[name] = target
                elif kind == "virtual":
                    self._modules[name] = posixpath.dirname(path)
                elif kind == "hide":
                    self._hidden.add(name)
                else:
                    self._forbidden[name] = f"{path} forbids it"

    def catalogue(self, folders: tuple[str, ...], origin: str) -> Catalogue:
        forbidden = {
            n: self._forbidden[p]
            for n in self._modules
            for p in _prefixes(n)
            if p in self._forbidden
        }
        modules = {
            name: folder for name, folder in sorted(self._modules.items()) if name not in forbidden
        }
        hidden = tuple(
            name
            for name in modules
            if "/." in f"/{name}" or self._hidden.intersection(_prefixes(name))
        )
        refused = {
            name: why for name, why in {**self._refused, **forbidden}.items() if name not in modules
        }
        return Catalogue(
            folders,
            origin,
            modules,
            hidden,
            self._aliases,
            refused,
            tuple(dict.fromkeys(self._unseen)),
        )

    def _visit(self, top: str, name: str, kind: str, above: tuple[str, ...]) -> None:
        path = posixpath.join(top, name)
        real = self._tree.real(path)
        if real is None:
            self._refused[_bare(name)] = f"{path} is a link that leads nowhere"
        elif kind == LINK and name.endswith("/default") and self._system is not TCL:
            self._aliases[name] = posixpath.join(
                posixpath.dirname(name), _bare(posixpath.basename(real))
            )
        elif self._tree.is_folder(real):
            self.walk(top, name, above)
        elif name.endswith(".lua") and self._system is not TCL:
            self._modules[_bare(name)] = top
        elif self._tree.is_file(real):
            with self._tree.open(real) as blob:
                is_tcl = blob.read(0, len(COOKIE)) == COOKIE
            if is_tcl:
                self._modules[name] = top
            elif name.endswith(".lua"):
                self._refused[_bare(name)] = f"{path} is in Lua, which {TCL.title} does not read"
            else:
                self._refused[name] = f"{path} does not start with {COOKIE.decode()}"

    @contextlib.contextmanager
    def _looking(self) -> Iterator[None]:
        """Sites keep licensed software's modules from most users, which is no gap unless one is asked for."""
        try:
            yield
        except Unreadable as error:
            self._unseen.append(str(error))


def _bare(name: str) -> str:
    return name[: -len(".lua")] if name.endswith(".lua") else name


def _prefixes(name: str) -> list[str]:
    parts = name.split("/")
    return ["/".join(parts[: count + 1]) for count in range(len(parts))]
