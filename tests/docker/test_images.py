"""Images and running containers, in the real engine."""

import contextlib
import json
import re
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from envcheck.core.plan import DOCKER_PATH, Plan
from envcheck.errors import TargetError
from envcheck.targets.schemes import open_target
from tests.support.images import base_image, base_tar, run
from tests.support.needs import need, need_tool, works

EXEC = Plan("exec", imports=("json",), variables=("HOME", "MARK"))
VENV = {
    "/opt/venv/pyvenv.cfg": "home = /usr/bin\n",
    "/opt/venv/bin/activate": "export VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:$PATH\n",
    "/entry.sh": (
        '#!/bin/sh\necho Welcome\necho once >> /dev/shm/ran\n. /opt/venv/bin/activate\nexec "$@"\n'
    ),
}


def gather(name, plan=EXEC):
    return open_target(name).gather(plan)


def probe(facts, module="json"):
    return next(entry.probe for entry in facts.entry_points if entry.name == module)


def links(tmp_path, **targets):
    for name, target in targets.items():
        (tmp_path / name).symlink_to(target)
    return tmp_path


@pytest.fixture
def venv(images, tmp_path):
    tmp_path.chmod(0o755)
    files = {**VENV, "/opt/venv/bin": links(tmp_path, python="/usr/bin/python3", python3="python")}
    return images.derive("bookworm", files, entrypoint=["/entry.sh"])


@pytest.mark.parametrize(
    ("base", "version"),
    [pytest.param("py37", "3.7.", marks=pytest.mark.integration), ("trixie", "3.13.")],
)
def test_the_images_own_python_collects_with_its_env_user_and_workdir(images, base, version):
    image = images.derive(base, env={"MARK": "a b"}, user="nobody", workdir="/var")
    before, lines = run("docker", "image", "inspect", image), []
    target = open_target(image)
    facts = target.gather(EXEC, lines.append)
    assert (facts.tier, facts.tier_limit, probe(facts).result) == ("exec", "", "ok")
    assert facts.python.version.startswith(version)
    assert (facts.env["MARK"], facts.env["HOME"], facts.system.workdir) == (
        "a b",
        "/nonexistent",
        "/var",
    )
    assert target.run(["sh", "-c", "echo $(id -un) $PWD $MARK"]).stdout == "nobody /var a b\n"
    assert lines
    assert (target.id, run("docker", "image", "inspect", image)) == (
        json.loads(before)[0]["Id"],
        before,
    )


def test_no_python_gives_the_static_tier_as_the_images_user(images, tmp_path):
    (tmp_path / "libnccl.so.2").touch()
    tmp_path.chmod(0o700)
    env = {"LD_LIBRARY_PATH": "/opt/closed"}
    image = images.derive("nopython", {"/opt/closed": tmp_path}, env=env, user="nobody")
    facts = gather(image)
    assert (facts.tier, facts.tier_limit, facts.python) == ("static", "it has no Python", None)
    assert facts.components["glibc"].installations[0].version == "2.36"
    assert facts.env["HOME"] == "/nonexistent"
    assert "/opt/closed" in repr((facts.gaps, facts.search_path))


def test_a_command_runs_without_python_inside_the_entrypoint(images):
    target = open_target(images.derive("busybox", entrypoint=["env", "A=wrapped"], user="7"))
    done = target.run(
        ["sh", "-c", 'echo $A $(id -u) "$B" "$C"; cat'], env={"B": "b", "C": "c\nd"}, input="in"
    )
    assert (done.returncode, done.stdout) == (0, "wrapped 7 b c\nd\nin")


def test_no_shell_and_no_python3_on_path(images):
    gone = {
        "/usr/bin/.wh.sh": "",
        "/usr/bin/.wh.dash": "",
        "/usr/bin/.wh.bash": "",
    }  # OCI whiteouts
    facts = gather(images.derive("bookworm", gone, env={"PATH": "/nowhere"}))
    assert (facts.tier, facts.tier_limit) == ("exec", "")


@pytest.mark.integration
def test_a_python_that_does_not_start_is_passed_over(images):
    broken = {"/usr/local/bin/python3": "#!/bin/sh\necho no encodings >&2; exit 1\n"}
    assert gather(images.derive("bookworm", broken)).tier == "exec"
    facts = gather(images.derive("busybox", broken))
    assert (facts.tier, "no encodings" in facts.tier_limit) == ("static", True)


