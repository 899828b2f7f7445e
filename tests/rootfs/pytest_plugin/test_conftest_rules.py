"""Rules that a conftest adds, under the command and under plain pytest."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from envcheck.cli.main import main
from tests.support.user_tests import here as here

slow = pytest.mark.integration
CONFTEST = '''
import os
import envcheck

@envcheck.rule("{name}")
def own(case):
    """The summary.

    Cause: So.

    Fix: Mend it.
    """
    {body}
    yield envcheck.finding("thing", "fail", "It is wrong.", fix="Mend it.")

def pytest_envcheck_rules():
    return {result}
'''


def write_tests(directory="t", name="own-rule", body="", result="[own]"):
    Path(directory).mkdir(exist_ok=True)
    Path(directory, "conftest.py").write_text(CONFTEST.format(name=name, body=body, result=result))
    Path(directory, "test_a.py").write_text("def test_a():\n    assert True\n")


def validate(*words):
    status = main(["validate", "tiny", "--json=r.json", *words])
    findings = json.loads(Path("r.json").read_text())["findings"]
    return status, [found for found in findings if found["rule"] == "own-rule"]


def test_its_finding_is_in_every_report_and_can_be_waived():
    write_tests()
    Path("m.toml").write_text('schema = 1\nwaive = [{ rule = "own-rule", reason = "so" }]')

    status, findings = validate("--matrix=m.toml", "--html=r.html", "--", "t")

    assert (status, [found["outcome"] for found in findings]) == (0, ["waived"])
    assert "own-rule" in Path("r.html").read_text()


@pytest.mark.parametrize(
    "words",
    [[""], pytest.param(["--pyargs", "test_a"], marks=slow), pytest.param(["@words"], marks=slow)],
)
def test_it_runs_when_no_word_is_the_path_of_the_tests(words):
    write_tests(directory=".")
    Path("words").write_text("test_a.py")

    status, (finding,) = validate("--", *words)

    assert (status, finding["outcome"]) == (1, "fail")


@pytest.mark.parametrize(
    ("body", "said"),
    [("1 / 0", "ZeroDivisionError"), pytest.param("os._exit(0)", "has ended", marks=slow)],
)
def test_a_rule_that_does_not_finish_fails_the_run(body, said):
    write_tests(body=body)

    status, (finding,) = validate("--", "t")

    assert (status, finding["outcome"]) == (1, "unknown")
    assert said in finding["message"]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"directory": "t/deep"}, "too late"),
        pytest.param({"name": "gpu-arch"}, "already a rule", marks=slow),
        pytest.param({"result": "own"}, "must return a list", marks=slow),
    ],
)
@pytest.mark.parametrize(
    "command",
    [
        ["envcheck", "validate", "tiny", "--", "t"],
        pytest.param(["pytest", "--envcheck=tiny", "t", "-n2"], marks=slow),
    ],
)
def test_a_rule_that_cannot_be_run_is_no_pass(command, change, said):
    write_tests(**change)

    done = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True)

    assert done.returncode != 0
    assert said in done.stdout + done.stderr
