"""Which Python the job runs, and its version."""

from __future__ import annotations

import contextlib
import posixpath
import re
from typing import Iterator, NamedTuple

from envcheck.core.context import TargetContext
from envcheck.core.filesystem import FileSystem, Unreadable, absolute
from envcheck.core.formats.metadata import macros, settings
from envcheck.core.formats.sonames import stem
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.process import Process
from envcheck.core.python import suffixes
from envcheck.core.version import numbers

_PYTHON = re.compile(r"python(\d(\.\d+[tdm]{0,2})?)?")
_EMBEDDED_PATH = rb"/[\w./+-]{1,400}\0"


class Interpreter(NamedTuple):
    path: str  # as the job starts it: a venv is told by this, not by the file behind it
    chosen_by: str
    binary: Binary | None  # None for a wrapper script
    prefix: str  # of the standard library
    venv: str | None
    stdlib: str | None
    release: str  # 3.11, or 3.13t; empty if it cannot be told
    suffixes: tuple[
        str, ...
    ] = ()  # of the extensions that it imports, in its order; empty if they cannot be told
    is_recognised: bool = False  # its program says that it is CPython of that release
    core: tuple[Binary, ...] = ()  # its program and its libpython


def choose(context: TargetContext) -> tuple[str, str] | None:
    """The path of the job's Python, and what decided it."""
    launch = context.launch
    if context.plan.python:
        return context.which(context.plan.python) or context.plan.python, "--python"
    command = launch.entrypoint or launch.cmd
    program = context.which(command[0]) if command else None
    if program is None and launch.entrypoint and _PYTHON.fullmatch(posixpath.basename(command[0])):
        return command[0], "ENTRYPOINT"
    if program is not None:
        for name in (program, *context.shebang(program)[:1]):
            path = context.which(name) if _PYTHON.fullmatch(posixpath.basename(name)) else None
            if path is not None:
                return _unshim(context, path), "ENTRYPOINT" if launch.entrypoint else "CMD"
    found = [
        context.which(name, [folder])
        for folder in context.path_folders()
        for name in ("python3", "python")
    ]
    paths = [_unshim(context, path) for path in found if path]
    paths.sort(key=lambda path: "python2" in posixpath.basename(context.tree.real(path) or ""))
    return (paths[0], "PATH") if paths else None


def describe(context: TargetContext, path: str, chosen_by: str) -> Interpreter:
    """Work out an interpreter's release, prefix and suffixes from its files."""
    tree = context.tree
    real = tree.real(path) or path
    venv, config = _venv(tree, path)
    binary = context.binaries.get(real)

    core = _core_binaries(context, binary)
    embedded: tuple[str, ...] = ()
    with context.looking("python", real):
        embedded = suffixes.read_embedded(core)
    own_release = suffixes.release_of(embedded[0]) if embedded else ""

    release = _stated_release(real, config)
    if own_release == release + "t":  # a free-threaded build is also installed as python3.X
        release = own_release

    prefix, stdlib = _find_stdlib(context, real, config.get("home", ""), core, release, own_release)
    if stdlib is not None:
        release = posixpath.basename(stdlib)[len("python") :]
        stdlib = tree.real(stdlib)
    elif not release:
        sites = tree.glob(venv or prefix, "lib*/python[23].*/*-packages")
        release = sites[-1].split("/")[-2][len("python") :] if sites else own_release

    is_recognised = bool(release) and release == own_release
    return Interpreter(
        path=path,
        chosen_by=chosen_by,
        binary=binary,
        prefix=prefix,
        venv=venv,
        stdlib=stdlib,
        release=release,
        suffixes=embedded
        if is_recognised
        else suffixes.predict(release, binary or context.search_for(None).loader),
        is_recognised=is_recognised,
        core=tuple(core),
    )


def _core_binaries(context: TargetContext, program: Binary | None) -> list[Binary]:
    """Return the program, and the libpython that it loads."""
    if program is None:
        return []
    if not any(
        name.startswith("libpython") for name in map(posixpath.basename, program.elf.needed)
    ):
        return [program]

    load = Process(context.search_for(program)).start(program)
    return [
        program,
        *(
            mapped.binary
            for mapped in load.mapped
            if stem(mapped.binary.path).startswith("libpython")
        ),
    ]


def _stated_release(program: str, config: dict[str, str]) -> str:
    """Return the release in the program's name, or else that in pyvenv.cfg."""
    named = re.search(r"python(\d\.\d+t?)", posixpath.basename(program))
    if named:
        return named.group(1)

    configured = re.match(r"\d\.\d+", config.get("version") or config.get("version_info") or "")
    return configured.group() if configured else ""


