"""Works out an interpreter's version, prefix and standard library from its files."""

from __future__ import annotations

import contextlib
import posixpath
import re
from typing import NamedTuple

from envcheck.core.context import TargetContext
from envcheck.core.filesystem import FileSystem, Unreadable, absolute_path
from envcheck.core.formats.constants import parse_macros, parse_settings
from envcheck.core.formats.sonames import stem
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.process import Process
from envcheck.core.python import suffixes
from envcheck.core.version import version_numbers

_EMBEDDED_PATH = rb"/[\w./+-]{1,400}\0"
# A string such as 3.11.2 or 3.13.0rc1+. The release, 3.11, is put in for %s.
_EMBEDDED_VERSION = rb"(?<![\d.])(%s\.\d{1,2}(?:(?:a|b|rc)\d+)?)\+?\0"


class Interpreter(NamedTuple):
    path: str  # as the job starts it: a venv is told by this, not by the file behind it
    chosen_by: str
    binary: Binary | None  # None for a wrapper script
    prefix: str  # of the standard library
    venv: str | None
    stdlib: str | None
    release: str  # 3.11, or 3.13t; empty if it cannot be told
    # Of the extensions that it imports, in its order; empty if they cannot be told
    suffixes: tuple[str, ...] = ()
    is_recognised: bool = False  # its program says that it is CPython of that release
    core: tuple[Binary, ...] = ()  # its program and its libpython


def describe(context: TargetContext, path: str, chosen_by: str) -> Interpreter:
    """Work out an interpreter's release, prefix and suffixes from its files."""
    tree = context.tree
    program = tree.realpath(path) or path
    venv, venv_config = _read_venv(tree, path)
    binary = context.binaries.get(program)
    core = _list_core_binaries(context, binary)

    extension_suffixes: tuple[str, ...] = ()
    with context.gap_on_error("python", program):
        extension_suffixes = suffixes.read_embedded(core)
    built_release = suffixes.parse_release(extension_suffixes[0]) if extension_suffixes else ""

    release = _read_stated_release(program, venv_config)
    if built_release == release + "t":  # a free-threaded build is also installed as python3.X
        release = built_release

    patterns = _list_stdlib_patterns(context, release, built_release)
    prefix, stdlib = _find_stdlib(
        context, patterns, program=program, venv_home=venv_config.get("home", ""), core=core
    )
    if stdlib is not None:
        release = _parse_directory_release(stdlib)
        stdlib = tree.realpath(stdlib)
    elif not release:
        release = _find_site_release(tree, venv or prefix) or built_release

    is_recognised = bool(release) and release == built_release
    if not is_recognised:
        extension_suffixes = suffixes.predict(release, binary or context.search_for(None).loader)

    return Interpreter(
        path=path,
        chosen_by=chosen_by,
        binary=binary,
        prefix=prefix,
        venv=venv,
        stdlib=stdlib,
        release=release,
        suffixes=extension_suffixes,
        is_recognised=is_recognised,
        core=tuple(core),
    )


def read_full_version(context: TargetContext, python: Interpreter) -> tuple[str | None, str]:
    """Return an interpreter's version, such as 3.11.2, and the evidence for it."""
    release = python.release.rstrip("t")
    if not release:
        return None, ""

    pattern = _EMBEDDED_VERSION % re.escape(release).encode()
    for binary in python.core:
        with context.gap_on_error("python", binary.path):
            match = binary.search(pattern)
            if match:
                return match.group(1).decode(), "embedded string"

    for header in context.tree.glob(python.prefix, f"include/python{release}*/patchlevel.h"):
        version = parse_macros(context.tree.text(header) or "").get("PY_VERSION")
        if version:
            return version.rstrip("+"), "header patchlevel.h"

    return release, "file name"


def find_stdlib_archives(tree: FileSystem, python: Interpreter) -> list[str]:
    """Return the archives, such as python311.zip, that may hold its standard library."""
    return tree.glob(python.prefix, f"lib*/python{python.release.replace('.', '')}.zip")


def list_ancestors(directory: str) -> list[str]:
    """Return a directory and all that are above it, the nearest first."""
    ancestors = [directory]
    while directory != posixpath.dirname(directory):
        directory = posixpath.dirname(directory)
        ancestors.append(directory)

    return ancestors


def _read_venv(tree: FileSystem, path: str) -> tuple[str | None, dict[str, str]]:
    """Return the venv that an interpreter's path is in, and the settings of its pyvenv.cfg."""
    bin_directory = posixpath.dirname(posixpath.normpath(path))
    venv = posixpath.dirname(bin_directory)

    for directory in (bin_directory, venv):
        text = tree.text(posixpath.join(directory, "pyvenv.cfg"))
        if text is not None:
            return venv, parse_settings(text)

    return None, {}


