"""Redacts what the user's tests raise and print, before any of pytest's reporters sees it."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Generator
from typing import TextIO, TypeVar, cast

import pytest

from envcheck import streams
from envcheck.core.ci_commands import escape_ci_commands
from envcheck.core.redaction import Redactor
from envcheck.core.variables import map_strings

AnyReport = TypeVar("AnyReport", pytest.TestReport, pytest.CollectReport)
_FIELDS_WITH_TEXT = ("longrepr", "sections", "user_properties", "wasxfail")


class _RedactingFormatter(logging.Formatter):
    def __init__(self, formatter: logging.Formatter, redactor: Redactor) -> None:
        super().__init__()
        self._formatter = formatter
        self._redactor = redactor

    def format(self, record: logging.LogRecord) -> str:
        return self._redactor.text(self._formatter.format(record))


class RedactionPlugin:
    """A pytest plugin that redacts test reports, the terminal and the log file."""

    def __init__(self, config: pytest.Config, redactor: Redactor) -> None:
        self._config = config
        self._redactor = redactor

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        """Redact the terminal and the log file.

        Warnings, live logs and the names of tests reach them without being part of a report.
        """
        plugins = self._config.pluginmanager
        if plugins.has_plugin("terminalreporter"):
            writer = self._config.get_terminal_writer()
            guarded_file = streams.GuardedStream(writer._file, self._redactor.text)
            writer._file = cast(TextIO, guarded_file)

        logging_plugin = plugins.get_plugin("logging-plugin")
        if logging_plugin is not None:
            handler = logging_plugin.log_file_handler
            handler.setFormatter(_RedactingFormatter(handler.formatter, self._redactor))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        return self._redact_report(report)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(
        self,
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        return self._redact_report(report) if report.failed else report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        with contextlib.ExitStack() as stack:
            # Under -s, what a test prints is in no report.
            if self._config.getoption("capture") == "no":
                stack.enter_context(streams.guard_streams(self._redactor.text))
            return (yield)

    def _redact_report(self, report: AnyReport) -> AnyReport:
        # A traceback is a tree of objects. pytest can turn it into plain values and back, as it
        # does for xdist.
        hook = self._config.hook
        data = hook.pytest_report_to_serializable(config=self._config, report=report)

        texts = {field: data[field] for field in _FIELDS_WITH_TEXT if field in data}
        redacted = map_strings(texts, self._redact_text)
        if redacted == texts:
            return report

        copy = hook.pytest_report_from_serializable(config=self._config, data={**data, **redacted})
        for field in texts:
            setattr(report, field, getattr(copy, field))
        return report

    def _redact_text(self, text: str) -> str:
        return escape_ci_commands(self._redactor.text(text))
