"""The process in which pytest runs for the command."""

from __future__ import annotations

import ctypes
import json
import os
import re
import signal
import sys
import traceback
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from envcheck.core.redaction import Redactor
from envcheck.model.report import Report
from envcheck.plugins.loading import load_plugins
from envcheck.pytest_plugin import own_files
from envcheck.pytest_plugin.items import Checks
from envcheck.pytest_plugin.result import Ending, TestRun
from envcheck.run.pipeline import Options

_PR_SET_PDEATHSIG = 1
_PYTESTS_FILES = r"/(_pytest|pluggy|xdist)/|^<"
_OWN_ARGUMENTS = (
    *("-q", "-c", os.devnull, "--rootdir", "."),
    *("-p", "no:cacheprovider", "-p", "envcheck.pytest_plugin.hooks", "-p", "xdist.plugin"),
    *(
        "-o",
        "junit_suite_name=envcheck",
        "-o",
        "junit_logging=system-out",
        "-o",
        "junit_family=xunit1",
    ),
)


class _Witness:
    """A plugin that sees what really happened. pytest's exit status can be set by any conftest."""

    def __init__(self, checks: Checks) -> None:
        self._checks = checks
        self._one_ran = False
        self._one_failed = False
        self._interrupted = False
        self._problem = ""
        self._junit_path: Path | None = None

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config
    ) -> Generator[None, None, None]:
        own_files.require_replaceable(early_config)

        try:
            yield
        except Exception as error:
            self.note_exception(error.__cause__ or error)
            raise SystemExit from None

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self) -> Generator[None, int, int]:
        try:
            return (yield)
        except pytest.UsageError as error:
            # One that a conftest raises is no fault of the arguments, and must not cost the verdict.
            if not re.search(
                _PYTESTS_FILES, traceback.extract_tb(error.__traceback__)[-1].filename
            ):
                self.note_exception(error)
            raise

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        # With no path among the arguments, pytest would collect whatever is in the working directory.
        self._checks.only_findings = config.args_source != pytest.Config.ArgsSource.ARGS

        self._junit_path = Path(
            os.path.expanduser(os.path.expandvars(config.option.xmlpath))
        ).absolute()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._one_ran |= not report.nodeid.startswith("envcheck::")
        self._one_failed |= report.failed

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._one_failed |= report.failed

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # pytest stops itself with subclasses of KeyboardInterrupt, as after an error in collection.
        if excinfo.type is KeyboardInterrupt:
            self._interrupted = True
        elif excinfo.type is pytest.exit.Exception:
            self.note_exception(excinfo.value)

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.note_exception(excinfo.value)

    def note_exception(self, error: BaseException) -> None:
        """Remember the first exception that stopped pytest."""
        frames = traceback.extract_tb(error.__traceback__)
        own_frames = [frame for frame in frames if not re.search(_PYTESTS_FILES, frame.filename)]
        place = f" at {own_frames[-1].filename}:{own_frames[-1].lineno}" if own_frames else ""
        if isinstance(error, SyntaxError) and error.filename:
            place = f" at {error.filename}:{error.lineno}"

        self._problem = (
            self._problem or f"pytest was stopped{place} by {type(error).__name__}: {error}"
        )

    def conclude(self, status: int | None) -> TestRun:
        """Return the result, given pytest's exit status if it gave one."""
        if self._interrupted:
            return TestRun(Ending.INTERRUPTED)
        if self._problem:
            return TestRun(Ending.BROKEN, problem=self._problem)
        if status == pytest.ExitCode.USAGE_ERROR:
            return TestRun(Ending.REFUSED)

        junit = self._read_junit()
        if self._one_failed:
            return TestRun(Ending.FAILED, junit=junit)
        if status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            return TestRun(
                Ending.BROKEN, problem=f"pytest ended with status {int(status or 0)}.", junit=junit
            )
        if not self._checks.only_findings and not self._one_ran:
            problem = (
                "Tests were named after --, and none of them ran. Check their paths, and -k or -m."
            )
            return TestRun(Ending.BROKEN, problem=problem, junit=junit)
        return TestRun(Ending.PASSED, junit=junit)

    def _read_junit(self) -> str | None:
        if self._junit_path is None or not self._junit_path.is_file():
            return None
        return self._junit_path.read_text(encoding="utf-8")


def main(descriptor: str) -> None:
    """Read the request from an open file, and write the result over it."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)

    with open(int(descriptor), "r+") as exchange:
        result = _run(json.load(exchange))

        exchange.seek(0)
        exchange.truncate()
        exchange.write(result.to_json())


def _run(request: dict[str, Any]) -> TestRun:
    load_plugins()
    redactor = Redactor()
    redactor.add_spellings(request["secrets"])
    checks = Checks(Report.from_json(request["report"]), Options(**request["options"]), redactor)
    witness = _Witness(checks)

    arguments = [*_OWN_ARGUMENTS, f"--junitxml={request['junit']}", *request["arguments"]]
    if not any(os.path.exists(word.partition("::")[0]) for word in request["arguments"]):
        arguments.insert(0, "--noconftest")

    try:
        status = pytest.main(arguments, plugins=[checks, witness])
    except KeyboardInterrupt:
        return TestRun(Ending.INTERRUPTED)
    except BaseException as error:
        witness.note_exception(error)
        status = None
    return witness.conclude(status)
