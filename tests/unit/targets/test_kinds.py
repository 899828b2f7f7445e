"""Naming a target, and the targets that need no engine."""

import os
import socket
import subprocess
import sys

import pytest

from envcheck.core.plan import DOCKER_PATH, Plan
from envcheck.errors import TargetError, UsageError
from envcheck.targets.schemes import open_target
from envcheck.targets.transport import collector as transport
from tests.support.images import base_tar, run
from tests.support.needs import need, need_docker, need_tool, works


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("root")
    run("tar", "-xf", base_tar("trixie"), "-C", folder, "--exclude=./dev", "--exclude=./usr/share")
    return folder


def need_bubblewrap():
    need_tool("bwrap", "bubblewrap")
    need(
        works("bwrap", "--ro-bind", "/", "/", "--unshare-net", "true"),
        "bubblewrap needs namespaces",
    )


@pytest.mark.parametrize(
    ("text", "error", "words"),
    [
        ("./missing", TargetError, "No such file"),
        ("/no/such/root", TargetError, "No such file"),
        ("missing.sif", TargetError, "No such file"),
        ("project", TargetError, "no root file system"),
        ("project/image.tar", TargetError, "no image"),
        ("ssh://n1", TargetError, "no ssh on PATH"),
        ("dokcer://x", UsageError, "no scheme dokcer"),
        ("--privileged", UsageError, "not the name"),
        ("docker://-v", UsageError, "not the name"),
        ("container://", UsageError, "not the name"),
        ("", UsageError, "not the name"),
        ("an-image:1", TargetError, "no docker or podman on PATH"),
        ("docker://project", TargetError, "no docker or podman on PATH"),
    ],
)
def test_bad_names(tmp_path, monkeypatch, text, error, words):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/image.tar").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(error, match=words):
        open_target(text)


def test_the_word_node_comes_before_a_path(tmp_path, monkeypatch):
    (tmp_path / "node/usr/bin").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    assert [open_target(text).default_tier for text in (None, "node", "./node")] == [
        "exec",
        "exec",
        "static",
    ]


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


def test_the_node_has_this_processs_variables_and_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("A", "mine")
    done = open_target(None).run(
        ["sh", "-c", "echo $A $B $PWD; cat; exit 3"], env={"B": "b"}, input="é"
    )
    assert (done.returncode, done.stdout) == (3, f"mine b {tmp_path}\né")


def test_commands_that_are_missing_slow_or_no_list():
    node = open_target(None)
    assert node.run(["/no/such"]).returncode == 127
    with pytest.raises(subprocess.TimeoutExpired):
        node.run(["sleep", "1000"], timeout=0.2)
    with pytest.raises(UsageError, match="list of words"):
        node.run("python3 -V")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("1 / 0", r"ZeroDivisionError.*collect.py:\d"),
        ("os.kill(os.getpid(), 9)", "was killed"),
        ("print('last words', flush=True); os._exit(5)", "status 5.*last words"),
        ("time.sleep(1000)", "silent for"),
    ],
)
def test_a_collector_that_breaks_gives_no_facts(monkeypatch, body, words):
    broken = {"envcheck/core/collect.py": f"import os, time\ndef collect(*_): {body}"}
    sources = {**transport._sources(), **broken}
    monkeypatch.setattr(transport, "_sources", lambda: sources)
    if "sleep" in body:
        monkeypatch.setattr(transport, "SILENCE", 2)
    with pytest.raises(TargetError, match=words):
        open_target(None).gather(Plan(timeout=0))


def test_a_folder_ignores_the_callers_variables(root, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", "/mine")
    facts = open_target(str(root)).gather(Plan())
    assert (facts.system.kind, facts.env) == ("folder", {"PATH": DOCKER_PATH})
    assert facts.python.version.startswith("3.13")


def test_a_folder_runs_under_bubblewrap_and_stays_unchanged(root):
    need_bubblewrap()
    target = open_target(str(root))
    facts = target.gather(Plan("exec", imports=("json",)))
    assert [entry.probe.result for entry in facts.entry_points if entry.name == "json"] == ["ok"]
    done = target.run(["sh", "-c", "touch /tmp/scratch && cat /etc/debian_version; touch /etc/new"])
    assert done.stdout.startswith("13")
    assert not (root / "etc/new").exists()
    assert not (root / "tmp/scratch").exists()


def test_a_folder_cannot_run_without_bubblewrap(root, monkeypatch):
    monkeypatch.setenv("PATH", "/no/such")
    with pytest.raises(TargetError, match="Install bubblewrap"):
        open_target(str(root)).gather(Plan("exec"))


def test_a_target_knows_the_jobs_secrets_once_a_command_has_run(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hush-hush-1234")
    node = open_target(None)
    node.run(["true"], env={"API_KEY": "hush-hush-5678", "PLAIN": "no-secret-1234"})
    assert {"hush-hush-1234", "hush-hush-5678"} <= set(node.secrets)
    assert "no-secret-1234" not in node.secrets
