"""Processes and containers that a test waits for."""

import subprocess
import sys
import time

import psutil
import pytest

from envcheck.targets.container.engine import PID_LABEL
from tests.support.images import run

START = """
import sys, time
from envcheck.core.plan import Plan
from envcheck.targets.schemes import open_target

target = open_target(sys.argv[1])
"""
WORK = {
    "import": "target.gather(Plan('exec', imports=('stuck',), timeout=1000))",
    "export": "target.gather(Plan(), lambda line: time.sleep(1000))",
    "command": "target.run(['sleep', '1000'], timeout=1000)",
}


def eventually(look):
    for _ in range(600):
        if found := look():
            return found
        time.sleep(0.1)
    pytest.fail("it never happened")


def containers(pid):
    return run("docker", "ps", "--all", "--quiet", "--filter", f"label={PID_LABEL}={pid}").split()


def ask(*words):
    return subprocess.run(["docker", *words], capture_output=True, text=True).stdout


@pytest.fixture
def start():
    started = []

    def start(name, work):
        argv = [sys.executable, "-c", START + WORK[work], name]
        started.append(
            subprocess.Popen(argv, stderr=subprocess.PIPE, text=True, start_new_session=True)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