def test_noise_on_stdout_does_no_harm(images):
    noisy = '#!/bin/sh\nprintf \'["answer", {}]\\n\\377 no newline\'\nexec /usr/bin/python3 "$@"\n'
    assert gather(images.derive("bookworm", {"/usr/local/bin/python3": noisy})).components["glibc"]


def test_an_empty_library_breaks_the_job_and_not_the_collector(images):
    facts = gather(
        images.derive("bookworm", {"/opt/bad/libz.so.1": ""}, env={"LD_LIBRARY_PATH": "/opt/bad"})
    )
    assert (facts.tier, facts.env["LD_LIBRARY_PATH"]) == ("exec", "/opt/bad")
    assert [p.kind for entry in facts.entry_points for p in entry.problems][:1] == ["empty"]


@pytest.mark.parametrize(("path", "tier"), [("/opt/python/lib", "exec"), ("/elsewhere", "static")])
@pytest.mark.integration
def test_a_python_that_needs_ld_library_path(images, tmp_path, path, tier):
    run("tar", "-xf", base_tar("bookworm"), "-C", tmp_path, "./usr/bin/python3.11")
    python, library = tmp_path / "usr/bin/python3.11", tmp_path / "libpython3.so"
    run(need_tool("gcc"), "-shared", "-nostdlib", "-xc", "/dev/null", "-o", library)
    run(need_tool("patchelf"), "--add-needed", library.name, python)
    files = {"/usr/bin/python3.11": python, "/opt/python/lib/libpython3.so": library}
    facts = gather(images.derive("bookworm", files, env={"LD_LIBRARY_PATH": path}))
    assert (facts.tier, "libpython3.so" in facts.tier_limit) == (tier, tier == "static")


def test_a_foreign_cpu_is_read_and_not_run(images):
    target = open_target(images.derive("busybox", architecture="s390x"), platform="linux/s390x")
    with pytest.raises(TargetError, match=r"cannot apply: .* is built for linux/s390x"):
        open_target(target.name, platform="linux/amd64")
    with pytest.raises(TargetError, match="cannot apply"):
        open_target(target.name, platform="linux/s390x/v2")
    assert "built for s390x" in target.gather(EXEC).tier_limit
    assert target.gather(Plan()).tier_limit == ""
    with pytest.raises(TargetError, match="nothing can be run"):
        target.run(["id"])


@pytest.mark.parametrize("architecture", [None, "s390x"])
def test_a_user_that_does_not_exist(images, architecture):
    with pytest.raises(TargetError, match="USER ghost does not exist"):
        gather(images.derive("busybox", user="ghost", architecture=architecture))


def test_a_full_disk(images, monkeypatch):
    target = open_target(images.derive("busybox", architecture="s390x"))
    monkeypatch.setattr("tempfile.TemporaryFile", lambda: open("/dev/full", "wb"))  # noqa: SIM115
    with pytest.raises(TargetError, match=r"no space left.*TMPDIR"):
        target.gather(Plan())


@pytest.mark.integration
def test_a_venv_is_activated_or_named(venv):
    target = open_target(venv)
    facts = target.gather(EXEC)
    assert (facts.activation.applied, facts.env["VIRTUAL_ENV"]) == (True, "/opt/venv")
    assert facts.python.path.startswith("/opt/venv/bin/")
    named = target.gather(Plan()).activation
    assert (named.applied, named.python) == (False, "/opt/venv/bin/python")
    assert (
        target.run(["python", "-c", "import sys; print(sys.prefix)"]).stdout
        == "Welcome\n/opt/venv\n"
    )


@pytest.mark.integration
def test_micromamba_activates_a_python_that_is_not_on_path(images):
    script = (
        '#!/bin/bash\neval "$(micromamba shell hook -s bash)"\nmicromamba activate /opt/conda\n'
        'exec "$@"\n'
    )
    files = {
        "/entry.sh": script,
        "/usr/local/bin/micromamba": Path(need_tool("micromamba")).resolve(),
    }
    facts = gather(
        images.derive("py37", files, env={"PATH": DOCKER_PATH}, entrypoint=["/entry.sh"])
    )
    assert (facts.activation.applied, facts.env["CONDA_PREFIX"]) == (True, "/opt/conda")
    assert (facts.python.version[:3], probe(facts).result) == ("3.7", "ok")


