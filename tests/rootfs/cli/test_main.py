"""Exit statuses, reports and errors of the command."""

import json
import xml.etree.ElementTree as ElementTree

import pytest

from envcheck.cli.main import main
from envcheck.model.report import Report
from tests.support import stacks
from tests.support.command import envcheck

SHADOW = ("--env", "LD_LIBRARY_PATH=/opt/conda/lib")


@pytest.fixture
def target(root):
    """Healthy, and broken by SHADOW."""
    stacks.torch(root)
    stacks.nccl(root, "/opt/conda/lib/libnccl.so.2", "2.14.3")
    return str(root.folder)


def test_failures_come_first_then_the_stack_then_what_was_not_checked(target, capsys):
    assert main(["validate", target, *SHADOW]) == 1
    shown = capsys.readouterr().out
    places = [
        shown.index(text)
        for text in ("FAIL library-shadowed  libnccl.so.2", "Stack", "Not checked", "FAIL  1 fail")
    ]
    assert places == sorted(places)
    assert "\x1b" not in shown


def test_warnings_fail_only_under_strict(target):
    warned = ["validate", target, "--env", "LD_LIBRARY_PATH=/opt/x:"]
    assert (main(warned), main([*warned, "--strict"]), main(["validate", target, "--strict"])) == (
        0,
        1,
        0,
    )


def test_the_json_report(target, tmp_path):
    main(["validate", target, *SHADOW, "--json", str(tmp_path / "new" / "r.json")])
    data = json.loads((tmp_path / "new" / "r.json").read_text())
    assert (data["schema"], data["verdict"]) == (1, "fail")
    assert {"target", "rule", "subject", "outcome", "host", "message", "evidence", "fix"} <= set(
        data["findings"][0]
    )
    (judged,) = data["targets"]
    assert (judged["name"], judged["tier"], judged["facts"]["schema"]) == (target, "static", 1)
    assert Report.from_json(data).to_json() == data


def test_junit_has_one_case_for_each_finding_whatever_the_users_pytest_says(
    target, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --collect-only\n")
    (tmp_path / "conftest.py").write_text("raise SystemExit")
    (tmp_path / "test_stray.py").write_text("def test_stray(): assert False")
    monkeypatch.setenv("PYTEST_ADDOPTS", "-k nothing")
    assert envcheck("validate", target, *SHADOW, "--report-dir", "out").returncode == 1
    cases = list(ElementTree.parse("out/junit.xml").iter("testcase"))
    findings = json.loads((tmp_path / "out/report.json").read_text())["findings"]
    assert [case.get("name") for case in cases] == [
        f"{f['rule']}[{f['subject']}]" for f in findings
    ]
    assert "Remove /opt/conda/lib" in cases[0].find("failure").text


def test_selecting_items_never_hides_a_failure(target):
    done = envcheck("validate", target, *SHADOW, "--", "-k", "tier")
    assert done.returncode == 1
    assert "deselected" in done.stdout
    assert envcheck("validate", target, "--", "-k", "nothing", "-n", "2").returncode == 0
    assert envcheck("validate", target, "--", "--no-such-option").returncode == 2


def test_the_users_own_tests_count(target, tmp_path):
    (tmp_path / "test_own.py").write_text(
        "def test_own(facts):\n    assert facts.python.version.startswith('3.8')"
    )
    done = envcheck("validate", target, "--", tmp_path / "test_own.py")
    assert done.returncode == 1
    assert "test_own" in done.stdout


def test_one_unreadable_target_does_not_stop_the_others(target, tmp_path):
    done = envcheck("validate", "/no/such/root", "--report-dir", tmp_path, target)
    assert done.returncode == 3
    assert "No such file" in done.stdout + done.stderr
    data = json.loads((tmp_path / "report.json").read_text())
    assert (data["verdict"], [t["tier"] for t in data["targets"]]) == ("error", [None, "static"])
    assert len(list(ElementTree.parse(tmp_path / "junit.xml").iter("failure"))) == 1


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["validate", "--env", "X"],
        ["validate", "--timeout", "nan"],
        ["validate", "--json", "/proc/r.json"],
        ["validate", "--jsno"],
        ["inspect", "a", "b"],
        ["validate", "ftp://x"],
    ],
)
def test_bad_usage_exits_2(arguments):
    done = envcheck(*arguments)
    assert done.returncode == 2
    assert "Traceback" not in done.stderr


def test_tier_gpu_without_a_gpu_fails_and_says_why(root):
    root.judge(tier="gpu").only(
        "fail", "gpu-missing", "gpu", "libcuda.so.1 is not on the library search path", "--gpus"
    )


def test_text_from_the_target_stays_text(root, tmp_path):
    name = "lib\x1b[2J[bold]<a>&\n\udcff.so"
    root.link(f"/usr/lib/{name}", "gone")
    (tmp_path / "m.toml").write_text('schema = 1\nimports = ["json"]')
    done = envcheck(
        "validate",
        root.folder,
        "--matrix",
        tmp_path / "m.toml",
        "--report-dir",
        tmp_path,
        "--strict",
    )
    escaped = r"lib\x1b[2J[bold]<a>&\n\udcff.so"
    assert escaped in done.stdout
    assert escaped in next(ElementTree.parse(tmp_path / "junit.xml").iter("failure")).text
    assert json.loads((tmp_path / "report.json").read_text())["findings"][0]["subject"] == name


def test_inspect_says_which_copy_loads_and_why(target, tmp_path, capsys):
    assert main(["inspect", target, *SHADOW, "--json", str(tmp_path / "f.json")]) == 0
    shown = capsys.readouterr().out
    assert "loaded by import torch: LD_LIBRARY_PATH, entry 1" in shown
    assert "hidden by /opt/conda/lib/libnccl.so.2" in shown
    assert "version from: embedded string" in shown
    assert (
        len(
            json.loads((tmp_path / "f.json").read_text())["targets"][0]["facts"]["components"][
                "nccl"
            ]["installations"]
        )
        == 2
    )
    assert main(["inspect", "/no/such/root"]) == 3
