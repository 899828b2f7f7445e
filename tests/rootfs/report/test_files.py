"""Report files: all four from one run, and each whole or not at all."""

import json
import os
import subprocess
import sys
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import pytest

from envcheck.cli.main import main
from tests.support import reports
from tests.support.roots import Root, need_sandbox

ALL = ["junit.xml", "report.html", "report.json", "report.md"]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    root = Root(tmp_path_factory.mktemp("target"))
    root.link(f"/usr/lib/lib{reports.HOSTILE}::a.so", "gone")
    return str(root.folder)


def read_junit(path):
    (suite,) = ElementTree.parse(path).getroot()
    cases = [
        (case.get("classname"), case.get("name"), [*case.iter("failure")] != [])
        for case in suite.iter("testcase")
    ]
    return sorted(cases), suite.get("skipped"), [node.attrib for node in suite.find("properties")]


def test_every_route_to_junit_gives_the_same_cases_and_properties(target):
    for name in ("a.b", "a_b"):  # which are the same class name
        Path(name).symlink_to(target)
    Path("m.toml").write_text(
        'schema = 1\n[require]\nnccl = "2"\n[[waive]]\nrule = "gpu-arch"\nreason = "none"\n'
    )
    command = ["validate", "a.b", "a_b", "--matrix", "m.toml", "--host", "gpu=A100"]
    assert (
        main([*command, "--junit", "direct.xml"])
        == main([*command, "--junit", "after.xml", "--", "-q"])
        == 1
    )
    plugin = [
        "--envcheck=a.b",
        "--envcheck=a_b",
        "--envcheck-matrix=m.toml",
        "--envcheck-host=gpu=A100",
    ]
    subprocess.run(
        [sys.executable, "-m", "pytest", *plugin, "--ignore-glob=a?b", "--junitxml=plugin.xml"],
        capture_output=True,
    )
    direct = read_junit("direct.xml")
    assert direct == read_junit("after.xml") == read_junit("plugin.xml")
    assert len({case[:2] for case in direct[0]}) == len(direct[0])
    assert {case[0] for case in direct[0]} == {"envcheck.a_b", "envcheck.a_b~2", "envcheck.matrix"}


def test_a_failing_test_of_the_users_is_in_the_reports_without_the_secret(target):
    Path("test_mine.py").write_text("def test_mine():\n    assert not 'ab12' + 'cd34'.upper()\n")
    assert (
        main(
            ["validate", target, "--env=A_TOKEN=ab12CD34", "--report-dir=out", "--", "test_mine.py"]
        )
        == 1
    )
    (failure,) = ElementTree.parse("out/junit.xml").iter("failure")
    assert "assert not" in failure.text
    assert "ab12CD34" not in Path("out/junit.xml").read_text()
    assert "envcheck: FAIL" in Path("out/report.md").read_text()


def test_a_disk_that_fills_up_leaves_whole_reports_or_none_and_no_pass(target, tmp_path):
    need_sandbox()
    os.mkdir("small")
    small = ["bwrap", "--dev-bind", "/", "/", "--size", "16384", "--tmpfs", tmp_path / "small"]
    script = (
        '"$0" -m envcheck validate "$1" --report-dir small --json r.json; status=$?; '
        "cp -a small left; exit $status"
    )
    done = subprocess.run(
        [*small, "sh", "-c", script, sys.executable, target], capture_output=True, text=True
    )
    assert done.returncode == 2
    assert "small/report.html cannot be written: No space left" in done.stderr
    assert "PASS" in done.stdout
    assert sorted(os.listdir("left")) == ["junit.xml", "report.md"]
    assert ElementTree.parse("left/junit.xml").getroot().get("failures") == "0"
    assert json.loads(Path("r.json").read_text())["verdict"] == "pass"


def test_one_run_writes_all_four_and_the_targets_text_stays_text(target, capsys):
    assert main(["validate", target, "--strict", "--report-dir", "out"]) == 1
    assert sorted(os.listdir("out")) == ALL
    for text in [capsys.readouterr().out, *(Path("out", name).read_text("utf-8") for name in ALL)]:
        assert "onerror=alert(1)" in text
        assert not set(text) & {"\x1b", "\u202e"}
        assert "\n# @octocat" not in text
    assert "<script>alert" not in Path("out/report.html").read_text()
