"""A report as a pytest session: one item for each finding. pytest presents; it does not decide."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Callable, Generator, Iterator
from dataclasses import asdict
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

import pytest

from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, Outcome
from envcheck.core.redaction import Redactor
from envcheck.errors import EnvcheckError
from envcheck.matrix.place import KeyLocation
from envcheck.matrix.values import components
from envcheck.model.components import satisfied, state
from envcheck.model.report import Report
from envcheck.plugins.loading import load_plugins
from envcheck.pytest_plugin.names import NAME
from envcheck.pytest_plugin.redaction import RedactReports
from envcheck.report import junit, secrets, terminal
from envcheck.report.folding import ranges, sections
from envcheck.report.text import as_text, printable, printable_error
from envcheck.run.pipeline import Options, parse_env, validate
from envcheck.targets.base import Target, silent
from envcheck.targets.schemes import is_path


class FindingItem(pytest.Item):
    def __init__(self, *, finding: Finding, strict: bool, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.finding = finding
        self._blocks = finding.blocks(strict)
        self.add_marker("envcheck")
        self.extra_keyword_matches.add(finding.outcome.value)

    def runtest(self) -> None:
        text = f"{self.finding.outcome.value.upper()} {as_text(self.finding)}"
        if self._blocks:
            pytest.fail(text, pytrace=False)
        if self.finding.outcome in (Outcome.SKIP, Outcome.UNKNOWN, Outcome.WAIVED):
            pytest.skip(text)
        self.add_report_section("call", "stdout", f"{text}\n")

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class Findings(pytest.Collector):
    """Those of one target. JUnit readers show its name as the class."""

    def __init__(self, *, findings: list[Finding], strict: bool, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._findings = findings
        self._strict = strict

    def collect(self) -> Iterator[pytest.Item]:
        for found in self._findings:
            name = junit.case_name(found)
            yield FindingItem.from_parent(self, name=name, finding=found, strict=self._strict)


class Checks:
    """The plugin that is registered once there is a target."""

    def __init__(
        self, report: Report, options: Options, redactor: Redactor, only_findings: bool = False
    ) -> None:
        self.__name__ = NAME
        self.report = report
        self._options = options
        self._redactor = redactor
        self.only_findings = only_findings
        self._targets = {target.name: target for target in report.targets}
        self._clusters: dict[str, dict[str, Target]] = {}
        self._open = contextlib.ExitStack()

    @classmethod
    def configured(cls, config: pytest.Config) -> Checks:
        """Facts are gathered once, on the controller, and reach xdist's workers from there."""
        redactor = Redactor()
        sent = getattr(config, "workerinput", {}).get(NAME)
        if sent:
            load_plugins()  # a test's marker may name a plugin's component
            report, options, known_secrets, only_findings = json.loads(sent)
            redactor.add_spellings(known_secrets)
            return cls(Report.from_json(report), Options(**options), redactor, only_findings)

        redactor.add_command_line(config.invocation_params.args)
        try:
            plain = ("matrix", "tier", "python", "engine", "platform", "strict")
            named = {name: config.getoption(f"envcheck_{name}") for name in plain}
            named["engine_options"] = config.getoption("envcheck_engine_option")
            options = Options(
                env=parse_env(config.getoption("envcheck_env")),
                hosts=config.getoption("envcheck_host"),
                **named,
            )
            matrix = options.load_matrix()
            with terminal.showing_progress(terminal.console(sys.stderr)) as progress:
                report = validate(config.getoption("envcheck"), options, matrix, progress)
        except EnvcheckError as error:
            raise pytest.UsageError(f"envcheck: {printable_error(str(error), redactor)}") from None

        secrets.add_given_secrets(redactor, options.env, matrix)
        report = secrets.redact_report(report, redactor)
        redactor.add_environment(os.environ)  # a test may print it
        config.pluginmanager.register(junit.Properties(report))
        return cls(report, options, redactor)

    def pytest_configure(self, config: pytest.Config) -> None:
        config.pluginmanager.register(RedactReports(config, self._redactor))

    def facts(self, name: str) -> Facts:
        facts = self._targets[name].facts
        if facts is None:
            pytest.fail(f"{name} could not be inspected", pytrace=False)
        return facts

    def runner(self, name: str) -> Callable[..., CompletedProcess[str]]:
        """In the very image that was judged, even if its tag has moved since."""
        judged, kind = self._targets[name], self.facts(name).system.kind
        if judged.origin:
            pytest.skip(f"nothing can be run in {printable(name)}: these are saved facts")
        if judged.group:
            target = self._members(judged.group).get(name) or pytest.fail(
                f"{name} is no longer there", pytrace=False
            )
        else:
            in_an_engine = kind == "image" and judged.id and not is_path(name)
            target = self._options.open(f"docker://{judged.id}" if in_an_engine else name, silent)
            (target,) = self._open.enter_context(target.members())

        def run(
            argv: list[str], *, env: dict[str, str] | None = None, **rest: Any
        ) -> CompletedProcess[str]:
            self._redactor.add_variables((env or {}).items())
            try:
                done = target.run(argv, env={**self._options.env, **(env or {})}, **rest)
            finally:
                self._redactor.add_spellings(target.secrets)

            # The test gets the output as it is. If it fails, pytest shows any piece of it.
            self._redactor.add_settings_in(done.stdout)
            self._redactor.add_settings_in(done.stderr)
            return done

        return run

    def _members(self, group: str) -> dict[str, Target]:
        """A cluster is opened again by the first test that runs a command there, and stays open for the rest."""
        if group not in self._clusters:
            members = self._open.enter_context(self._options.open(group, silent).members())
            self._clusters[group] = {member.name: member for member in members}
        return self._clusters[group]

    def pytest_unconfigure(self) -> None:
        self._open.close()

    def skip_unless_satisfied(self, item: pytest.Item) -> None:
        callspec = getattr(item, "callspec", None)
        facts = self.facts(
            (callspec and callspec.params.get("envcheck_target")) or self.report.targets[0].name
        )
        for marker in item.iter_markers("envcheck_requires"):
            try:
                asked = components(
                    {**dict.fromkeys(marker.args, "*"), **marker.kwargs},
                    KeyLocation(item.nodeid, marker.name),
                )
            except EnvcheckError as error:
                pytest.fail(str(error), pytrace=False)
            for name, wanted in asked.items():
                if not satisfied(facts, name, wanted):
                    pytest.skip(
                        f"needs {name} {wanted.text if wanted else 'absent'}, and {printable(state(facts, name))}"
                    )

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        sent = [
            self.report.to_json(),
            asdict(self._options),
            self._redactor.secrets,
            self.only_findings,
        ]
        node.workerinput[NAME] = json.dumps(sent)

    def pytest_ignore_collect(self) -> bool | None:
        return True if self.only_findings else None

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if len(self.report.targets) > 1:
            if (
                metafunc.definition.get_closest_marker("envcheck_requires")
                and "envcheck_target" not in metafunc.fixturenames
            ):
                metafunc.fixturenames.append("envcheck_target")
            if "envcheck_target" in metafunc.fixturenames:
                metafunc.parametrize(
                    "envcheck_target",
                    [t.name for t in self.report.targets],
                    indirect=True,
                    scope="session",
                )

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        collected = yield
        if isinstance(collector, pytest.Session):
            collected.result[:0] = self._collectors(collector)
        return collected

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        mild = [
            (section, found, names)
            for section in sections(self.report)
            for found, names in section.shared
            if found.outcome in (Outcome.WARN, Outcome.UNKNOWN)
            and not found.blocks(self.report.strict)
        ]
        if mild:
            terminalreporter.section("envcheck warnings", yellow=True)
        for section, found, names in mild:
            where = (
                ranges(names, terminal.MOST_RANGES) or section.name
                if len(self.report.targets) > 1
                else ""
            )
            heading = (
                f"{found.outcome.value.upper()} {found.rule}  {found.subject}"
                + f"  ({where})" * bool(where)
            )
            terminalreporter.line(f"{printable(heading)}\n{as_text(found)}")

    def _collectors(self, session: pytest.Session) -> Iterator[Findings]:
        names = junit.class_names(self.report)
        for target, own in self.report.by_target.items():
            name = names[target]
            yield Findings.from_parent(
                session,
                name=name,
                nodeid=f"envcheck::{name}",
                findings=own,
                strict=self.report.strict,
            )
