"""A pytest plugin that redacts what the user's tests raise and print, before any reporter sees it."""

from __future__ import annotations

import contextlib
from collections.abc import Generator
from typing import TypeVar

import pytest

from envcheck import streams
from envcheck.core.ci_commands import escape_ci_commands
from envcheck.core.collect.environment import rewritten
from envcheck.core.redaction import Redactor

AnyReport = TypeVar("AnyReport", pytest.TestReport, pytest.CollectReport)
_FIELDS_WITH_TEXT = ("longrepr", "sections", "user_properties", "wasxfail")


class RedactReports:
    def __init__(self, config: pytest.Config, redactor: Redactor) -> None:
        self._config = config
        self._redactor = redactor

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        return self._redact((yield))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        return self._redact(report) if report.failed else report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        with contextlib.ExitStack() as stack:
            # Under -s, what a test prints is in no report.
            if self._config.getoption("capture") == "no":
                stack.enter_context(streams.guarded(self._redactor.text))
            return (yield)

    def _redact(self, report: AnyReport) -> AnyReport:
        """A traceback is a tree of objects, which pytest can turn into plain values and back, as it does for xdist."""
        hook = self._config.hook
        data = hook.pytest_report_to_serializable(config=self._config, report=report)
        texts = {field: data[field] for field in _FIELDS_WITH_TEXT if field in data}
        redacted = rewritten(texts, lambda text: escape_ci_commands(self._redactor.text(text)))
        if redacted == texts:
            return report

        copy = hook.pytest_report_from_serializable(config=self._config, data={**data, **redacted})
        for field in texts:
            setattr(report, field, getattr(copy, field))
        return report