def _find_stdlib(
    context: TargetContext,
    program: str,
    venv_home: str,
    core: list[Binary],
    release: str,
    own_release: str,
) -> tuple[str, str | None]:
    """Return the prefix, and the standard library in it if there is one."""
    libdir = "lib*"
    if numbers(release or own_release) >= (3, 9):
        libdir = context.env.get("PYTHONPLATLIBDIR") or libdir

    if not release:
        releases = [*filter(None, [own_release]), "[23].*"]
    elif release == own_release or release.endswith("t"):
        releases = [release]
    else:
        releases = [release, release + "t"]
    folders = [f"{libdir}/python{each}" for each in releases]

    home = context.env.get("PYTHONHOME", "").partition(":")[0]
    home = home and absolute(home, context.launch.workdir)
    searched = [home] if home else _searched_prefixes(program, venv_home)

    for prefix in searched:
        stdlib = _stdlib_with(context.tree, prefix, folders, "os.py*")
        if stdlib is not None:
            return prefix, stdlib

    # With no landmark CPython goes on with the prefix that it was given or built for, and 3.11 needs no os.py.
    for prefix in [home] if home else _embedded_prefixes(context, core):
        with contextlib.suppress(Unreadable):  # most of these strings are no prefix
            stdlib = _stdlib_with(context.tree, prefix, folders[:1], "encodings")
            if stdlib is not None:
                return prefix, stdlib

    return home or posixpath.dirname(venv_home.rstrip("/") or posixpath.dirname(program)), None


def _searched_prefixes(program: str, venv_home: str) -> list[str]:
    """As in CPython's getpath.py: upwards from a venv's `home` or from the program, and never the root itself."""
    starts = filter(None, (venv_home, posixpath.dirname(program)))
    return [folder for start in starts for folder in _ancestors(start) if folder != "/"]


def _embedded_prefixes(context: TargetContext, core: list[Binary]) -> list[str]:
    """Return the absolute paths in an interpreter's constants, among which is the prefix that it was built for."""
    paths: list[str] = []
    for binary in core:
        with context.looking("python", binary.path):
            paths += [path[:-1].decode() for path in binary.search_all(_EMBEDDED_PATH)]
    return list(dict.fromkeys(posixpath.normpath(path) for path in paths if path.strip("/.")))


def _stdlib_with(tree: FileSystem, prefix: str, folders: list[str], landmark: str) -> str | None:
    landmarks = (path for folder in folders for path in tree.glob(prefix, f"{folder}/{landmark}"))
    return next(map(posixpath.dirname, landmarks), None)


def full_version(context: TargetContext, python: Interpreter) -> tuple[str | None, str]:
    """The version and its evidence."""
    release = python.release.rstrip("t")
    if not release:
        return None, ""
    pattern = rb"(?<![\d.])(%s\.\d{1,2}(?:(?:a|b|rc)\d+)?)\+?\0" % re.escape(release).encode()
    for binary in python.core:
        with context.looking("python", binary.path):
            found = binary.search(pattern)
            if found:
                return found.group(1).decode(), "embedded string"
    for header in context.tree.glob(python.prefix, f"include/python{release}*/patchlevel.h"):
        version = macros(context.tree.text(header) or "").get("PY_VERSION")
        if version:
            return version.rstrip("+"), "header patchlevel.h"
    return release, "file name"


def _venv(tree: FileSystem, path: str) -> tuple[str | None, dict[str, str]]:
    folder = posixpath.dirname(posixpath.normpath(path))
    for place in (folder, posixpath.dirname(folder)):
        text = tree.text(posixpath.join(place, "pyvenv.cfg"))
        if text is not None:
            return posixpath.dirname(folder), settings(text)
    return None, {}


def _unshim(context: TargetContext, path: str) -> str:
    """The interpreter behind a pyenv shim."""
    folder, name = posixpath.split(path)
    if posixpath.basename(folder) != "shims":
        return path
    root = posixpath.dirname(folder)
    files = [
        posixpath.join(place, ".python-version") for place in _ancestors(context.launch.workdir)
    ]
    texts = (context.tree.text(file) for file in (*files, root + "/version"))
    selected = context.env.get("PYENV_VERSION") or next(filter(None, texts), "system")
    for version in selected.replace(":", " ").split():
        others = [place for place in context.path_folders() if place != folder]
        found = context.which(
            name, others if version == "system" else [f"{root}/versions/{version}/bin"]
        )
        if found:
            return found
    return path


def _ancestors(folder: str) -> Iterator[str]:
    yield folder
    while folder != posixpath.dirname(folder):
        folder = posixpath.dirname(folder)
        yield folder
