"""The process in which pytest runs for the command. `runner.py` starts it."""

from __future__ import annotations

import json
import re
import traceback
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from envcheck.core.redaction import Redactor
from envcheck.model.report import Report
from envcheck.plugins.loading import load_plugins
from envcheck.pytest_plugin import own_files
from envcheck.pytest_plugin.checks import ChecksPlugin
from envcheck.pytest_plugin.items import NODE_ID_PREFIX
from envcheck.pytest_plugin.process import FIXED_ARGUMENTS, end_with_parent, names_tests
from envcheck.pytest_plugin.result import Ending, TestRun
from envcheck.report.debug_log import format_traceback
from envcheck.run.options import Options

# The files of pytest itself, and code without a file, such as <frozen importlib._bootstrap>
_PYTEST_FILES = re.compile(r"/(_pytest|pluggy|xdist)/|^<")


class _ResultRecorder:
    """A plugin that records what really happened, since a conftest can set any exit status."""

    def __init__(self, checks: ChecksPlugin, redactor: Redactor) -> None:
        self._checks = checks
        self._redactor = redactor
        self._has_run_user_test = False
        self._has_failure = False
        self._has_failing_finding = False
        self._is_interrupted = False
        self._problem = ""
        self._traceback = ""
        self._junit_path: Path | None = None

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config
    ) -> Generator[None, None, None]:
        own_files.require_replaceable(early_config)

        try:
            yield
        except Exception as error:
            self.record_exception(error.__cause__ or error)
            raise SystemExit from None

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self) -> Generator[None, int, int]:
        try:
            return (yield)
        except pytest.UsageError as error:
            # If a conftest raised it, the arguments are not at fault, and the verdict must stand.
            raising_frame = traceback.extract_tb(error.__traceback__)[-1]
            if not _PYTEST_FILES.search(raising_frame.filename):
                self.record_exception(error)
            raise

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        # With no path among the arguments, pytest would collect the whole working directory.
        self._checks.only_findings = config.args_source != pytest.Config.ArgsSource.ARGS

        self._junit_path = own_files.expand_path(config.option.xmlpath).absolute()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        is_finding = report.nodeid.startswith(NODE_ID_PREFIX)
        self._has_run_user_test |= not is_finding

        # The command reports a failing finding itself, and the user's tests are not at fault.
        if is_finding and self._checks.report.exit_status:
            self._has_failing_finding |= report.failed
        else:
            self._has_failure |= report.failed

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._has_failure |= report.failed

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # pytest also stops itself with subclasses of KeyboardInterrupt, as when collection fails.
        if excinfo.type is KeyboardInterrupt:
            self._is_interrupted = True
        elif excinfo.type is pytest.exit.Exception:
            self.record_exception(excinfo.value)

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.record_exception(excinfo.value)

    def record_exception(self, error: BaseException) -> None:
        """Remember the first exception that stopped pytest."""
        if self._problem:
            return

        location = _locate_exception(error)
        where = f" at {location}" if location else ""
        self._problem = f"pytest was stopped{where} by {type(error).__name__}: {error}"
        self._traceback = self._redactor.text(format_traceback(error))

    def conclude(self, status: int | None) -> TestRun:
        """Return the result, given pytest's exit status if it gave one."""
        if self._is_interrupted:
            return TestRun(Ending.INTERRUPTED)
        if self._problem:
            return TestRun(Ending.BROKEN, problem=self._problem, traceback=self._traceback)
        if status == pytest.ExitCode.USAGE_ERROR:
            return TestRun(Ending.REFUSED)

        junit = self._read_junit()
        if self._has_failure:
            return TestRun(Ending.FAILED, junit=junit)

        if self._has_failing_finding:
            # Under -x, it keeps the user's tests from running.
            has_run_tests = self._checks.only_findings or self._has_run_user_test
            is_complete = has_run_tests and status == pytest.ExitCode.TESTS_FAILED
            return TestRun(Ending.PASSED if is_complete else Ending.FAILED, junit=junit)

        if status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            problem = f"pytest ended with status {int(status or 0)}."
            return TestRun(Ending.BROKEN, problem=problem, junit=junit)

        if not self._checks.only_findings and not self._has_run_user_test:
            problem = (
                "Tests were named after --, but none of them ran. Check their paths, and -k or -m."
            )
            return TestRun(Ending.BROKEN, problem=problem, junit=junit)

        return TestRun(Ending.PASSED, junit=junit)

    def _read_junit(self) -> str | None:
        if self._junit_path is None or not self._junit_path.is_file():
            return None
        return self._junit_path.read_text(encoding="utf-8")


class _NoRepeatedFindings:
    """A plugin that keeps the findings' text out of pytest's summary, as the command's follows."""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(
        self, terminalreporter: pytest.TerminalReporter
    ) -> Generator[None, None, None]:
        stats = terminalreporter.stats
        failed = stats.pop("failed", [])
        stats["failed"] = [test for test in failed if not test.nodeid.startswith(NODE_ID_PREFIX)]

        try:
            yield
        finally:
            del stats["failed"]
            if failed:  # the last line counts them all
                stats["failed"] = failed


def _locate_exception(error: BaseException) -> str | None:
    """Return FILE:LINE of the last place outside pytest that an exception passed, if any."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno}"

    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not _PYTEST_FILES.search(frame.filename):
            return f"{frame.filename}:{frame.lineno}"

    return None


def main(descriptor: str) -> None:
    """Read the request from an open file, and write the result over it."""
    end_with_parent()

    with open(int(descriptor), "r+") as exchange:
        result = _run_pytest(json.load(exchange))

        exchange.seek(0)
        exchange.truncate()
        exchange.write(result.to_json())


def _run_pytest(request: dict[str, Any]) -> TestRun:
    load_plugins()

    redactor = Redactor()
    redactor.add_spellings(request["secrets"])

    report = Report.from_json(request["report"])
    checks = ChecksPlugin(report, Options(**request["options"]), redactor, request["rule_names"])
    recorder = _ResultRecorder(checks, redactor)

    arguments = [*FIXED_ARGUMENTS, f"--junitxml={request['junit']}", *request["arguments"]]
    if not names_tests(request["arguments"]):
        arguments.insert(0, "--noconftest")

    try:
        status = pytest.main(arguments, plugins=[checks, recorder, _NoRepeatedFindings()])
    except KeyboardInterrupt:
        return TestRun(Ending.INTERRUPTED)
    except BaseException as error:
        recorder.record_exception(error)
        status = None

    return recorder.conclude(status)
