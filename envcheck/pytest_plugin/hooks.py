"""The pytest plugin: options, fixtures and markers. It does nothing without a target.

pytest loads this module in every project that has envcheck installed, so the rest is imported only
when it is needed. The command imports it before pytest does, hence PYTEST_DONT_REWRITE.
"""

from __future__ import annotations

from collections.abc import Callable
from subprocess import CompletedProcess
from types import ModuleType
from typing import TYPE_CHECKING

import pytest

from envcheck.pytest_plugin import facts_fixture, hookspecs, settings, subjects
from envcheck.pytest_plugin.names import CHECKS_PLUGIN_NAME

if TYPE_CHECKING:
    from envcheck.core.facts.target import Facts
    from envcheck.pytest_plugin.checks import ChecksPlugin

_NO_TARGET = "needs a target: run pytest with --envcheck TARGET"


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)

    _register_unless_taken(pluginmanager, "facts", facts_fixture)
    for plugin in subjects.PLUGINS:
        _register_unless_taken(pluginmanager, plugin.SUBJECT.marker, plugin)


def _register_unless_taken(
    manager: pytest.PytestPluginManager, fixture_name: str, plugin: ModuleType
) -> None:
    """Register a fixture's plugin, unless an earlier plugin has a fixture of that name.

    Ours would skip that fixture's tests. A conftest or a later plugin overrides ours in any case.
    """
    for name, other in manager.list_name_plugin():
        if not name.endswith("conftest.py") and callable(getattr(other, fixture_name, None)):
            return

    manager.register(plugin, f"envcheck-{fixture_name}")


def pytest_addoption(parser: pytest.Parser) -> None:
    settings.add_options(parser)
    settings.add_ini_options(parser)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "envcheck: a finding of envcheck")
    config.addinivalue_line(
        "markers",
        "envcheck_requires(**ranges): skip unless the target's components are in these ranges",
    )
    for plugin in subjects.PLUGINS:
        subject = plugin.SUBJECT
        config.addinivalue_line("markers", f"{subject.marker}: about {subject.title}")

    if _needs_checks(config):
        from envcheck.pytest_plugin.checks import ChecksPlugin

        config.pluginmanager.register(ChecksPlugin.from_config(config), CHECKS_PLUGIN_NAME)


def _needs_checks(config: pytest.Config) -> bool:
    # Under `envcheck validate`, the command has registered the plugin already.
    if config.pluginmanager.has_plugin(CHECKS_PLUGIN_NAME) or config.getoption("help"):
        return False

    worker_input = getattr(config, "workerinput", {})  # what xdist's controller has sent
    return CHECKS_PLUGIN_NAME in worker_input or bool(settings.read_targets(config))


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("envcheck_requires"):
        _get_checks_or_skip(item.config).skip_unless_satisfied(item)


@pytest.fixture(scope="session")
def envcheck_target(request: pytest.FixtureRequest) -> str:
    """The name of the target. With several, a test that uses it runs once for each."""
    name = getattr(request, "param", None)
    return str(name or _get_checks_or_skip(request.config).default_target)


@pytest.fixture(scope="session")
def envcheck_facts(request: pytest.FixtureRequest, envcheck_target: str) -> Facts:
    """The same as `facts`, for a project that has its own fixture of that name."""
    return _get_checks_or_skip(request.config).get_facts(envcheck_target)


@pytest.fixture(scope="session")
def envcheck_run(
    request: pytest.FixtureRequest, envcheck_target: str
) -> Callable[..., CompletedProcess[str]]:
    """Runs a command in the target: `envcheck_run(argv, env=None, timeout=60, input=None)`."""
    return _get_checks_or_skip(request.config).make_runner(envcheck_target)


def _get_checks_or_skip(config: pytest.Config) -> ChecksPlugin:
    checks: ChecksPlugin | None = config.pluginmanager.get_plugin(CHECKS_PLUGIN_NAME)
    if checks is None:
        pytest.skip(_NO_TARGET)
    return checks
