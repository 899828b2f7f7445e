"""A machine whose devices are files."""

import os

import pytest

from envcheck.targets.container import gpus
from tests.support.files import Files


@pytest.fixture
def machine(tmp_path, monkeypatch):
    files = Files(tmp_path / "machine", "/")
    monkeypatch.setattr(gpus, "ROOT", files.folder)
    monkeypatch.setenv("PATH", f"{files.at('/bin')}:{os.environ['PATH']}")
    monkeypatch.setattr(gpus, "_NVIDIA_HOOKS", ("envcheck-test-hook",))
    return files


def install_toolkit(machine):
    machine.write("/bin/envcheck-test-hook", "#!/bin/sh\n")
