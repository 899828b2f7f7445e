"""Naming a target, and a collector that breaks."""

import pytest

from envcheck.core.plan import Plan
from envcheck.errors import TargetError, UsageError
from envcheck.targets.schemes import open_target
from envcheck.targets.transport import collector as transport


@pytest.mark.parametrize(
    ("text", "error", "words"),
    [
        ("./missing", TargetError, "No such file"),
        ("/no/such/root", TargetError, "No such file"),
        ("missing.sif", TargetError, "No such file"),
        ("project", TargetError, "not a root file system"),
        ("project/image.tar", TargetError, "not an image"),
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
    sources = {**transport._read_core_sources(), **broken}
    monkeypatch.setattr(transport, "_read_core_sources", lambda: sources)
    if "sleep" in body:
        monkeypatch.setattr(transport, "SILENCE_TIMEOUT", 2)
    with pytest.raises(TargetError, match=words):
        open_target(None).gather(Plan(timeout=0))
