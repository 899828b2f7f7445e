"""What a job loses because `apptainer exec` skips the image's start-up scripts.

Those are the ENTRYPOINT, the runscript and a shell's start-up files.
"""

from __future__ import annotations

import contextlib
import posixpath
import re
from dataclasses import replace
from typing import Iterator, NamedTuple

from envcheck.core.context import TargetContext
from envcheck.core.facts.apptainer import Lost, Skipped
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.filesystem import FileSystem, Unreadable, is_within
from envcheck.core.frameworks.registry import FRAMEWORKS
from envcheck.core.job.entrypoint import read_command
from envcheck.core.job.runscript import read_runscript
from envcheck.core.plan import Plan
from envcheck.core.subjects.context import CollectorContext

MAX_LOST = 20
_SHELL_STARTUP_FILES = (
    "root/.bashrc",
    "home/*/.bashrc",
    "etc/bash.bashrc",
    "etc/bashrc",
    "etc/profile.d/*.sh",
)
_MAY_ACTIVATE = re.compile(r"activate|PATH=")


class _StartupScript(NamedTuple):
    source: str  # "ENTRYPOINT", "runscript" or a path
    argv: list[str]  # the command that would run it


def names_python_by_path(plan: Plan) -> bool:
    """Return whether the job names its interpreter, so that PATH has no say."""
    return "/" in (plan.python or "")


def find_python_on_path(context: TargetContext, env: dict[str, str]) -> str | None:
    with contextlib.suppress(Unreadable):  # the search for the interpreter has recorded that gap
        for directory in filter(None, env.get("PATH", "").split(":")):
            for name in ("python3", "python"):
                path = context.which(name, [directory])
                if path:
                    return path

    return None


def find_skipped_scripts(
    context: TargetContext, env: dict[str, str], default_python: str | None
) -> tuple[Skipped, ...]:
    """Return the scripts that would select another interpreter than the one on PATH."""
    if names_python_by_path(context.plan):
        return ()

    launch = replace(context.launch, env={**env, "HOME": env.get("HOME", "/root")})
    seen_directories = {posixpath.dirname(default_python or "")}

    skipped = []
    for script in _find_startup_scripts(context):
        analysis = read_command(context.tree, launch, script.argv)
        python = analysis.python
        if not python and script.source == "ENTRYPOINT":  # running it may have shown more
            python = find_python_on_path(context, context.env)

        if not python or posixpath.dirname(python) in seen_directories:
            continue
        seen_directories.add(posixpath.dirname(python))

        packages = _find_packages_of(context, python)
        if packages and default_python:
            default_packages = _find_packages_of(context, default_python)
            packages = [name for name in packages if name not in default_packages]
        skipped.append(Skipped(script.source, analysis.evidence, python, tuple(packages)))

    return tuple(skipped)


def find_lost_files(collector: CollectorContext, env: dict[str, str]) -> tuple[Lost, ...]:
    """Return a file that the job needs from each directory that the ENTRYPOINT adds to a path.

    This is known only where the ENTRYPOINT was applied. Elsewhere those files are already reported
    as missing.
    """
    context = collector.context

    # What only the image's own command needs is lost together with that command.
    named = (*context.plan.imports, *context.plan.commands)
    entries = [
        entry for entry in collector.entries if entry.origin != "declared" or entry.name in named
    ]

    lost: dict[tuple[str, str], Lost] = {}
    for variable in ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH"):
        image_directories = env.get(variable, "").split(":")

        for directory in context.env.get(variable, "").split(":"):
            if not directory.startswith("/") or directory in image_directories:
                continue

            for entry in entries:
                if variable == "PATH":
                    file = _command_only_in(context, entry, directory, image_directories)
                elif variable == "LD_LIBRARY_PATH":
                    file = _library_only_in(entry, directory)
                else:
                    file = _module_in(context, entry, directory)

                if file and (variable, directory) not in lost:
                    lost[variable, directory] = Lost(variable, directory, file, entry.label)

    return tuple(lost.values())[:MAX_LOST]


def find_packages_in(context: TargetContext, sites: list[str]) -> list[str]:
    """Return the frameworks and declared imports in these directories. Raises Unreadable."""
    wanted = [framework.package for framework in FRAMEWORKS]
    wanted += [name.partition(".")[0] for name in context.plan.imports]

    installed = set()
    for site in sites:
        for name in context.tree.entries(site):
            installed.add(name.partition(".")[0])

    return [name for name in dict.fromkeys(wanted) if name in installed]


def _find_packages_of(context: TargetContext, python: str) -> list[str]:
    prefix = posixpath.dirname(posixpath.dirname(python))
    try:
        sites = [
            *context.tree.glob(prefix, "lib*/python3*/*-packages"),
            *context.tree.glob(prefix, "local/lib/python3*/*-packages"),
        ]
        return find_packages_in(context, sites)
    except Unreadable:
        return []


def _command_only_in(
    context: TargetContext, entry: EntryPoint, directory: str, image_directories: list[str]
) -> str | None:
    """Return a command's file if it is in this directory, and the image's PATH has no other."""
    if entry.kind != "command" or entry.path != posixpath.join(directory, entry.name):
        return None
    if context.which(entry.name, image_directories):
        return None
    return entry.path


def _library_only_in(entry: EntryPoint, directory: str) -> str | None:
    """Return a library that an entry point finds only in this directory of LD_LIBRARY_PATH."""
    if entry.kind == "installed":
        return None

    for library in entry.libraries:
        copy = library.copy
        if copy.via == "ld_library_path" and copy.folder == directory and not library.hidden:
            return copy.path
    return None


def _module_in(context: TargetContext, entry: EntryPoint, directory: str) -> str | None:
    """Return an import's file if it is in this directory."""
    if entry.kind != "import" or not entry.path:
        return None

    real_directory = context.tree.realpath(directory) or directory
    return entry.path if is_within(entry.path, real_directory) else None


def _find_startup_scripts(context: TargetContext) -> Iterator[_StartupScript]:
    launch = context.launch
    if launch.entrypoint:
        yield _StartupScript("ENTRYPOINT", [*launch.entrypoint, *launch.cmd])

    if launch.apptainer:
        with contextlib.suppress(Unreadable):
            runscript = _read_runscript(context.tree)
            if runscript:
                yield runscript

    for pattern in _SHELL_STARTUP_FILES:
        for path in _find_activating_files(context.tree, pattern):
            yield _StartupScript(path, ["sh", path])


def _find_activating_files(tree: FileSystem, pattern: str) -> list[str]:
    try:
        paths = tree.glob("/", pattern)
        return [path for path in paths if _MAY_ACTIVATE.search(tree.text(path) or "")]
    except Unreadable:  # what the image's user may not read activates nothing for it
        return []


def _read_runscript(tree: FileSystem) -> _StartupScript | None:
    runscript = read_runscript(tree)
    if runscript is None or not runscript.entrypoint:
        return None

    source = "ENTRYPOINT" if runscript.is_from_docker else "runscript"
    return _StartupScript(source, list(runscript.entrypoint))
