"""The user's tests, Ctrl-C, a closed pipe and a full disk change no verdict, and show no secret."""

import json
import os
import subprocess
import sys
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import pytest

from envcheck.cli.main import main
from tests.support.roots import need_sandbox
from tests.support.user_tests import here as here

COMMAND = [sys.executable, "-m", "envcheck"]
FAILING = ["--matrix", "fails.toml"]
PASSING_TEST = "def test_a():\n    assert True\n"
slow = pytest.mark.integration


def broken_cases(path):
    cases = ElementTree.parse(path).iter("testcase")
    return [
        case.get("name")
        for case in cases
        if case.find("failure") is not None or case.find("error") is not None
    ]


@pytest.mark.parametrize(
    ("conftest", "said"),
    [
        ("import sys\nsys.exit(0)", "conftest.py:2 by SystemExit"),
        ("import os\nos._exit(0)", "exited with status 0 before it had finished"),
        ("def pytest_collection_modifyitems():\n    1 / 0", "conftest.py:2 by ZeroDivisionError"),
        (
            "import pytest\ndef pytest_configure():\n    raise pytest.UsageError('x')",
            "conftest.py:3 by UsageError",
        ),
        pytest.param("def f(:", "conftest.py:1 by SyntaxError", marks=slow),
        pytest.param("import absent", "conftest.py:1 by ModuleNotFoundError", marks=slow),
        pytest.param("import os\nos.kill(os.getpid(), 9)", "killed by signal 9", marks=slow),
        pytest.param(
            "import pytest\ndef pytest_runtest_teardown():\n    pytest.exit('x', 0)",
            "by Exit",
            marks=slow,
        ),
        pytest.param(
            "def pytest_collection_modifyitems(items):\n    items.clear()",
            "none of them ran",
            marks=slow,
        ),
    ],
)
def test_a_conftest_that_stops_pytest_fails_the_run_and_says_why(conftest, said, capsys):
    Path("t/conftest.py").write_text(conftest)
    Path("t/test_a.py").write_text(PASSING_TEST)

    assert main(["validate", "tiny", "--report-dir=out", "--", "t"]) == 1

    output = "".join(capsys.readouterr())
    assert said in output
    assert "Traceback" not in output
    assert broken_cases("out/junit.xml") == ["pytest"]
    assert "envcheck: FAIL" in Path("out/report.md").read_text()


def test_a_conftest_cannot_hide_a_failure_or_move_a_report():
    Path("t/conftest.py").write_text(
        "import os\n"
        "def pytest_collection_modifyitems(items):\n"
        "    items[:] = [item for item in items if item.name == 'test_a']\n"
        "def pytest_sessionfinish(session):\n"
        "    session.exitstatus = 0\n"
        "    os.chdir('t')\n"
    )
    Path("t/test_a.py").write_text("def test_a():\n    assert False\n")

    assert main(["validate", "tiny", *FAILING, "--junit=j.xml", "--", "t"]) == 1
    assert broken_cases("j.xml") == ["component-version[nccl]", "test_a"]


@pytest.mark.parametrize(
    "words",
    [
        "--junitxml=t/unit.xml",
        "--debug t/unit.xml",
        pytest.param("--log-file t/unit.xml", marks=slow),
        pytest.param("-o log_file=t/unit.xml", marks=slow),
        pytest.param("--basetemp=t", marks=slow),
    ],
)
def test_pytests_own_options_replace_no_file_of_the_users(words, capsys):
    unit = (
        '<?xml version="1.0"?><testsuites name="pytest tests"><testsuite '
        'name="pytest"/></testsuites>'
    )
    Path("t/unit.xml").write_text(unit)

    assert main(["validate", "tiny", "--", *words.split()]) == 2
    assert "would replace t" in capsys.readouterr().err
    assert Path("t/unit.xml").read_text() == unit


@slow
def test_pytests_own_options_replace_what_they_wrote():
    Path("t/test_a.py").write_text(
        "import logging\ndef test_a(tmp_path):\n    logging.error('x')\n"
    )
    words = [
        "validate",
        "tiny",
        "--",
        "t",
        "--junitxml=j.xml",
        "--log-file=log",
        "--debug=trace",
        "--basetemp=temp",
    ]
    assert [main(words), main(words)] == [0, 0]


def test_junitxml_after_the_dashes_is_an_output_like_junit():
    Path("t/test_a.py").write_text(PASSING_TEST)
    earlier = (
        '<?xml version="1.0"?><testsuites name="pytest tests"><testsuite '
        'name="envcheck"/></testsuites>'
    )
    Path("j.xml").write_text(earlier)

    assert (
        main(
            [
                "validate",
                "tiny",
                *FAILING,
                "--report-dir=out",
                "--",
                "--junitxml",
                "j.xml",
                "t",
                "-k_a",
            ]
        )
        == 1
    )
    assert broken_cases("j.xml") == ["component-version[nccl]"]
    assert Path("j.xml").read_text() == Path("out/junit.xml").read_text()

    assert main(["validate", "tiny", "--matrix=absent.toml", "--", "--junitxml", "j.xml", "t"]) == 2
    assert not Path("j.xml").exists()


def test_ctrl_c_in_a_test_leaves_no_verdict():
    Path("t/test_a.py").write_text(
        "import os, time\ndef test_a():\n    os.killpg(0, 2)\n    time.sleep(60)\n"
    )

    done = subprocess.run(
        [*COMMAND, "validate", "tiny", "--report-dir=out", "--", "t"],
        capture_output=True,
        text=True,
        start_new_session=True,
    )

    assert (done.returncode, os.listdir("out")) == (130, [])
    assert "Traceback" not in done.stdout + done.stderr


