"""Fixtures for the whole suite."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support.images import Images
from tests.support.roots import Root


@pytest.fixture(autouse=True)
def _allow_interrupts() -> None:
    """A shell's background job ignores SIGINT, and so would each process that a test starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def images() -> Iterator[Images]:
    """Makes Docker images and containers, which are removed when the session ends."""
    made = Images()
    yield made
    made.close()


@pytest.fixture
def root(tmp_path: Path) -> Root:
    """Debian 12 with Python 3.11, as a root folder."""
    return Root(tmp_path)


@pytest.fixture(params=["static", "exec"])
def tier(request: pytest.FixtureRequest) -> str:
    """The prediction, then the real import."""
    return request.param
