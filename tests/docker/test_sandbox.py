"""An engine's sandbox causes no failure, leaves nothing behind, and keeps variables inside."""

import subprocess

import pytest

from envcheck.core.plan import Plan
from envcheck.targets.container.image import MAX_PROCESSES
from envcheck.targets.schemes import open_target
from tests.support.apptainer import judge
from tests.support.engines import wrap_docker
from tests.support.files import Files
from tests.support.images import base_image, run
from tests.support.processes import eventually
from tests.support.processes import start as start
from tests.support.sandbox import LOOKS_ITSELF_UP

LEAVES_A_DAEMON = """
import os
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        os.closerange(0, 100)
        os.execve("/bin/sleep", ["sleep", "999"], {})
    os._exit(0)
os.wait()
"""
PRINTS_ITS_USER = (
    '#include <stdio.h>\n#include <unistd.h>\nint main(void) { printf("%d ", geteuid()); }'
)
BECOMES_ROOT = (
    "#include <unistd.h>\nint main(int n, char **argv) { return setuid(0) || execvp(argv[2], "
    "argv + 2); }"
)
RESTRICTIONS = (
    "grep NoNewPrivs /proc/self/status; cat /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max"
)


def test_an_import_in_an_image_may_look_up_its_host_name_and_is_restricted():
    script = f"python3 -c '{LOOKS_ITSELF_UP}' && {RESTRICTIONS}"
    done = open_target(base_image("bookworm")).run(["sh", "-c", script])
    assert done.stdout.split() == ["NoNewPrivs:", "1", str(MAX_PROCESSES)], done.stderr


@pytest.mark.integration
@pytest.mark.parametrize(("mode", "expected"), [(0o4755, ["0", "0"]), (0o755, ["65534", "1"])])
def test_a_setuid_program_that_was_added_keeps_its_privileges(images, tmp_path, mode, expected):
    layer = Files(tmp_path / "layer", "/")
    layer.program("/opt/tool/helper", PRINTS_ITS_USER)
    layer.at("/opt/tool/helper").chmod(mode)
    target = open_target(images.derive("bookworm", layer.folder, user="nobody"))
    user, _, no_new_privileges, limit = target.run(
        ["sh", "-c", f"/opt/tool/helper; {RESTRICTIONS}"]
    ).stdout.split()
    assert ([user, no_new_privileges], limit) == (expected, str(MAX_PROCESSES))


@pytest.mark.integration
def test_an_entrypoint_may_use_a_setuid_gosu(images, tmp_path):
    layer = Files(tmp_path / "layer", "/")
    layer.program("/usr/local/bin/gosu", BECOMES_ROOT)
    layer.at("/usr/local/bin/gosu").chmod(0o4755)
    layer.write(
        "/entry.sh", '#!/bin/sh\nset -e\ngosu root mkdir /work\nexport NCCL_DEBUG=INFO\nexec "$@"\n'
    )
    image = images.derive("bookworm", layer.folder, user="nobody", entrypoint=["/entry.sh"])
    judge(image, tmp_path).has("pass", "entrypoint-environment", "ENTRYPOINT", "NCCL_DEBUG")


@pytest.mark.integration
@pytest.mark.parametrize(
    "option", ["--security-opt=no-new-privileges", f"--pids-limit={MAX_PROCESSES}"]
)
def test_an_engine_that_refuses_a_restriction_runs_the_image_without(tmp_path, monkeypatch, option):
    image = base_image("bookworm")
    wrap_docker(
        tmp_path, monkeypatch, refuses={option: "docker: Error response from daemon: not here."}
    )
    assert judge(image, tmp_path).facts.tier == "exec"


@pytest.mark.integration
def test_the_engines_client_gets_none_of_the_targets_variables(tmp_path, monkeypatch):
    image = base_image("busybox")
    calls = wrap_docker(tmp_path, monkeypatch)
    env = {"DOCKER_CONFIG": "hush\none", "LD_PRELOAD": "hush-two"}
    done = open_target(image).run(["sh", "-c", 'echo "$DOCKER_CONFIG $LD_PRELOAD"'], env=env)
    assert done.stdout == "hush\none hush-two\n"
    assert "hush" not in repr([calls("run"), calls("run", "env")])


def processes_of(container):
    return sorted(
        line.split(None, 1)[1]
        for line in run("docker", "top", container, "-o", "pid,args").splitlines()[1:]
    )


@pytest.mark.integration
@pytest.mark.parametrize("ctypes", [True, False])
def test_no_daemon_outlives_an_import_in_a_running_container(images, ctypes):
    files = {
        "/app/quick.py": LEAVES_A_DAEMON,
        "/app/stuck.py": LEAVES_A_DAEMON + "os.system('sleep 998')",
    }
    if not ctypes:
        files["/usr/lib/python3.11/ctypes/__init__.py"] = "raise ImportError"
    name = images.start(
        images.derive("bookworm", files, env={"PYTHONPATH": "/app"}), "sleep", "2000"
    )
    run("docker", "exec", "--detach", name, "setsid", "sleep", "2001")

    open_target(f"container://{name}").gather(Plan("exec", imports=("quick", "stuck"), timeout=5))
    left = [process for process in processes_of(name) if ctypes or "defunct" not in process]
    assert left == ["sleep 2000", "sleep 2001"]


@pytest.mark.integration
def test_no_daemon_outlives_a_killed_envcheck(images, start):
    files = {"/app/stuck.py": LEAVES_A_DAEMON + "os.system('sleep 998')"}
    name = images.start(
        images.derive("bookworm", files, env={"PYTHONPATH": "/app"}), "sleep", "2000"
    )
    process = start(f"container://{name}", "import")
    eventually(lambda: "sleep 998" in processes_of(name))
    process.kill()
    eventually(lambda: processes_of(name) == ["sleep 2000"])


@pytest.mark.integration
@pytest.mark.parametrize("base", ["busybox", "nopython"])
def test_no_command_outlives_its_timeout_in_a_container_without_python(images, base):
    name = images.start(base, "sleep", "2000")
    with pytest.raises(subprocess.TimeoutExpired):
        open_target(f"container://{name}").run(["sh", "-c", "sleep 998 & sleep 999"], timeout=3)
    assert [process for process in processes_of(name) if "defunct" not in process] == ["sleep 2000"]
