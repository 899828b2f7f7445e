"""Random library graphs in a root folder, and jobs to run in them. A seed fixes the graph.

There are six libraries, each with a few copies that differ in what they define, need and search.
Most choices lean towards a graph that loads, since the loader stops at the first fault and shows
nothing beyond it.
"""

from __future__ import annotations

import os
import posixpath
import random
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from tests.support.glibc import Glibc, Job, Open
from tests.support.linker import Linker, Module, patched, without_sections

T = TypeVar("T")
PROGRAM = "/app/bin/main"
SYMBOLS = (("f0", "g0"), ("f1", "d1"), ("f2", "g2"), ("f3", "t3"), ("f4", "d4"), ("f5", "g5"))
LIBRARIES = range(len(SYMBOLS))
FOLDERS = (
    "/opt/a/lib",
    "/opt/a/peer",
    "/opt/b/lib",
    "/opt/b/peer",
    "/app/lib",
    "/work",
    "/work/rel",
)
LINKS = {
    "/links/a": "/opt/a/lib",
    "/links/b": "../../../opt/b/lib",
    "/links/loop": "loop",
    "/links/main": "../app/bin/main",
}
ELEMENTS = (
    *FOLDERS,
    *("/links/a", "/links/b/", "/links/a/../peer", "/links/loop", "/nowhere", "/nowhere/../work"),
    *(
        "$ORIGIN",
        "${ORIGIN}",
        "$ORIGIN/../peer",
        "${ORIGIN}/../peer",
        "$ORIGIN/../lib",
        "${ORIGIN}/../lib",
    ),
    *(
        "/links/a",
        "/links/b",
        "$ORIGIN",
        "$ORIGIN/../peer",
        "${ORIGIN}/../peer",
        "",
    ),  # again, for weight
    *(
        "/opt/$LIB",
        "/opt/${LIB}",
        "$ORIGINAL",
        "",
        ".",
        "rel",
        "../links/loop",
        f"{PROGRAM}/../../lib",
    ),
)
# The versions of a release, and what follows the names of its two symbols. None: the symbol is not
# there.
RELEASES: dict[tuple[tuple[str, ...], tuple[str | None, str | None]], int] = {
    ((), ("", "")): 5,
    ((), ("", None)): 1,
    ((), (None, None)): 1,
    (("V1",), ("@@V1", "@@V1")): 1,
    (("V1",), ("@@V1", None)): 1,
    (("V1", "V2"), ("@@V1", "@@V2")): 24,
    (("V1", "V2"), ("@V1", "@V2")): 2,
    (("V1", "V2"), ("@@V2", "@@V1")): 1,
    (("V1", "V2"), ("", "")): 1,
}
LINKED_RELEASES = (((), ("", "")), (("V1", "V2"), ("@@V1", "@@V2")))
KINDS = {
    "file": 60,
    "symlink": 30,
    "hard link": 10,
    "dangling": 4,
    "loop": 4,
    "other cpu": 4,
    "32-bit": 4,
    "empty": 2,
    "text": 1,
    "folder": 1,
    "program": 1,
    "bad header": 3,
    "debug information": 1,
}
# Big-endian, an ELF version, FreeBSD's ABI, an ABI version, padding, an object file, a second ELF
# version
BAD_HEADERS = (
    (5, b"\2"),
    (6, b"\2"),
    (7, b"\x09"),
    (8, b"\x20"),
    (12, b"\1"),
    (16, b"\1"),
    (20, b"\2"),
)


@dataclass(frozen=True)
class Graph:
    root: Path
    jobs: tuple[Job, ...]
    modules: dict[str, Module]  # by the real path of each library, and of the program


def generate(seed: int, root: Path, linker: Linker, glibc: Glibc, jobs: int) -> Graph:
    builder = _Builder(random.Random(seed), root, linker, glibc)
    builder.build()
    return Graph(root, tuple(builder.job() for _ in range(jobs)), builder.modules)


