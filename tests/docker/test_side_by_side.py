"""Ctrl-C ends several containers at once."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.processes import ask, containers, eventually, is_alive


@pytest.mark.integration
def test_ctrl_c_ends_every_target_and_leaves_no_container(images, tmp_path):
    stuck = {"/app/stuck.py": "import os; os.system('sleep 999')"}
    names = [
        images.derive("bookworm", stuck, env={"PYTHONPATH": "/app", "N": str(n)}) for n in range(2)
    ]
    (tmp_path / "m.toml").write_text('schema = 1\nimports = ["stuck"]')
    argv = [
        sys.executable,
        "-m",
        "envcheck",
        "validate",
        *names,
        "--matrix",
        tmp_path / "m.toml",
        "--timeout=1000",
    ]
    with subprocess.Popen(
        argv, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            eventually(
                lambda: (
                    ["sleep 999" in ask("top", each) for each in containers(process.pid)]
                    == [True, True]
                )
            )
            helpers = psutil.Process(process.pid).children()
            os.killpg(process.pid, signal.SIGINT)
            said = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert (process.returncode, "Traceback" in said, "interrupted" in said) == (130, False, True)
    eventually(lambda: not containers(process.pid) and not any(map(is_alive, helpers)))
