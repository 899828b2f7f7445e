"""Runs pytest for the command, with what follows `--`."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest

from envcheck.errors import UsageError
from envcheck.report.model import Report
from envcheck.run import Options
from envcheck.session import Checks

_USERS_SETTINGS = ("PYTEST_ADDOPTS", "PYTEST_PLUGINS", "PYTEST_DISABLE_PLUGIN_AUTOLOAD")


class _NoTestsUnlessNamed:
    """With no path among the arguments, pytest would collect whatever is in the working directory."""

    def __init__(self, checks: Checks) -> None:
        self._checks = checks
        self.one_ran = False

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.one_ran |= not report.nodeid.startswith("envcheck::")

    def pytest_configure(self, config: pytest.Config) -> None:
        self._checks.only_findings = config.args_source != pytest.Config.ArgsSource.ARGS


def run_pytest(report: Report, options: Options, arguments: Sequence[str], with_junit: bool) -> tuple[bool, str | None]:
    """Whether the user's own tests, if any, passed, and pytest's JUnit. The user's configuration is ignored."""
    checks = Checks(report, options)
    users_tests = _NoTestsUnlessNamed(checks)
    with tempfile.TemporaryDirectory(prefix="envcheck-") as scratch, _isolated():
        own = [
            "-c",
            os.devnull,
            "--rootdir",
            ".",
            "-p",
            "no:cacheprovider",
            "-p",
            "envcheck.plugin",
            "-p",
            "xdist.plugin",
        ]
        own += ["-o", "junit_suite_name=envcheck", "-o", "junit_logging=system-out", "-o", "junit_family=xunit1", "-q"]
        own += [] if any(Path(word.partition("::")[0]).exists() for word in arguments) else ["--noconftest"]
        draft = Path(scratch, "junit.xml")
        own += [f"--junitxml={draft}"] if with_junit else []
        status = pytest.main([*own, *arguments], plugins=[checks, users_tests])
        junit = draft.read_text(encoding="utf-8") if draft.exists() else None
    if status == pytest.ExitCode.USAGE_ERROR:
        raise UsageError("pytest refused the arguments after --; its message is above.")
    if not checks.only_findings and not users_tests.one_ran:
        print("envcheck: tests were named after --, and none of them ran. Check their paths, and -k or -m.")
        return False, junit
    return status in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED), junit


@contextlib.contextmanager
def _isolated() -> Iterator[None]:
    saved = {name: os.environ.pop(name) for name in _USERS_SETTINGS if name in os.environ}
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    try:
        yield
    finally:
        del os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"]
        os.environ.update(saved)
