"""How the command starts pytest in a child, apart from the user's configuration."""

from __future__ import annotations

import os
import shutil
import signal
import sys
from collections.abc import Sequence

FIXED_ARGUMENTS = (
    *("-c", os.devnull, "--rootdir", ".", "--no-header"),
    *("-p", "no:cacheprovider", "-p", "envcheck.pytest_plugin.hooks", "-p", "xdist.plugin"),
    *("-o", "junit_suite_name=envcheck"),
    *("-o", "junit_logging=system-out"),
    *("-o", "junit_family=xunit1"),
)

_IGNORED_VARIABLES = ("PYTEST_ADDOPTS", "PYTEST_PLUGINS")
_MAX_WORKERS = 8  # under `-n auto`; each one holds the whole report
_PR_SET_PDEATHSIG = 1  # see prctl(2)


def names_tests(arguments: Sequence[str]) -> bool:
    """Return whether pytest's arguments may name tests."""
    if names_tests_indirectly(arguments):
        return True

    # To pytest, an empty word is the working directory.
    return any(os.path.exists(word.partition("::")[0] or ".") for word in arguments)


def names_tests_indirectly(arguments: Sequence[str]) -> bool:
    """Return whether pytest is told to find tests by their package, or in a file of arguments."""
    return any(word == "--pyargs" or word.startswith("@") for word in arguments)


def build_child_command(module: str, descriptor: int) -> list[str]:
    """Return the command that calls `main` in a module of this package, with an open file."""
    # The child gets our sys.path. With `python -m`, a module in the working directory could take
    # the place of ours.
    program = (
        "import sys; sys.path[:] = sys.argv[2:]; "
        f"from envcheck.pytest_plugin.{module} import main; main(sys.argv[1])"
    )
    return [sys.executable, "-u", "-c", program, str(descriptor), *sys.path]


def build_child_environment() -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if name not in _IGNORED_VARIABLES}
    env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    env.setdefault("PYTEST_XDIST_AUTO_NUM_WORKERS", str(min(os.cpu_count() or 1, _MAX_WORKERS)))
    env["COLUMNS"] = str(shutil.get_terminal_size().columns)
    env["PYTHONIOENCODING"] = "utf-8:backslashreplace"
    return env


def end_with_parent() -> None:
    """Have this process ended if the command dies."""
    import ctypes  # the command itself has no use for it

    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
