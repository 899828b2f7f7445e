"""The targets that need no engine."""

import subprocess

import pytest

from envcheck.core.plan import DOCKER_PATH, Plan
from envcheck.errors import TargetError, UsageError
from envcheck.targets.schemes import open_target
from tests.support.images import base_tar, run
from tests.support.needs import need, need_tool, works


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


def test_a_target_knows_the_jobs_secrets_once_a_command_has_run(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hush-hush-1234")
    node = open_target(None)
    node.run(["true"], env={"API_KEY": "hush-hush-5678", "PLAIN": "no-secret-1234"})
    assert {"hush-hush-1234", "hush-hush-5678"} <= set(node.secrets)
    assert "no-secret-1234" not in node.secrets
