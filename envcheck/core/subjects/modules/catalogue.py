"""The modules that can be loaded, from the files on MODULEPATH."""

from __future__ import annotations

import contextlib
import posixpath
import re
import time
from typing import Iterator

from envcheck.core.context import TargetContext
from envcheck.core.facts.modules import Catalogue
from envcheck.core.filesystem import LINK, Unreadable, absolute_path
from envcheck.core.formats.modulefiles import COOKIE, parse_modulerc
from envcheck.core.subjects.modules.data import LMOD, TCL, ModuleSystem
from envcheck.core.subjects.modules.system import is_visible_file, split_list, strip_lua_suffix

WALK_TIMEOUT = 20.0  # a site's modules are on a network file system
MAX_DEPTH = 12
MAX_RC_SIZE = 1 << 20

_USER_RC_FILES = (".modulerc", ".modulerc.lua")
_RC_FILES = (".version", *_USER_RC_FILES)  # a later one overrules an earlier one


def read_catalogue(context: TargetContext, system: ModuleSystem | None) -> Catalogue:
    """Return the modules that a system would offer. Without a system, take what either would."""
    reader = _CatalogueReader(context, system)
    directories, origin = reader.read_search_path()
    global_rc_files = reader.find_global_rc_files() if directories else []

    # What is read later overrules. A default in the site's or the user's file beats one beside the
    # modules in Lmod, and loses in Environment Modules.
    if system is not LMOD:
        for path in global_rc_files:
            reader.read_rc_file(path, package="")

    for directory in reversed(directories):
        reader.walk(directory, package="", ancestors=())

    if system is LMOD:
        for path in global_rc_files:
            reader.read_rc_file(path, package="")

    return reader.build_catalogue(directories, origin)