class _Builder:
    def __init__(self, chance: random.Random, root: Path, linker: Linker, glibc: Glibc) -> None:
        self.chance, self.root, self.linker, self.glibc = chance, root, linker, glibc
        self.modules: dict[str, Module] = {}
        self.folders = (*FOLDERS, f"/opt/{glibc.lib}")
        self.configured = chance.sample(self.folders, 3)
        self.paths = [self._paths(library) for library in LIBRARIES]

    def build(self) -> None:
        self._lay_out()
        self._write(PROGRAM, self._program())
        (self.root / PROGRAM[1:]).chmod(0o755)
        for library in LIBRARIES:
            for position, path in enumerate(self.paths[library]):
                self._place(library, path, self._weighted(KINDS) if position else "file")
        self._cache()
        if self._maybe(0.2):
            listed = self.chance.choice(" \t\n:").join(self._preloads())
            self._write("/etc/ld.so.preload", f"# {_file_name(0)}\n{listed}\n".encode())

    def job(self) -> Job:
        env = {}
        if self._maybe(0.7):
            env["LD_LIBRARY_PATH"] = self._search_path(self.chance.choice("::;"))
        if self._maybe(0.25):
            env["LD_PRELOAD"] = self.chance.choice(" :").join(self._preloads())
        if self._maybe(0.1):
            env["LD_BIND_NOW"] = self.chance.choice(("1", ""))
        opens = tuple(
            Open(
                self._name(library, 0.3),
                self._maybe(0.5),
                self._maybe(0.5),
                self.chance.randrange(6),
            )
            for library in self.chance.choices(LIBRARIES, k=5)
        )
        program = self.chance.choice((PROGRAM, "/links/main"))
        return Job(program, self.chance.choice(("/work", "/work", "/opt/a/lib")), env, opens)

    def _paths(self, library: int) -> list[str]:
        """The first is a sound file, and nearly always where the loader looks unasked."""
        home = self._weighted(
            {tuple(self.glibc.default_folders): 14, tuple(self.configured): 5, FOLDERS: 1}
        )
        folders = [
            self.chance.choice(home),
            *self.chance.sample(self.folders, self.chance.randint(2, 4)),
        ]
        return [f"{folder}/{_file_name(library)}" for folder in dict.fromkeys(folders)]

    def _lay_out(self) -> None:
        for folder in (
            *self.folders,
            "/app/bin",
            "/links",
            "/store",
            "/etc",
            "/usr/lib",
            "/usr/lib64",
        ):
            (self.root / folder[1:]).mkdir(parents=True, exist_ok=True)
        if self._maybe(0.5):
            (self.root / "lib").symlink_to("usr/lib")
            (self.root / "lib64").symlink_to("usr/lib64")
        for folder in self.glibc.default_folders:
            (self.root / folder[1:]).mkdir(parents=True, exist_ok=True)
        for link, target in LINKS.items():
            (self.root / link[1:]).symlink_to(target)
        self.glibc.install(self.root)

    def _place(self, library: int, path: str, kind: str) -> None:
        file, home = self.root / path[1:], self.paths[library][0]
        if kind == "file":
            self._library(library, path)
        elif kind == "symlink":
            stored = f"/store/{len(self.modules)}.so"
            self._library(library, stored)
            file.symlink_to(
                self.chance.choice(
                    (stored, home, posixpath.relpath(stored, posixpath.dirname(path)))
                )
            )
        elif kind == "hard link":
            os.link(self.root / home[1:], file)
            self.modules[path] = self.modules[self._real(home)]
        elif kind in ("dangling", "loop"):
            file.symlink_to("gone.so" if kind == "dangling" else file.name)
        elif kind == "folder":
            file.mkdir()
        else:
            self._write(path, self._unusable(library, kind))
        if path == home or self._maybe(0.5):
            alias = file.with_name(_alias(library))
            if kind == "file" and self._maybe(0.5):
                os.link(file, alias)
                self.modules[self._real(posixpath.join(posixpath.dirname(path), alias.name))] = (
                    self.modules[self._real(path)]
                )
            else:
                alias.symlink_to(file.name)

    def _unusable(self, library: int, kind: str) -> bytes:
        home = self.root / self.paths[library][0][1:]
        sound = home.read_bytes()
        if kind == "debug information":
            return self.linker.debug_information(home)
        if kind == "32-bit":
            return self.linker.library_32(_file_name(library))
        return {
            "empty": b"",
            "text": b"/* GNU ld script */\n" * self.chance.choice((1, 9)),
            "other cpu": patched(sound, 18, self.chance.choice((b"\xb7", b"\x2b"))),
            "bad header": patched(sound, *self.chance.choice(BAD_HEADERS)),
            "program": (self.root / PROGRAM[1:]).read_bytes(),
        }[kind]

    def _library(self, library: int, path: str) -> None:
        later = [
            other
            for other in LIBRARIES
            if other > library or (other < library and self._maybe(0.15))
        ]
        needed = self.chance.sample(later, min(len(later), self.chance.choice((0, 1, 1, 2))))
        strangers = [other for other in LIBRARIES if other != library and other not in needed]
        underlinked = [self.chance.choice(strangers)] if self._maybe(0.15) else []
        soname = self._weighted(
            {_file_name(library): 16, None: 3, "libother.so": 1, _file_name(strangers[0]): 1}
        )
        release = _release(library, soname, *self._weighted(RELEASES))
        module = self._linked(release, needed, underlinked)
        if self._maybe(0.02):
            module = replace(module, options=(*module.options, "-z", "nodlopen"))
        if self._maybe(0.7):  # which gives it a version table
            module = replace(module, libc=True, uses=(*module.uses, ("getpid", "call")))
        module = replace(module, weak_versions=self._maybe(0.25))
        self.modules[self._real(path)] = module
        data = self.linker.library(module)
        self._write(
            path,
            without_sections(data) if path != self.paths[library][0] and self._maybe(0.3) else data,
        )

    def _program(self) -> bytes:
        needed = self.chance.sample(LIBRARIES, self.chance.choice((0, 0, 1, 1, 2)))
        spare = [name for other in LIBRARIES if other not in needed for name in SYMBOLS[other]]
        module = self._linked(Module(defines=(self.chance.choice(spare),)), needed, [])
        # Only a position-independent program looks up the address of a function when it starts.
        pie = self._maybe(0.7) or any(
            how != "call" and name[0] in "fg" for name, how in module.uses
        )
        self.modules[PROGRAM] = module
        return self.linker.program(module, pie=pie)

    def _linked(self, module: Module, needed: list[int], underlinked: list[int]) -> Module:
        """The module with its needs, the symbols that it uses, its search paths and its options."""
        needs, uses = [], []
        for other in needed + underlinked:
            release = self.chance.choice(LINKED_RELEASES)
            name = self._name(other, 0.06)
            if "$" in name and self._maybe(0.4):  # with versions, that never loads
                release = LINKED_RELEASES[0]
            needs += [_release(other, name, *release)] if other in needed else []
            for symbol in self.chance.sample(SYMBOLS[other], self.chance.choice((0, 1, 1, 2, 2))):
                ways = {
                    "call": 6 * (symbol[0] in "fg"),
                    "address": 2,
                    "weak": 2 * (other in underlinked),
                }
                uses.append((symbol, self._weighted(ways)))
        options = [f"--hash-style={self.chance.choice(('gnu', 'gnu', 'sysv', 'both'))}"]
        for keyword, odds in (("now", 0.15), ("nodefaultlib", 0.04)):
            options += ["-z", keyword] if self._maybe(odds) else []
        tags = self._weighted({(): 2, ("rpath",): 5, ("runpath",): 3, ("rpath", "runpath"): 1})
        rpath, runpath = (
            self._search_path(":") or "." if tag in tags else None for tag in ("rpath", "runpath")
        )
        return replace(
            module,
            needs=tuple(needs),
            uses=tuple(uses),
            rpath=rpath,
            runpath=runpath,
            options=tuple(options),
        )

    def _cache(self) -> None:
        self._write("/etc/ld.so.conf", "\n".join(self.configured).encode())
        layout = self._weighted({"new": 12, "compat": 3, "old": 3, "none": 1, "damaged": 1})
        if layout == "damaged":
            self._write("/etc/ld.so.cache", b"not a cache")
        elif layout != "none":
            self.glibc.ldconfig(self.root, "-X", "-c", layout)
        for path in self.chance.sample([path for paths in self.paths for path in paths[1:]], 3):
            if posixpath.dirname(path) in self.configured and not os.path.isdir(
                self.root / path[1:]
            ):
                (self.root / path[1:]).unlink()

    def _name(self, library: int, odds_of_path: float) -> str:
        if not self._maybe(odds_of_path):
            return self._weighted({_file_name(library): 5, _alias(library): 1})
        path = self.chance.choice(self.paths[library])
        for link, folder in (("/links/a", "/opt/a/lib"), ("/links/b", "/opt/b/lib")):
            path = path.replace(folder, link)
        return self._weighted({path: 3, f"..{path}": 1, f"$ORIGIN/../../../..{path}": 2})

    def _preloads(self) -> list[str]:
        names = [self._name(library, 0.4) for library in self.chance.choices(LIBRARIES, k=2)]
        return self.chance.sample([*names, "libgone.so"], self.chance.randint(1, 2))

    def _search_path(self, separator: str) -> str:
        return separator.join(self.chance.choices(ELEMENTS, k=self.chance.randint(1, 5)))

    def _real(self, path: str) -> str:
        return "/" + str((self.root / path[1:]).resolve().relative_to(self.root.resolve()))

    def _write(self, path: str, data: bytes) -> None:
        (self.root / path[1:]).write_bytes(data)

    def _maybe(self, odds: float) -> bool:
        return self.chance.random() < odds

    def _weighted(self, weights: dict[T, int]) -> T:
        return self.chance.choices(list(weights), list(weights.values()))[0]


def _file_name(library: int) -> str:
    return f"lib{library}.so.1"


def _alias(library: int) -> str:
    return f"lib{library}.so"


def _release(
    library: int, soname: str | None, versions: tuple[str, ...], marks: tuple[str | None, ...]
) -> Module:
    defines = (
        name + mark for name, mark in zip(SYMBOLS[library], marks, strict=True) if mark is not None
    )
    return Module(soname, versions, tuple(defines))
