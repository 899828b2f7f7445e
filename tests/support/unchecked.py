"""A root with nothing to check."""

import pytest


@pytest.fixture
def hollow(tmp_path):
    (tmp_path / "hollow/usr/lib").mkdir(parents=True)
    return str(tmp_path / "hollow")