class _CatalogueReader:
    """Gathers what module files and modulerc files say."""

    def __init__(self, context: TargetContext, system: ModuleSystem | None) -> None:
        self._context = context
        self._tree = context.tree
        self._system = system
        self._reads_lua = system is not TCL
        self._ignored_names = (system or LMOD).ignored_names
        self._deadline = time.monotonic() + WALK_TIMEOUT

        self._modules: dict[str, str] = {}  # the directory of each
        self._aliases: dict[str, str] = {}
        self._hidden: set[str] = set()
        self._refused: dict[str, str] = {}  # files that do not load, with the reason
        self._forbidden: dict[str, str] = {}  # modules and whole packages, with the reason
        self._unseen: list[str] = []

    def read_search_path(self) -> tuple[tuple[str, ...], str]:
        """Return the directories of modules, and the variable or file that names them."""
        env = self._context.env
        written = split_list(env.get("MODULEPATH", ""))
        origin = "MODULEPATH"

        if self._system and "MODULEPATH" not in env:
            for path in self._system.path_files:
                with self._recording_unreadable():
                    text = self._tree.text(path, MAX_RC_SIZE)
                    if text and not written:
                        written = re.sub("#.*", "", text).replace(":", " ").split()
                        origin = path

        workdir = self._context.launch.workdir
        directories = [
            absolute_path(directory, workdir).rstrip("/") or "/" for directory in written
        ]
        return tuple(dict.fromkeys(directories)), origin

    def find_global_rc_files(self) -> list[str]:
        """Return the site's and the user's modulerc files."""
        env = self._context.env
        if self._system is not TCL and env.get("LMOD_MODULERCFILE"):
            paths = split_list(env["LMOD_MODULERCFILE"])
        else:
            paths = split_list(env.get("MODULERCFILE", ""))

        if env.get("HOME"):
            paths += [f"{env['HOME']}/{name}" for name in _USER_RC_FILES]
        return [path for path in paths if is_visible_file(self._context, path)]

    def walk(self, root: str, package: str, ancestors: tuple[str, ...]) -> None:
        """Read the directory `package` below a directory of MODULEPATH.

        `ancestors` are the real paths of the directories above it, by which a loop is noticed.
        """
        directory = posixpath.join(root, package)
        with self._recording_unreadable():
            real_directory = self._tree.realpath(directory)
            if real_directory is None or real_directory in ancestors or len(ancestors) > MAX_DEPTH:
                return

            entries = self._tree.entries(directory)
            for name in _RC_FILES:
                if name in entries:
                    self.read_rc_file(posixpath.join(directory, name), package)

            for name, kind in entries.items():
                if time.monotonic() > self._deadline:
                    raise Unreadable(root, f"reading did not finish in {WALK_TIMEOUT:.0f} s")
                if name in _RC_FILES or re.fullmatch(self._ignored_names, name):
                    continue

                module_name = posixpath.join(package, name)
                with self._recording_unreadable():
                    self._read_entry(root, module_name, kind, (*ancestors, real_directory))

    def read_rc_file(self, path: str, package: str) -> None:
        if path.endswith(".lua") and not self._reads_lua:
            return

        with self._recording_unreadable():
            text = self._tree.text(path, MAX_RC_SIZE) or ""
            for kind, name, target in parse_modulerc(text, package):
                if kind == "alias":
                    self._aliases[name] = target
                elif kind == "virtual":
                    self._modules[name] = posixpath.dirname(path)
                elif kind == "hide":
                    self._hidden.add(name)
                else:
                    self._forbidden[name] = f"{path} forbids it"

    def build_catalogue(self, directories: tuple[str, ...], origin: str) -> Catalogue:
        forbidden = {}
        for name in self._modules:
            for prefix in _list_prefixes(name):
                if prefix in self._forbidden:
                    forbidden[name] = self._forbidden[prefix]

        modules = {name: root for name, root in self._modules.items() if name not in forbidden}
        reasons = {**self._refused, **forbidden}

        return Catalogue(
            folders=directories,
            origin=origin,
            modules=dict(sorted(modules.items())),
            hidden=tuple(filter(self._is_hidden, sorted(modules))),
            aliases=self._aliases,
            refused={name: reason for name, reason in reasons.items() if name not in modules},
            unseen=tuple(dict.fromkeys(self._unseen)),
        )

    def _is_hidden(self, name: str) -> bool:
        has_dot_part = "/." in f"/{name}"
        return has_dot_part or not self._hidden.isdisjoint(_list_prefixes(name))

    def _read_entry(self, root: str, name: str, kind: str, ancestors: tuple[str, ...]) -> None:
        path = posixpath.join(root, name)
        real_path = self._tree.realpath(path)

        if real_path is None:
            self._refused[strip_lua_suffix(name)] = f"{path} is a dangling symlink"
        elif kind == LINK and name.endswith("/default") and self._system is not TCL:
            version = strip_lua_suffix(posixpath.basename(real_path))
            self._aliases[name] = posixpath.join(posixpath.dirname(name), version)
        elif self._tree.is_directory(real_path):
            self.walk(root, name, ancestors)
        elif name.endswith(".lua") and self._reads_lua:
            self._modules[strip_lua_suffix(name)] = root
        elif self._tree.is_file(real_path):
            self._read_tcl_file(root, name, real_path)

    def _read_tcl_file(self, root: str, name: str, real_path: str) -> None:
        with self._tree.open(real_path) as blob:
            is_tcl = blob.read(0, len(COOKIE)) == COOKIE

        path = posixpath.join(root, name)
        if is_tcl:
            self._modules[name] = root
        elif name.endswith(".lua"):
            reason = f"{path} is in Lua, which {TCL.title} does not read"
            self._refused[strip_lua_suffix(name)] = reason
        else:
            self._refused[name] = f"{path} does not start with {COOKIE.decode()}"

    @contextlib.contextmanager
    def _recording_unreadable(self) -> Iterator[None]:
        """Note what cannot be read in the catalogue, and go on.

        Sites keep the modules of licensed software from most users. That is no gap, unless such a
        module is asked for.
        """
        try:
            yield
        except Unreadable as error:
            self._unseen.append(str(error))


def _list_prefixes(name: str) -> list[str]:
    """Return "a", "a/b" and "a/b/c" for "a/b/c"."""
    parts = name.split("/")
    return ["/".join(parts[: count + 1]) for count in range(len(parts))]
