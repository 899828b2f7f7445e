"""An engine that is stopped, refuses this user or lacks the image."""

import os
import socket
import subprocess
import sys

import pytest

from envcheck.errors import TargetError
from envcheck.targets.schemes import open_target
from tests.support.needs import need_docker, need_tool


def test_a_stopped_engine(tmp_path, monkeypatch):
    need_tool("docker")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    with pytest.raises(TargetError, match=r"(?s)cannot be reached.*Start it"):
        open_target("an-image:1")


def test_a_socket_that_is_not_for_this_user(tmp_path, monkeypatch):
    need_tool("docker")
    monkeypatch.chdir(tmp_path)
    without_privilege = (
        [need_tool("setpriv"), "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    )
    code = "from envcheck.targets.schemes import open_target; open_target('an-image:1')"
    with socket.socket(socket.AF_UNIX) as closed:
        closed.bind("own.sock")
        os.chmod("own.sock", 0)
        monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/own.sock")
        done = subprocess.run(
            [*without_privilege, sys.executable, "-c", code], capture_output=True, text=True
        )
    assert "permission denied" in done.stderr
    assert "group docker" in done.stderr


def test_a_missing_image_is_pulled_and_the_failure_named():
    need_docker()
    lines = []
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        name = f"127.0.0.1:{unused.getsockname()[1]}/x"
        with pytest.raises(TargetError, match=r"could not pull it: .*refused"):
            open_target(name, progress=lines.append)
    assert lines == [f"pulling {name}"]
