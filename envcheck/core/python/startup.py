"""Whether an interpreter's files let it start."""

from __future__ import annotations

from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import Obstacle, Problem, obstructed
from envcheck.core.job.execution import CannotStart, find_program
from envcheck.core.python.interpreter import Interpreter
from envcheck.core.python.sys_path import pythonpath_entries
from envcheck.core.version import numbers

# CPython 3 stops unless it can import these from files.
_CODECS = ("encodings/__init__", "encodings/aliases", "encodings/utf_8")
# These too, until 3.11 froze them into the program.
_FROZEN_SINCE_3_11 = ("codecs", "io", "abc", "site", "os", "stat", "posixpath", "genericpath")


def find_start_problem(context: TargetContext, python: Interpreter) -> Problem | None:
    """Return what keeps an interpreter from starting, apart from its libraries. Raises Unreadable or ElfError."""
    try:
        find_program(context, python.path)
    except CannotStart as error:
        return error.problem

    if not python.is_recognised or _may_start_without_stdlib(context, python):
        return None

    folders = pythonpath_entries(context)
    if python.stdlib:
        folders.append(python.stdlib)

    for module in _needed_modules(python):
        files = [f"{folder}/{module}{suffix}" for folder in folders for suffix in (".py", ".pyc")]
        if any(map(context.tree.is_file, files)):
            continue
        if python.stdlib is None:
            return obstructed(Obstacle.NO_STDLIB, python.path, python.prefix)
        return obstructed(Obstacle.INCOMPLETE_STDLIB, python.path, python.stdlib, f"{module}.py")

    return None


def _needed_modules(python: Interpreter) -> tuple[str, ...]:
    if numbers(python.release) >= (3, 11):
        return _CODECS
    return _CODECS + _FROZEN_SINCE_3_11


def _may_start_without_stdlib(context: TargetContext, python: Interpreter) -> bool:
    """Whether its modules may come from a place that is not followed here: an archive, a ._pth file or a build tree."""
    tree = context.tree
    real = tree.real(python.path) or python.path
    folder = real.rpartition("/")[0]

    markers = [
        *pythonpath_entries(context),
        f"{python.path}._pth",
        f"{real}._pth",
        f"{folder}/pybuilddir.txt",
    ]
    if any(map(tree.is_file, markers)) or tree.glob(
        python.prefix, f"lib*/python{python.release.replace('.', '')}.zip"
    ):
        return True

    # An empty os.py is only a landmark, put there to fix the prefix.
    landmark = tree.stat(f"{python.stdlib}/os.py") if python.stdlib else None
    return landmark is not None and landmark.size == 0
