"""Keeps pytest's own options from replacing a file of the user's. `--debug t/test_a.py` would empty that test."""

import os
import re
from pathlib import Path

import pytest

from envcheck.outputs.kinds import OutputKind, holds_only

_LOG_START = rb".*\b(?:DEBUG|INFO|WARNING|ERROR|CRITICAL)\b"
_TRACE_START = rb"versions pytest-"


def require_replaceable(config: pytest.Config) -> None:
    """Raise pytest.UsageError if pytest would replace or remove something that it did not write."""
    options = config.known_args_namespace

    junit = Path(os.path.expanduser(os.path.expandvars(options.xmlpath)))
    if junit.is_file() and not holds_only(junit, OutputKind.JUNIT):
        raise _refusal("--junitxml", junit, "a JUnit report that envcheck wrote")

    if hasattr(options, "log_file"):  # absent under -p no:logging
        log = options.log_file or config.getini("log_file")
        mode = getattr(options, "log_file_mode", None)  # since pytest 8.1
        if log and mode != "a" and _holds_something_else(Path(log), _LOG_START):
            raise _refusal("--log-file", log, "a log")

    if options.debug and _holds_something_else(Path(options.debug), _TRACE_START):
        raise _refusal("--debug", options.debug, "a trace of pytest")

    if options.basetemp and _holds_other_files(Path(options.basetemp)):
        raise _refusal("--basetemp", options.basetemp, "a temporary directory of pytest")


def _holds_something_else(path: Path, start_pattern: bytes) -> bool:
    if not path.is_file():
        return False

    with path.open("rb") as file:
        start = file.read(4096)
    return bool(start) and not re.match(start_pattern, start)


def _holds_other_files(directory: Path) -> bool:
    """pytest keeps a link named NAMEcurrent beside its numbered directories, and xdist a directory for each worker."""
    if not directory.is_dir():
        return False

    entries = list(directory.iterdir())
    has_link = any(entry.is_symlink() and entry.name.endswith("current") for entry in entries)
    return not has_link and not all(entry.name.startswith("popen-gw") for entry in entries)


def _refusal(option: str, path: Path | str, kind: str) -> pytest.UsageError:
    return pytest.UsageError(
        f"{option} would replace {path}, which is not {kind}. Name another path."
    )
