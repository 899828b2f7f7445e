"""What only the ENTRYPOINT, the runscript or a shell's start-up files set up, which `apptainer exec` skips."""

from __future__ import annotations

import contextlib
import posixpath
import re
import shlex
from dataclasses import replace
from typing import Iterator

from envcheck.core.context import TargetContext
from envcheck.core.facts.apptainer import Lost, Skipped
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.filesystem import FileSystem, Unreadable, within
from envcheck.core.frameworks.registry import FRAMEWORKS
from envcheck.core.job.entrypoint import read_command
from envcheck.core.subjects.apptainer.data import RUNSCRIPT
from envcheck.core.subjects.context import CollectorContext

_SHELL_FILES = (
    "root/.bashrc",
    "home/*/.bashrc",
    "etc/bash.bashrc",
    "etc/bashrc",
    "etc/profile.d/*.sh",
)
_MAY_ACTIVATE = re.compile(r"activate|PATH=")
MAX_LOST = 20


def plain_python(context: TargetContext, env: dict[str, str]) -> str | None:
    found = (
        context.which(name, [folder])
        for folder in env.get("PATH", "").split(":")
        for name in ("python3", "python")
        if folder
    )
    with contextlib.suppress(Unreadable):  # which is a gap of the interpreter's already
        return next(filter(None, found), None)
    return None


def skipped_scripts(
    context: TargetContext, env: dict[str, str], plain: str | None
) -> Iterator[Skipped]:
    if (
        context.plan.python and "/" in context.plan.python
    ):  # the job names its interpreter, whatever PATH says
        return
    launch = replace(context.launch, env={**env, "HOME": env.get("HOME", "/root")})
    seen = {posixpath.dirname(plain or "")}
    for source, argv in _scripts(context):
        reading = read_command(context.tree, launch, argv)
        python = reading.python or (
            _applied_python(context, plain) if source == "ENTRYPOINT" else None
        )
        if python and posixpath.dirname(python) not in seen:
            seen.add(posixpath.dirname(python))
            own = [
                name
                for name in _packages(context, python)
                if not plain or name not in _packages(context, plain)
            ]
            yield Skipped(source, reading.evidence, python, tuple(own))


def lost_files(collector: CollectorContext, env: dict[str, str]) -> list[Lost]:
    """Known only where the ENTRYPOINT was applied. Elsewhere those files are already reported as missing."""
    found: dict[tuple[str, str], Lost] = {}
    for variable in ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH"):
        kept = env.get(variable, "").split(":")
        added = [
            f
            for f in collector.context.env.get(variable, "").split(":")
            if f.startswith("/") and f not in kept
        ]
        for folder in added:
            for entry in collector.entries:
                file = _through(collector.context, entry, variable, folder, kept)
                if file:
                    found.setdefault((variable, folder), Lost(variable, folder, file, entry.label))
    return list(found.values())[:MAX_LOST]


def _through(
    context: TargetContext, entry: EntryPoint, variable: str, folder: str, kept: list[str]
) -> str | None:
    if variable == "LD_LIBRARY_PATH" and entry.kind != "installed":
        only = (
            each.copy
            for each in entry.libraries
            if each.copy.via == "ld_library_path" and not each.hidden
        )
        return next((copy.path for copy in only if copy.folder == folder), None)
    if variable == "PYTHONPATH" and entry.kind == "import" and entry.path:
        return entry.path if within(entry.path, context.tree.real(folder) or folder) else None
    if (
        variable == "PATH"
        and entry.kind == "command"
        and entry.path == posixpath.join(folder, entry.name)
    ):
        return None if context.which(entry.name, kept) else entry.path
    return None


def _applied_python(context: TargetContext, plain: str | None) -> str | None:
    python = plain_python(context, context.env)
    return None if python == plain else python


def _scripts(context: TargetContext) -> Iterator[tuple[str, list[str]]]:
    launch, tree = context.launch, context.tree
    if launch.entrypoint:
        yield "ENTRYPOINT", [*launch.entrypoint, *launch.cmd]
    with contextlib.suppress(Unreadable, ValueError):
        yield from _runscript(tree) if launch.apptainer else ()
    for pattern in _SHELL_FILES:
        with contextlib.suppress(
            Unreadable
        ):  # what the image's user may not read activates nothing for it
            paths = [
                path
                for path in tree.glob("/", pattern)
                if _MAY_ACTIVATE.search(tree.text(path) or "")
            ]
            yield from ((path, ["sh", path]) for path in paths)


def _runscript(tree: FileSystem) -> Iterator[tuple[str, list[str]]]:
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


def packages_in(context: TargetContext, sites: list[str]) -> list[str]:
    """The frameworks and declared imports in these folders. Raises Unreadable."""
    names = dict.fromkeys(
        [*(each.package for each in FRAMEWORKS), *(n.split(".")[0] for n in context.plan.imports)]
    )
    there = {name.partition(".")[0] for site in sites for name in context.tree.entries(site)}
    return [name for name in names if name in there]


def _packages(context: TargetContext, python: str) -> list[str]:
    prefix = posixpath.dirname(posixpath.dirname(python))
    with contextlib.suppress(Unreadable):
        sites = [
            s
            for lib in ("lib*", "local/lib")
            for s in context.tree.glob(prefix, f"{lib}/python3*/*-packages")
        ]
        return packages_in(context, sites)
    return []