def test_ctrl_c_after_the_reports_were_written_takes_them_back(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("envcheck.report.terminal.show_report", interrupt)
    assert (main(["validate", "tiny", "--report-dir=out"]), os.listdir("out")) == (130, [])


@pytest.mark.parametrize(
    ("words", "stdout", "status"),
    [
        (["validate", "tiny", "--json=/dev/stdout"], "closed pipe", 0),
        (["validate", "tiny", *FAILING], "closed pipe", 1),
        (["validate", "tiny", *FAILING], "full", 1),
        (["init", "tiny"], "full", 2),
        pytest.param(["validate", "tiny"], "full", 2, marks=slow),
        pytest.param(["validate", "tiny", *FAILING, "--", "-v"], "closed pipe", 1, marks=slow),
        pytest.param(["schema", "report"], "full", 2, marks=slow),
        pytest.param(["--help"], "closed pipe", 0, marks=slow),
    ],
)
def test_output_that_cannot_be_written_changes_no_verdict(words, stdout, status):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe, open("/dev/full", "w") as full:
        sink = full if stdout == "full" else pipe
        done = subprocess.run([*COMMAND, *words], stdout=sink, stderr=subprocess.PIPE, text=True)

    assert done.returncode == status
    assert "Traceback" not in done.stderr
    assert "Exception ignored" not in done.stderr


LEAKING_TESTS = """
import os

def test_shows_everything(envcheck_run, record_property):
    output = envcheck_run(["env"], env={"CALL_TOKEN": os.environ["MADE"] + "2"}).stdout
    values = [line.partition("=")[2] for line in output.splitlines()]
    print(*values, os.environ["RUNNER_TOKEN"], "::error::from the target", sep="\\n")
    record_property("values", values)
    assert "NCCL" in output
"""


@pytest.mark.parametrize(
    "route",
    [
        "envcheck validate {root} --env=GIVEN_TOKEN={given} --junit=j.xml -- t -l",
        "pytest --envcheck={root} --envcheck-env=GIVEN_TOKEN={given} --junitxml=j.xml t -s",
        pytest.param(
            "envcheck validate {root} --env=GIVEN_TOKEN={given} --junit=j.xml -- t -s -vv",
            marks=slow,
        ),
        pytest.param(
            "envcheck validate {root} --env=GIVEN_TOKEN={given} --junit=j.xml -- t -n2", marks=slow
        ),
        pytest.param(
            "pytest --envcheck={root} --envcheck-env=GIVEN_TOKEN={given} --junitxml=j.xml t -n2",
            marks=slow,
        ),
    ],
)
def test_a_failing_test_shows_no_secret_and_no_workflow_command(route, root):
    need_sandbox()
    Path("t/test_a.py").write_text(LEAKING_TESTS)
    env = {**os.environ, "RUNNER_TOKEN": "Zz9OfTheRunner1", "MADE": "Zz9OfOneCall"}
    words = route.format(root=root.folder, given="Zz9OnTheCommandLine").split()

    done = subprocess.run([sys.executable, "-m", *words], env=env, capture_output=True, text=True)

    assert done.returncode == 1
    assert "from the target" in done.stdout
    assert "Zz9" not in done.stdout + done.stderr + Path("j.xml").read_text()
    assert not [line for line in done.stdout.splitlines() if line.lstrip().startswith("::")]


def test_plain_pytest_shows_no_secret_in_a_warning_a_log_or_a_tests_name():
    Path("t/test_a.py").write_text(
        "import logging, os, pytest, warnings\n"
        "@pytest.mark.parametrize('value', [os.environ['RUNNER_TOKEN']])\n"
        "def test_a(value):\n"
        "    warnings.warn(f'warned {value}\\n::error::x')\n"
        "    logging.error(f'logged {value}\\n::error::x')\n"
    )
    env = {**os.environ, "RUNNER_TOKEN": "Zz9OfTheRunner1"}
    words = ["pytest", "--envcheck=tiny", "t", "-o", "log_cli=1", "--log-file=log"]

    done = subprocess.run([sys.executable, "-m", *words], env=env, capture_output=True, text=True)

    assert done.returncode == 0
    assert all(
        shown in done.stdout for shown in ("warned <hidden>", "logged <hidden>", "test_a[<hidden>]")
    )
    assert "logged <hidden>" in Path("log").read_text()
    assert "Zz9" not in done.stdout
    assert not [line for line in done.stdout.splitlines() if line.lstrip().startswith("::")]


def test_junit_has_only_what_the_schema_of_jenkins_allows():
    Path("t/test_a.py").write_text(
        "def test_a(record_property):\n    record_property('speed', 3)\n"
    )
    assert main(["validate", "tiny", *FAILING, "--report-dir=out", "--", "t"]) == 1

    suites = ElementTree.parse("out/junit.xml").getroot()
    cases = list(suites.iter("testcase"))
    assert set(suites.attrib) == {"name", "tests", "failures", "errors", "time"}
    assert {name for case in cases for name in case.attrib} == {"classname", "name", "time"}
    assert {child.tag for case in cases for child in case} == {"failure", "skipped", "system-out"}
    assert "speed=3" in "".join(cases[-1].itertext())

    outcomes = [
        finding["outcome"]
        for finding in json.loads(Path("out/report.json").read_text())["findings"]
    ]
    assert [
        case[0].get("type") or case[0].text.split()[0].lower() for case in cases[:-1]
    ] == outcomes


@pytest.mark.parametrize("words", [["--pytest"], pytest.param(["t"], marks=slow)])
def test_a_failing_finding_is_not_blamed_on_the_users_tests(words):
    Path("t/test_a.py").write_text(PASSING_TEST)

    assert main(["validate", "tiny", *words, *FAILING, "--markdown=r.md"]) == 1
    assert "own tests" not in Path("r.md").read_text()
