"""No container, volume or process outlives envcheck, however it ends."""

import os
import signal

import psutil
import pytest

from envcheck.core.plan import Plan
from envcheck.targets.schemes import open_target
from tests.support.images import run
from tests.support.processes import ask, containers, eventually, is_alive
from tests.support.processes import start as start

VOLUME = {"Volumes": {"/data": {}}}


def busy_container(pid, work):
    """The container of `pid` that has got as far as its work."""
    for container in containers(pid):
        if work == "export":
            busy = "/never-started" in ask("inspect", "--format={{.Path}}", container)
        else:
            busy = {"import": "sleep 999", "command": "sleep 1000"}[work] in ask("top", container)
        if busy:
            return container
    return None


@pytest.fixture(scope="module")
def image_for(images):
    stuck = {"/app/stuck.py": "import os; os.system('sleep 999')"}
    return {
        "import": images.derive("bookworm", stuck, env={"PYTHONPATH": "/app"}, config=VOLUME),
        "export": images.derive("busybox", architecture="s390x", config=VOLUME),
        "command": images.derive("busybox", config=VOLUME),
    }


@pytest.mark.parametrize(
    ("work", "number"),
    [
        ("import", signal.SIGINT),
        pytest.param("import", signal.SIGTERM, marks=pytest.mark.integration),
        ("import", signal.SIGKILL),
        pytest.param("export", signal.SIGINT, marks=pytest.mark.integration),
        pytest.param("export", signal.SIGKILL, marks=pytest.mark.integration),
        pytest.param("command", signal.SIGKILL, marks=pytest.mark.integration),
    ],
)
def test_a_signal_leaves_no_container_or_volume(image_for, start, work, number):
    process = start(image_for[work], work)
    container = eventually(lambda: busy_container(process.pid, work))
    volume = run("docker", "inspect", "--format={{(index .Mounts 0).Name}}", container)
    helpers = psutil.Process(process.pid).children()
    os.killpg(process.pid, number)
    assert process.wait(60) == -number
    eventually(lambda: not containers(process.pid) and volume not in run("docker", "volume", "ls"))
    eventually(lambda: not any(is_alive(helper) for helper in helpers))


def test_a_kill_while_the_container_is_being_made(image_for, start):
    process = start(image_for["import"], "import")
    while len(helpers := psutil.Process(process.pid).children()) < 2:  # the sweeper and a client
        assert process.poll() is None
    process.kill()
    eventually(lambda: not any(is_alive(helper) for helper in helpers))
    assert containers(process.pid) == []


def test_a_killed_envcheck_leaves_no_process_in_a_running_container(images, image_for, start):
    name = images.start(image_for["import"], "sleep", "2000")
    process = start(f"container://{name}", "import")
    eventually(lambda: "sleep 999" in ask("top", name))
    process.kill()
    eventually(lambda: len(ask("top", name).splitlines()) == 2)
    assert "sleep 2000" in ask("top", name)


def test_a_killed_container_is_an_error(image_for, start):
    process = start(image_for["import"], "import")
    run("docker", "kill", eventually(lambda: busy_container(process.pid, "import")))
    assert "the collector was killed" in process.stderr.read()
    assert containers(process.pid) == []


@pytest.mark.parametrize("work", ["import", "export"])
def test_success_leaves_no_container(image_for, work):
    during = []
    open_target(image_for[work]).gather(
        Plan(), lambda _: during or during.extend(containers(os.getpid()))
    )
    assert (len(during), containers(os.getpid())) == (1, [])
