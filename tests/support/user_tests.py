"""A directory in which the command runs a user's tests."""

from pathlib import Path

import pytest

from tests.support.files import Files


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Files(tmp_path / "tiny", "/opt").write("/etc/os-release", "ID=debian\n")
    Path("fails.toml").write_text('schema = 1\n[require]\nnccl = "2"\n')
    Path("t").mkdir()