def _list_core_binaries(context: TargetContext, program: Binary | None) -> list[Binary]:
    """Return the program, and the libpython that it loads."""
    if program is None:
        return []

    core = [program]
    if any(posixpath.basename(name).startswith("libpython") for name in program.elf.needed):
        load = Process(context.search_for(program)).start(program)
        for mapped in load.mapped:
            if stem(mapped.binary.path).startswith("libpython"):
                core.append(mapped.binary)

    return core


def _read_stated_release(program: str, venv_config: dict[str, str]) -> str:
    """Return the release in the program's name, or else that in pyvenv.cfg."""
    in_name = re.search(r"python(\d\.\d+t?)", posixpath.basename(program))
    if in_name:
        return in_name.group(1)

    version = venv_config.get("version") or venv_config.get("version_info") or ""
    in_config = re.match(r"\d\.\d+", version)
    return in_config.group() if in_config else ""


def _parse_directory_release(directory: str) -> str:
    """Return "3.11" for "/usr/lib/python3.11"."""
    return posixpath.basename(directory)[len("python") :]


def _find_site_release(tree: FileSystem, prefix: str) -> str:
    """Return the release in the path of the last site-packages below a prefix, if there is one."""
    sites = tree.glob(prefix, "lib*/python[23].*/*-packages")
    if not sites:
        return ""
    return _parse_directory_release(posixpath.dirname(sites[-1]))


def _list_stdlib_patterns(context: TargetContext, release: str, built_release: str) -> list[str]:
    """Return the patterns for the standard library below a prefix, the likeliest first.

    `release` is from the program's name or its venv, and `built_release` from its bytes.
    """
    libdir = "lib*"
    if version_numbers(release or built_release) >= (3, 9):
        libdir = context.env.get("PYTHONPLATLIBDIR") or libdir

    if not release:
        releases = ["[23].*"]
        if built_release:
            releases.insert(0, built_release)
    elif release == built_release or release.endswith("t"):
        releases = [release]
    else:
        releases = [release, release + "t"]

    return [f"{libdir}/python{candidate}" for candidate in releases]


def _find_stdlib(
    context: TargetContext, patterns: list[str], *, program: str, venv_home: str, core: list[Binary]
) -> tuple[str, str | None]:
    """Return the prefix, and the standard library in it if there is one."""
    python_home = context.env.get("PYTHONHOME", "").partition(":")[0]
    if python_home:
        python_home = absolute_path(python_home, context.launch.workdir)

    prefixes = [python_home] if python_home else _list_searched_prefixes(program, venv_home)
    for prefix in prefixes:
        stdlib = _find_directory_with(context.tree, prefix, patterns, landmark="os.py*")
        if stdlib is not None:
            return prefix, stdlib

    # With no landmark CPython goes on with the prefix that it was given or built for, and 3.11
    # needs no os.py.
    if not python_home:
        prefixes = _list_embedded_paths(context, core)
    for prefix in prefixes:
        with contextlib.suppress(Unreadable):  # most of these strings are no prefix
            stdlib = _find_directory_with(context.tree, prefix, patterns[:1], landmark="encodings")
            if stdlib is not None:
                return prefix, stdlib

    bin_directory = venv_home.rstrip("/") or posixpath.dirname(program)
    return python_home or posixpath.dirname(bin_directory), None


def _list_searched_prefixes(program: str, venv_home: str) -> list[str]:
    """Return the prefixes that CPython's getpath.py tries.

    It goes upwards from a venv's `home`, then from the program, and never tries the root itself.
    """
    prefixes = []
    for start in (venv_home, posixpath.dirname(program)):
        if start:
            prefixes += [directory for directory in list_ancestors(start) if directory != "/"]

    return prefixes


def _list_embedded_paths(context: TargetContext, core: list[Binary]) -> list[str]:
    """Return the absolute paths in an interpreter's constants. One is the prefix of its build."""
    strings: list[bytes] = []
    for binary in core:
        with context.gap_on_error("python", binary.path):
            strings += binary.search_all(_EMBEDDED_PATH)

    paths = []
    for string in strings:
        path = string.rstrip(b"\0").decode()
        if path.strip("/."):
            paths.append(posixpath.normpath(path))

    return list(dict.fromkeys(paths))


def _find_directory_with(
    tree: FileSystem, prefix: str, patterns: list[str], landmark: str
) -> str | None:
    """Return the first directory of these patterns below a prefix that holds the landmark."""
    for pattern in patterns:
        paths = tree.glob(prefix, f"{pattern}/{landmark}")
        if paths:
            return posixpath.dirname(paths[0])
    return None
