"""What only the ENTRYPOINT, the runscript or a shell's start-up files set up, which `apptainer exec` skips."""

from __future__ import annotations

import contextlib
import posixpath
import re
import shlex
from dataclasses import replace
from typing import Iterator

from envcheck.core.context import Survey
from envcheck.core.facts.apptainer import Lost, Skipped
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.filesystem import Tree, Unreadable, within
from envcheck.core.frameworks.registry import FRAMEWORKS
from envcheck.core.job.entrypoint import read_command
from envcheck.core.subjects.apptainer.data import RUNSCRIPT
from envcheck.core.subjects.context import Scene

_SHELL_FILES = ("root/.bashrc", "home/*/.bashrc", "etc/bash.bashrc", "etc/bashrc", "etc/profile.d/*.sh")
_MAY_ACTIVATE = re.compile(r"activate|PATH=")
MAX_LOST = 20


def plain_python(survey: Survey, env: dict[str, str]) -> str | None:
    found = (
        survey.which(name, [folder])
        for folder in env.get("PATH", "").split(":")
        for name in ("python3", "python")
        if folder
    )
    with contextlib.suppress(Unreadable):  # which is a gap of the interpreter's already
        return next(filter(None, found), None)
    return None


def skipped_scripts(survey: Survey, env: dict[str, str], plain: str | None) -> Iterator[Skipped]:
    if survey.plan.python and "/" in survey.plan.python:  # the job names its interpreter, whatever PATH says
        return
    launch = replace(survey.launch, env={**env, "HOME": env.get("HOME", "/root")})
    seen = {posixpath.dirname(plain or "")}
    for source, argv in _scripts(survey):
        reading = read_command(survey.tree, launch, argv)
        python = reading.python or (_applied_python(survey, plain) if source == "ENTRYPOINT" else None)
        if python and posixpath.dirname(python) not in seen:
            seen.add(posixpath.dirname(python))
            own = [name for name in _packages(survey, python) if not plain or name not in _packages(survey, plain)]
            yield Skipped(source, reading.evidence, python, tuple(own))


def lost_files(scene: Scene, env: dict[str, str]) -> list[Lost]:
    """Known only where the ENTRYPOINT was applied. Elsewhere those files are already reported as missing."""
    found: dict[tuple[str, str], Lost] = {}
    for variable in ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH"):
        kept = env.get(variable, "").split(":")
        added = [f for f in scene.survey.env.get(variable, "").split(":") if f.startswith("/") and f not in kept]
        for folder in added:
            for entry in scene.entries:
                file = _through(scene.survey, entry, variable, folder, kept)
                if file:
                    found.setdefault((variable, folder), Lost(variable, folder, file, entry.label))
    return list(found.values())[:MAX_LOST]


def _through(survey: Survey, entry: EntryPoint, variable: str, folder: str, kept: list[str]) -> str | None:
    if variable == "LD_LIBRARY_PATH" and entry.kind != "installed":
        only = (each.copy for each in entry.libraries if each.copy.via == "ld_library_path" and not each.hidden)
        return next((copy.path for copy in only if copy.folder == folder), None)
    if variable == "PYTHONPATH" and entry.kind == "import" and entry.path:
        return entry.path if within(entry.path, survey.tree.real(folder) or folder) else None
    if variable == "PATH" and entry.kind == "command" and entry.path == posixpath.join(folder, entry.name):
        return None if survey.which(entry.name, kept) else entry.path
    return None


def _applied_python(survey: Survey, plain: str | None) -> str | None:
    python = plain_python(survey, survey.env)
    return None if python == plain else python


def _scripts(survey: Survey) -> Iterator[tuple[str, list[str]]]:
    launch, tree = survey.launch, survey.tree
    if launch.entrypoint:
        yield "ENTRYPOINT", [*launch.entrypoint, *launch.cmd]
    with contextlib.suppress(Unreadable, ValueError):
        yield from _runscript(tree) if launch.apptainer else ()
    for pattern in _SHELL_FILES:
        with contextlib.suppress(Unreadable):  # what the image's user may not read activates nothing for it
            paths = [path for path in tree.glob("/", pattern) if _MAY_ACTIVATE.search(tree.text(path) or "")]
            yield from ((path, ["sh", path]) for path in paths)


def _runscript(tree: Tree) -> Iterator[tuple[str, list[str]]]:
    """One that comes from a Docker image holds its ENTRYPOINT as a quoted list of quoted words."""
    text = tree.text(RUNSCRIPT)
    if text is None:
        return
    quoted = re.search(r"(?ms)^OCI_ENTRYPOINT=(.*?)\nOCI_CMD=", text)
    if quoted is None:
        yield "runscript", ["sh", RUNSCRIPT]
        return
    words = shlex.split(" ".join(shlex.split(quoted.group(1))))
    if words:
        yield "ENTRYPOINT", [re.sub(r"\\([$`])", r"\1", word) for word in words]


def packages_in(survey: Survey, sites: list[str]) -> list[str]:
    """The frameworks and declared imports in these folders. Raises Unreadable."""
    names = dict.fromkeys([*(each.package for each in FRAMEWORKS), *(n.split(".")[0] for n in survey.plan.imports)])
    there = {name.partition(".")[0] for site in sites for name in survey.tree.entries(site)}
    return [name for name in names if name in there]


def _packages(survey: Survey, python: str) -> list[str]:
    prefix = posixpath.dirname(posixpath.dirname(python))
    with contextlib.suppress(Unreadable):
        sites = [s for lib in ("lib*", "local/lib") for s in survey.tree.glob(prefix, f"{lib}/python3*/*-packages")]
        return packages_in(survey, sites)
    return []
