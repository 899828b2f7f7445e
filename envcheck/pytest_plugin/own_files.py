"""Keeps pytest's own options from replacing a file of the user's.

For example, `-- --debug t/test_a.py` would empty that test.
"""

import os
import re
from pathlib import Path

import pytest

from envcheck.outputs.kinds import OutputKind, holds_only

# How pytest's --log-file and --debug files start
_LOG_START = rb".*\b(?:DEBUG|INFO|WARNING|ERROR|CRITICAL)\b"
_TRACE_START = rb"versions pytest-"
_SAMPLE_SIZE = 4096  # bytes that are read to tell


def require_replaceable(config: pytest.Config) -> None:
    """Raise pytest.UsageError if pytest would replace or remove what it did not write."""
    options = config.known_args_namespace

    junit = expand_path(options.xmlpath)
    if junit.is_file() and not holds_only(junit, OutputKind.JUNIT):
        raise _make_refusal("--junitxml", junit, "a JUnit report that envcheck wrote")

    if hasattr(options, "log_file"):  # absent under -p no:logging
        log = options.log_file or config.getini("log_file")
        mode = getattr(options, "log_file_mode", None)  # since pytest 8.1
        if log and mode != "a" and _is_foreign_file(Path(log), _LOG_START):
            raise _make_refusal("--log-file", log, "a log")

    if options.debug and _is_foreign_file(Path(options.debug), _TRACE_START):
        raise _make_refusal("--debug", options.debug, "a pytest debug log")

    if options.basetemp and _is_foreign_directory(Path(options.basetemp)):
        raise _make_refusal("--basetemp", options.basetemp, "a temporary directory of pytest")


def expand_path(name: str) -> Path:
    """Return a path with its variables and `~` expanded, as pytest does for --junitxml."""
    return Path(os.path.expanduser(os.path.expandvars(name)))


def _is_foreign_file(path: Path, start_pattern: bytes) -> bool:
    """Return whether there is a file that is not empty, and does not start with this pattern."""
    if not path.is_file():
        return False

    with path.open("rb") as file:
        start = file.read(_SAMPLE_SIZE)
    return bool(start) and not re.match(start_pattern, start)


def _is_foreign_directory(directory: Path) -> bool:
    """Return whether there is a directory that is not empty, and is not an earlier --basetemp."""
    if not directory.is_dir():
        return False

    # pytest keeps a link named NAMEcurrent beside its numbered directories, and xdist keeps a
    # directory for each worker.
    entries = list(directory.iterdir())
    has_link = any(entry.is_symlink() and entry.name.endswith("current") for entry in entries)
    has_only_workers = all(entry.name.startswith("popen-gw") for entry in entries)
    return not has_link and not has_only_workers


def _make_refusal(option: str, path: Path | str, kind: str) -> pytest.UsageError:
    return pytest.UsageError(
        f"{option} would replace {path}, which is not {kind}. Name another path."
    )
