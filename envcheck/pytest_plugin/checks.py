"""The plugin that is registered once pytest has a target. It holds the report for the session."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from subprocess import CompletedProcess
from typing import Any

import pytest

from envcheck.core.facts.target import Facts
from envcheck.core.findings import Outcome
from envcheck.core.redaction import Redactor
from envcheck.errors import EnvcheckError
from envcheck.matrix.location import KeyLocation
from envcheck.matrix.version_tables import read_components
from envcheck.model.components import describe_component, is_satisfied
from envcheck.model.report import Report
from envcheck.plugins.loading import load_plugins
from envcheck.pytest_plugin import subjects
from envcheck.pytest_plugin.conftest_rules import require_all_were_run
from envcheck.pytest_plugin.items import FindingItem, make_collectors
from envcheck.pytest_plugin.names import CHECKS_PLUGIN_NAME
from envcheck.pytest_plugin.redaction import RedactionPlugin
from envcheck.pytest_plugin.run_options import read_options
from envcheck.pytest_plugin.settings import read_targets
from envcheck.report import junit, secrets
from envcheck.report.console import showing_progress
from envcheck.report.debug_log import configure_logging
from envcheck.report.folding import make_sections
from envcheck.report.text import format_finding, format_names, printable, printable_error
from envcheck.run.options import Options
from envcheck.run.pipeline import validate
from envcheck.run.platforms import is_foreign_platform
from envcheck.targets.base import Target, ignore_progress
from envcheck.targets.kinds import Kind, classify_target
from envcheck.targets.schemes import is_path


class ChecksPlugin:
    """Adds the findings to a session, and serves the fixtures and the marker of `hooks.py`."""

    def __init__(
        self,
        report: Report,
        options: Options,
        redactor: Redactor,
        rule_names: Sequence[str],
        only_findings: bool = False,
    ) -> None:
        self.__name__ = CHECKS_PLUGIN_NAME  # pytest registers a plugin under this attribute
        self.report = report
        self.only_findings = only_findings  # if so, none of the user's tests is collected

        self._options = options
        self._redactor = redactor
        self._rule_names = rule_names  # of the conftests' rules that were run
        self._targets = {target.name: target for target in report.targets}
        self._cluster_nodes: dict[str, dict[str, Target]] = {}
        self._open_targets = contextlib.ExitStack()

    @classmethod
    def from_config(cls, config: pytest.Config) -> ChecksPlugin:
        """Return the plugin for `pytest --envcheck`.

        Under xdist only the controller validates the targets, and its workers get the report.
        """
        message = getattr(config, "workerinput", {}).get(CHECKS_PLUGIN_NAME)
        if message:
            return cls._from_controller(message)
        return cls._from_command_line(config)

    @classmethod
    def _from_controller(cls, message: str) -> ChecksPlugin:
        """Return a worker's plugin, from what `pytest_configure_node` sent."""
        load_plugins()  # a test's marker may name a plugin's component
        report, options, known_secrets, rule_names, only_findings = json.loads(message)

        redactor = Redactor()
        redactor.add_spellings(known_secrets)
        return cls(
            Report.from_json(report), Options(**options), redactor, rule_names, only_findings
        )

    @classmethod
    def _from_command_line(cls, config: pytest.Config) -> ChecksPlugin:
        redactor = Redactor()
        redactor.add_command_line(config.invocation_params.args)

        try:
            # A conftest may have set up logging, which would show envcheck's log unredacted.
            with configure_logging(redactor, debug=False):
                options = read_options(config)
                matrix = options.load_matrix()
                with showing_progress() as progress:
                    report = validate(read_targets(config), options, matrix, progress)
        except EnvcheckError as error:
            raise pytest.UsageError(f"envcheck: {printable_error(str(error), redactor)}") from None

        secrets.add_given_secrets(redactor, options.env, matrix)
        report = secrets.redact_report(report, redactor)
        redactor.add_environment(os.environ)  # a test may print it

        config.pluginmanager.register(_OwnReportsPlugin(report))
        return cls(report, options, redactor, [rule.name for rule in options.added_rules])

    # The fixtures and the marker

    @property
    def default_target(self) -> str:
        """The name of the target for a test that is not run once for each."""
        return self.report.targets[0].name

    def get_facts(self, name: str) -> Facts:
        """Return a target's facts, or fail the test if it could not be inspected."""
        if self._targets[name].is_skipped:
            pytest.skip(f"{printable(name)} was busy or unavailable")

        facts = self._targets[name].facts
        if facts is None:
            pytest.fail(f"{name} could not be inspected", pytrace=False)
        return facts

    def make_runner(self, name: str) -> Callable[..., CompletedProcess[str]]:
        """Return a function that runs a command in a target."""
        target = self._reopen_target(name)

        def run(
            argv: list[str], *, env: dict[str, str] | None = None, **keywords: Any
        ) -> CompletedProcess[str]:
            env = env or {}
            self._redactor.add_variables(env.items())
            try:
                result = target.run(argv, env={**self._options.env, **env}, **keywords)
            finally:
                self._redactor.add_spellings(target.secrets)

            # The test gets the output as it is. If it fails, pytest may show any piece of it.
            self._redactor.add_settings_in(result.stdout)
            self._redactor.add_settings_in(result.stderr)
            return result

        return run

    def skip_unless_satisfied(self, item: pytest.Item) -> None:
        """Skip a test unless its target has what its `envcheck_requires` markers ask for."""
        callspec = getattr(item, "callspec", None)  # only a parametrized test has one
        target_name = callspec and callspec.params.get("envcheck_target")
        facts = self.get_facts(target_name or self.default_target)

        for marker in item.iter_markers("envcheck_requires"):
            written = {**dict.fromkeys(marker.args, "*"), **marker.kwargs}
            try:
                requirements = read_components(written, KeyLocation(item.nodeid, marker.name))
            except EnvcheckError as error:
                pytest.fail(str(error), pytrace=False)

            for name, wanted in requirements.items():
                if not is_satisfied(facts, name, wanted):
                    wanted_text = wanted.text if wanted else "absent"
                    pytest.skip(
                        f"needs {name} {wanted_text}, "
                        f"and {printable(describe_component(facts, name))}"
                    )

    def _reopen_target(self, name: str) -> Target:
        """Open a target that was judged, for the rest of the session."""
        inspected = self._targets[name]
        facts = self.get_facts(name)
        if inspected.origin:
            pytest.skip(f"nothing can be run in {printable(name)}: these are saved facts")

        if inspected.group:
            node = self._open_cluster(inspected.group).get(name)
            if node is None:
                pytest.fail(f"{name} no longer exists", pytrace=False)
            if node.is_skipped:
                pytest.skip(f"{printable(name)} is now busy or unavailable")
            return node

        if is_foreign_platform(facts):
            pytest.skip(f"{printable(name)} is not for this machine's CPU")
        if classify_target(name) is Kind.REGISTRY:
            return self._reopen_by_digest(name, inspected.digest)

        name = name.removesuffix(f" ({facts.platform})")  # of an archive

        # An engine's image is opened by its id, since its tag may have moved.
        if facts.system.kind == "image" and inspected.id and not is_path(name):
            name = f"docker://{inspected.id}"

        parent = self._options.open(name, ignore_progress)
        return self._open_targets.enter_context(parent.members())[0]

    def _reopen_by_digest(self, name: str, digest: str | None) -> Target:
        """Open one platform of a registry's image as it was judged. Its tag may have moved."""
        reference, blank, platform = name.partition(" ")
        pinned_name = f"{reference.partition('@')[0]}@{digest}"

        parent = self._options.open(pinned_name, ignore_progress)
        members = self._open_targets.enter_context(parent.members())
        return next(member for member in members if member.name == pinned_name + blank + platform)

    def _open_cluster(self, group: str) -> dict[str, Target]:
        """Return a cluster's nodes by name. The first test that needs them opens the cluster."""
        if group not in self._cluster_nodes:
            cluster = self._options.open(group, ignore_progress)
            nodes = self._open_targets.enter_context(cluster.members())
            self._cluster_nodes[group] = {node.name: node for node in nodes}
        return self._cluster_nodes[group]

    # pytest's hooks

    def pytest_configure(self, config: pytest.Config) -> None:
        config.pluginmanager.register(RedactionPlugin(config, self._redactor))

    def pytest_unconfigure(self) -> None:
        self._open_targets.close()

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Send the report to one of xdist's workers."""
        message = [
            self.report.to_json(),
            self._options.to_json(),
            self._redactor.secrets,
            self._rule_names,
            self.only_findings,
        ]
        node.workerinput[CHECKS_PLUGIN_NAME] = json.dumps(message)

    def pytest_ignore_collect(self) -> bool | None:
        return True if self.only_findings else None  # None leaves it to other plugins

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        """With several targets, run each test that depends on the target once for each."""
        if len(self.report.targets) < 2:
            return

        if "envcheck_target" not in metafunc.fixturenames:
            if not metafunc.definition.get_closest_marker("envcheck_requires"):
                return
            metafunc.fixturenames.append("envcheck_target")

        names = [target.name for target in self.report.targets]
        metafunc.parametrize("envcheck_target", names, indirect=True, scope="session")

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """Put the findings before the user's tests."""
        collected = yield
        if isinstance(collector, pytest.Session):
            collected.result[:0] = make_collectors(collector, self.report)
        return collected

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        """Give a test the marker of each subject whose fixture it uses."""
        for plugin in subjects.PLUGINS:
            if _find_fixture_module(item, plugin.SUBJECT.marker) == plugin.__name__:
                item.add_marker(plugin.SUBJECT.marker)

    def pytest_collection_modifyitems(self, session: pytest.Session) -> None:
        """Fail the collection if it has loaded a conftest with a rule that was not run."""
        try:
            require_all_were_run(session.config, self._rule_names)
        except EnvcheckError as error:
            report = pytest.CollectReport("conftest.py", "failed", str(error), result=[])
            session.ihook.pytest_collectreport(report=report)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Keep a failure from being skipped, as many projects skip all that is marked `cuda`."""
        report = yield
        if isinstance(item, FindingItem) and item.blocks and item.subjects and report.skipped:
            report.outcome = "failed"
            report.longrepr = item.text
        return report


class _OwnReportsPlugin:
    """Adds to pytest's own summary and --junitxml, where no command follows with its reports."""

    def __init__(self, report: Report) -> None:
        self._report = report

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        """Show the warnings, which pytest would otherwise only count as passed or skipped."""
        warnings = list(_describe_warnings(self._report))
        if warnings:
            terminalreporter.section("envcheck warnings", yellow=True)
        for warning in warnings:
            terminalreporter.line(warning)

    def pytest_sessionstart(self, session: Any) -> None:
        """Add the report's properties. pytest's public way is a fixture, which we cannot use."""
        for plugin in session.config.pluginmanager.get_plugins():
            if hasattr(plugin, "add_global_property"):
                for name, value in junit.list_properties(self._report):
                    plugin.add_global_property(name, value)


def _find_fixture_module(item: pytest.Item, name: str) -> str | None:
    """Return the module that defines a test's fixture. pytest has no public way to tell."""
    fixture_info = getattr(item, "_fixtureinfo", None)
    definitions = fixture_info.name2fixturedefs.get(name) if fixture_info else None
    return definitions[-1].func.__module__ if definitions else None


def _describe_warnings(report: Report) -> Iterator[str]:
    """Yield the text of each warning or unknown that does not fail the run."""
    for section in make_sections(report):
        for finding, names in section.shared:
            is_warning = finding.outcome in (Outcome.WARN, Outcome.UNKNOWN)
            if not is_warning or finding.blocks(report.strict):
                continue

            heading = f"{finding.outcome.value.upper()} {finding.rule}  {finding.subject}"
            where = format_names(names) or section.name
            if where and len(report.targets) > 1:
                heading += f"  ({where})"

            yield f"{printable(heading)}\n{format_finding(finding)}"
