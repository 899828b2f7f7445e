"""The health check's bundle, and what it prints."""

import subprocess
import sys

import pytest

from envcheck.cli.main import main
from tests.support.files import Files


@pytest.fixture
def container(tmp_path):
    """A container of root's with one GPU, and without the device of UVM."""
    files = Files(tmp_path, "/")
    files.write("/dev/nvidiactl")
    files.write("/dev/nvidia0")
    files.write("/proc/self/mounts", "overlay / overlay rw 0 0\ntmpfs /dev tmpfs rw,nosuid 0 0\n")
    files.write("/proc/self/status", "Uid:\t0\t0\t0\t0\nNoNewPrivs:\t0\n")
    return files


def bundle(folder, matrix=""):
    (folder / "m.toml").write_text(f"schema = 1\n{matrix}")
    assert (
        main(["bundle", "--matrix", str(folder / "m.toml"), "-o", str(folder / "envcheck.pyz")])
        == 0
    )
    return folder / "envcheck.pyz"


def one_line(*argv, **env):
    env = {"PATH": "/usr/bin:/bin", **{name: str(value) for name, value in env.items()}}
    done = subprocess.run(
        [sys.executable, *argv], env=env, capture_output=True, text=True, timeout=60
    )
    assert (done.stdout.count("\n"), done.stderr) == (1, "")
    assert done.returncode == {"healthy": 0, "unhealthy": 1}[done.stdout.partition(":")[0]]
    return done.stdout
