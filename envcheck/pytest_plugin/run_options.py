"""The options of a run, from those of pytest."""

from __future__ import annotations

import pytest

from envcheck.pytest_plugin.conftest_rules import list_conftest_rules
from envcheck.pytest_plugin.settings import read_hosts, read_matrices
from envcheck.run.options import Options, parse_env


def read_options(config: pytest.Config) -> Options:
    """Return the options of a run. Raises UsageError."""
    return Options(
        matrix=read_matrices(config),
        hosts=read_hosts(config),
        versions=config.getoption("envcheck_require"),
        tier=config.getoption("envcheck_tier"),
        env=parse_env(config.getoption("envcheck_env")),
        python=config.getoption("envcheck_python"),
        command=config.getoption("envcheck_command"),
        dockerfile=config.getoption("envcheck_dockerfile"),
        engine=config.getoption("envcheck_engine"),
        engine_options=config.getoption("envcheck_engine_option"),
        platform=config.getoption("envcheck_platform"),
        strict=config.getoption("envcheck_strict"),
        rehearses=not config.getoption("envcheck_no_rehearsal"),
        added_rules=list_conftest_rules(config),
    )
