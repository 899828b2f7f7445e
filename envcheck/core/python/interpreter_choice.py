"""Decides which Python the job runs."""

from __future__ import annotations

import posixpath
from typing import NamedTuple

from envcheck.core.context import TargetContext
from envcheck.core.job.programs import is_python
from envcheck.core.python.interpreter import list_ancestors


class Choice(NamedTuple):
    path: str  # there may be no program at it
    chosen_by: str  # the option or setting that decided


def choose_interpreter(context: TargetContext) -> Choice | None:
    """Return the Python of --python, or else that of the job, or else that on PATH."""
    requested = context.plan.python
    if requested:
        return Choice(context.which(requested) or requested, "--python")

    job = context.job
    if job.python:
        return Choice(job.python, "PATH" if job.is_python_guessed else job.source)
    return _choose_from_command(context) or _choose_from_path(context)


def _choose_from_command(context: TargetContext) -> Choice | None:
    """Return the Python that a command without a job names, as CMD ["python3"] does."""
    job = context.job
    if not job.command or not is_python(job.command[0]):
        return None

    program = context.which(job.command[0])
    return Choice(resolve_pyenv_shim(context, program), job.source) if program else None


def _choose_from_path(context: TargetContext) -> Choice | None:
    """Return the first Python on PATH. A Python 2 is taken only if there is no other."""

    def is_python2(path: str) -> bool:
        return "python2" in posixpath.basename(context.tree.realpath(path) or "")

    programs = []
    for directory in context.path_directories():
        for name in ("python3", "python"):
            program = context.which(name, [directory])
            if program:
                programs.append(program)

    if not programs:
        return None

    paths = [resolve_pyenv_shim(context, program) for program in programs]
    return Choice(min(paths, key=is_python2), "PATH")


def resolve_pyenv_shim(context: TargetContext, path: str) -> str:
    """Return the interpreter behind a pyenv shim, or else the path as it is."""
    shim_directory, name = posixpath.split(path)
    if posixpath.basename(shim_directory) != "shims":
        return path

    pyenv_root = posixpath.dirname(shim_directory)
    for version in _read_pyenv_versions(context, pyenv_root):
        if version == "system":
            directories = [other for other in context.path_directories() if other != shim_directory]
        else:
            directories = [f"{pyenv_root}/versions/{version}/bin"]

        program = context.which(name, directories)
        if program:
            return program

    return path


def _read_pyenv_versions(context: TargetContext, pyenv_root: str) -> list[str]:
    """Return the versions that pyenv selects: by its variable, a local file or its global one."""
    selected = context.env.get("PYENV_VERSION")
    if not selected:
        directories = list_ancestors(context.launch.workdir)
        files = [posixpath.join(directory, ".python-version") for directory in directories]
        files.append(pyenv_root + "/version")

        texts = map(context.tree.text, files)
        selected = next(filter(None, texts), "system")

    return selected.replace(":", " ").split()
