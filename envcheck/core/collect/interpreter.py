"""Which Python the job runs, and its version."""

from __future__ import annotations

import posixpath
import re
from typing import Iterator, NamedTuple

from envcheck.core.binaries import Binary
from envcheck.core.collect.survey import Survey
from envcheck.core.formats.metadata import macros, settings
from envcheck.core.tree import Tree

_PYTHON = re.compile(r"python(\d(\.\d+t?)?)?")


class Interpreter(NamedTuple):
    path: str  # as the job starts it: a venv is told by this, not by the file behind it
    chosen_by: str
    binary: Binary | None  # None for a wrapper script
    prefix: str  # of the standard library
    venv: str | None
    stdlib: str | None
    release: str  # 3.11, or 3.13t; empty if it cannot be told


def choose(survey: Survey) -> tuple[str, str] | None:
    """The path of the job's Python, and what decided it."""
    launch = survey.launch
    if survey.plan.python:
        return survey.which(survey.plan.python) or survey.plan.python, "--python"
    command = launch.entrypoint or launch.cmd
    program = survey.which(command[0]) if command else None
    if program is None and launch.entrypoint and _PYTHON.fullmatch(posixpath.basename(command[0])):
        return command[0], "ENTRYPOINT"
    if program is not None:
        for name in (program, *survey.shebang(program)[:1]):
            path = survey.which(name) if _PYTHON.fullmatch(posixpath.basename(name)) else None
            if path is not None:
                return _unshim(survey, path), "ENTRYPOINT" if launch.entrypoint else "CMD"
    found = [survey.which(name, [folder]) for folder in survey.path_folders() for name in ("python3", "python")]
    paths = [_unshim(survey, path) for path in found if path]
    paths.sort(key=lambda path: "python2" in posixpath.basename(survey.tree.real(path) or ""))
    return (paths[0], "PATH") if paths else None


def describe(survey: Survey, path: str, chosen_by: str) -> Interpreter:
    """As CPython's getpath finds its prefix: from the program's real place, upwards, by the landmark os.py."""
    tree = survey.tree
    real = tree.real(path) or path
    venv, config = _venv(tree, path)
    named = re.search(r"python(\d\.\d+t?)", posixpath.basename(real))
    stated = re.match(r"\d\.\d+", config.get("version") or config.get("version_info") or "")
    release = named.group(1) if named else stated.group() if stated else ""
    home = survey.env.get("PYTHONHOME", "").partition(":")[0]
    starts = [posixpath.dirname(real), *filter(None, [config.get("home")])]
    for prefix in [home] if home else [folder for start in starts for folder in _ancestors(start)]:
        for landmark in tree.glob(prefix, f"lib*/python{release or '[23].*'}/os.py*"):
            stdlib = tree.real(posixpath.dirname(landmark)) or ""
            release = release or posixpath.basename(stdlib)[len("python") :]
            return Interpreter(path, chosen_by, survey.binaries.get(real), prefix, venv, stdlib, release)
    prefix = home or posixpath.dirname(posixpath.dirname(real))
    sites = tree.glob(venv or prefix, "lib*/python[23].*/*-packages")
    release = release or (sites[-1].split("/")[-2][len("python") :] if sites else "")
    return Interpreter(path, chosen_by, survey.binaries.get(real), prefix, venv, None, release)


def full_version(survey: Survey, python: Interpreter, core: list[Binary]) -> tuple[str | None, str]:
    """The version and its evidence. `core` are the program and its libpython."""
    release = python.release.rstrip("t")
    if not release:
        return None, ""
    pattern = rb"(?<![\d.])(%s\.\d{1,2}(?:(?:a|b|rc)\d+)?)\+?\0" % re.escape(release).encode()
    for binary in core:
        with survey.looking("python", binary.path):
            found = binary.search(pattern)
            if found:
                return found.group(1).decode(), "embedded string"
    for header in survey.tree.glob(python.prefix, f"include/python{release}*/patchlevel.h"):
        version = macros(survey.tree.text(header) or "").get("PY_VERSION")
        if version:
            return version.rstrip("+"), "header patchlevel.h"
    return release, "file name"


def _venv(tree: Tree, path: str) -> tuple[str | None, dict[str, str]]:
    folder = posixpath.dirname(posixpath.normpath(path))
    for place in (folder, posixpath.dirname(folder)):
        text = tree.text(posixpath.join(place, "pyvenv.cfg"))
        if text is not None:
            return posixpath.dirname(folder), settings(text)
    return None, {}


def _unshim(survey: Survey, path: str) -> str:
    """The interpreter behind a pyenv shim."""
    folder, name = posixpath.split(path)
    if posixpath.basename(folder) != "shims":
        return path
    root = posixpath.dirname(folder)
    files = [posixpath.join(place, ".python-version") for place in _ancestors(survey.launch.workdir)]
    texts = (survey.tree.text(file) for file in (*files, root + "/version"))
    selected = survey.env.get("PYENV_VERSION") or next(filter(None, texts), "system")
    for version in selected.replace(":", " ").split():
        others = [place for place in survey.path_folders() if place != folder]
        found = survey.which(name, others if version == "system" else [f"{root}/versions/{version}/bin"])
        if found:
            return found
    return path


def _ancestors(folder: str) -> Iterator[str]:
    yield folder
    while folder != posixpath.dirname(folder):
        folder = posixpath.dirname(folder)
        yield folder
