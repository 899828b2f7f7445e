"""Checks whether an interpreter's files let it start."""

from __future__ import annotations

from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import Obstacle, Problem, obstacle_problem
from envcheck.core.filesystem import FileSystem
from envcheck.core.job.execution import CannotStart, find_program
from envcheck.core.python.interpreter import Interpreter, find_stdlib_archives
from envcheck.core.python.sys_path import list_pythonpath_entries
from envcheck.core.version import version_numbers

# CPython 3 stops unless it can import these from files.
_CODECS = ("encodings/__init__", "encodings/aliases", "encodings/utf_8")
# It needed these too, until 3.11 froze them into the program.
_FROZEN_SINCE_3_11 = ("codecs", "io", "abc", "site", "os", "stat", "posixpath", "genericpath")


def find_start_problem(context: TargetContext, python: Interpreter) -> Problem | None:
    """Return what keeps an interpreter from starting, apart from its libraries.

    It may raise Unreadable or ElfError.
    """
    try:
        find_program(context, python.path)
    except CannotStart as error:
        return error.problem

    if not python.is_recognised or _may_start_without_stdlib(context, python):
        return None

    directories = list_pythonpath_entries(context)
    if python.stdlib:
        directories.append(python.stdlib)

    for module in _list_needed_modules(python):
        if _has_module(context.tree, directories, module):
            continue

        if python.stdlib is None:
            return obstacle_problem(Obstacle.NO_STDLIB, python.path, python.prefix)
        return obstacle_problem(
            Obstacle.INCOMPLETE_STDLIB, python.path, python.stdlib, f"{module}.py"
        )

    return None


def _list_needed_modules(python: Interpreter) -> tuple[str, ...]:
    if version_numbers(python.release) >= (3, 11):
        return _CODECS
    return _CODECS + _FROZEN_SINCE_3_11


def _has_module(tree: FileSystem, directories: list[str], module: str) -> bool:
    for directory in directories:
        if tree.is_file(f"{directory}/{module}.py") or tree.is_file(f"{directory}/{module}.pyc"):
            return True
    return False


def _may_start_without_stdlib(context: TargetContext, python: Interpreter) -> bool:
    """Return whether its modules may come from an archive, a ._pth file or a build tree.

    None of those is followed here.
    """
    tree = context.tree
    program = tree.realpath(python.path) or python.path
    program_directory = program.rpartition("/")[0]

    markers = [
        *list_pythonpath_entries(context),  # one that is a file is an archive
        f"{python.path}._pth",
        f"{program}._pth",
        f"{program_directory}/pybuilddir.txt",
    ]
    if any(map(tree.is_file, markers)) or find_stdlib_archives(tree, python):
        return True
    if not python.stdlib:
        return False

    # An empty os.py is only a landmark, put there to fix the prefix.
    landmark = tree.stat(f"{python.stdlib}/os.py")
    return landmark is not None and landmark.size == 0