def test_an_application_entrypoint_is_not_run(images):
    files = {
        "/app/train.py": "open('/app/ran', 'w')",
        "/app/check.py": "assert not __import__('glob').glob('/app/ran')",
    }
    image = images.derive(
        "bookworm", files, env={"PYTHONPATH": "/app"}, entrypoint=["python3", "/app/train.py"]
    )
    target = open_target(image)
    facts = target.gather(Plan("exec", imports=("check",)))
    assert (facts.activation, probe(facts, "check").result) == (None, "ok")
    assert target.run(["ls", "/app"]).stdout == "check.py\ntrain.py\n"


@pytest.mark.integration
@pytest.mark.parametrize("init", [(), ("--init",)])
def test_a_running_container_has_its_main_processs_environment(images, venv, init):
    options = ["--read-only", "--user=nobody", *init]
    name = images.start(venv, "sh", "-c", "export MARK=late; sleep 1000; true", options=options)
    while not re.search(
        r"\d +sleep 1000$", run("docker", "top", name, "-o", "pid,args"), re.MULTILINE
    ):
        time.sleep(0.05)
    target = open_target(f"container://{name}")
    facts = target.gather(EXEC)
    assert (facts.activation.applied, facts.env["MARK"], probe(facts).result) == (
        True,
        "late",
        "ok",
    )
    assert (
        target.run(["sh", "-c", "echo $VIRTUAL_ENV; cat /dev/shm/ran"]).stdout
        == "/opt/venv\nonce\n"
    )


@pytest.mark.integration
def test_a_container_is_left_as_it_was(images):
    name = images.start("py37", "sleep", "1000")
    target = open_target(f"container://{name}")
    assert probe(target.gather(EXEC)).result == "ok"
    with pytest.raises(subprocess.TimeoutExpired):
        target.run(["sleep", "2000"], timeout=0.2)
    assert run("docker", "diff", name) == ""
    assert "2000" not in run("docker", "top", name, "-o", "pid,args").split()


def test_containers_without_python_stopped_and_missing(images):
    name = images.start(
        "busybox", "sleep", "1000", options=["--volume=/usr/local", "--volume=/data"]
    )
    facts = gather(f"container://{name}")
    assert (facts.tier_limit, [gap.subject for gap in facts.gaps]) == (
        "it has no Python",
        ["/usr/local"],
    )
    run("docker", "kill", name)
    run("docker", "wait", name)
    with pytest.raises(TargetError, match="is not running"):
        open_target(f"container://{name}")
    with pytest.raises(TargetError, match="has no container"):
        open_target(f"container://{name}-none")


@pytest.mark.parametrize("base", ["bookworm", "busybox"])
def test_values_stay_off_command_lines(images, base):
    target = open_target(base_image(base))
    with ThreadPoolExecutor() as pool:
        done = pool.submit(target.run, ["sh", "-c", "sleep 0.5; echo $T"], env={"T": "hush-hush"})
        seen = set()
        while not done.done():
            for child in psutil.Process().children():
                with contextlib.suppress(psutil.Error):
                    seen.update(child.cmdline())
            time.sleep(0.05)
    assert done.result().stdout == "hush-hush\n"
    assert "--network=none" in seen
    assert "hush" not in " ".join(seen)


def test_podman_gives_facts_whether_or_not_it_can_start_containers(tmp_path, monkeypatch):
    need_tool("podman")
    need(works("unshare", "--user", "true"), "needs user namespaces, for Podman")
    storage = tmp_path / "storage.conf"
    with tempfile.TemporaryDirectory() as short:  # Podman limits the length of runroot
        storage.write_text(
            f'[storage]\ndriver="vfs"\nrunroot="{short}/run"\ngraphroot="{short}/graph"\n'
        )
        monkeypatch.setenv("CONTAINERS_STORAGE_CONF", str(storage))
        run("podman", "import", "--change=ENV MARK=podman", base_tar("busybox"), "localhost/tiny:1")
        try:
            facts = open_target("localhost/tiny:1", engine="podman").gather(EXEC)
            assert run("podman", "ps", "--all", "--quiet") == ""
            starts = works("podman", "run", "--rm", "--network=none", "localhost/tiny:1", "id")
        finally:
            run("podman", "rmi", "--force", "localhost/tiny:1")
    assert (facts.tier, facts.env["MARK"]) == ("static", "podman")
    assert facts.tier_limit.startswith("it has no Python" if starts else "podman cannot start")
