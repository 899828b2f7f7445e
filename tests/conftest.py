"""Fixtures for the whole suite."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from tests.lab.images import Images


@pytest.fixture(scope="session")
def images() -> Iterator[Images]:
    """Makes Docker images and containers, which are removed when the session ends."""
    made = Images()
    yield made
    made.close()
