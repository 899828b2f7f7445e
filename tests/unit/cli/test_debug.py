"""`--debug`, and what an unexpected exception prints with and without it."""

import logging
import re
import subprocess
import sys
from pathlib import Path

import pytest

from envcheck.cli.main import COMMANDS, main
from envcheck.errors import TargetError
from envcheck.run.options import Options
from envcheck.targets.base import BaseTarget
from tests.support.fleet import BASE

SECRET = "plain words nobody may see"
RECORD = re.compile(r"\[ *\d+\.\d{3} s\] (envcheck\.[\w.]+): (.*)")


class FakeTarget(BaseTarget):
    """A target that reports one step, and then returns stored facts or calls `fail`."""

    name = "fake"
    default_tier = "static"
    step = "reading the files"
    fail = None

    def _gather(self, plan, progress):
        progress(self.step)
        if self.fail:
            self.fail()
        return BASE

    def _run(self, argv, plan, input):
        raise NotImplementedError


@pytest.fixture
def target(monkeypatch, tmp_path):
    """The target that every name opens."""
    fake = FakeTarget()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Options, "open", lambda self, name, progress: fake)
    return fake


def raise_with_hidden_cause(text="the first cause"):
    try:
        raise ValueError(text)
    except ValueError:
        raise TargetError("it cannot be read") from None


def run(capsys, *words):
    """Return the command's exit status, stdout and stderr."""
    status = main(words)
    return status, *capsys.readouterr()


def test_each_step_is_logged_with_its_time_and_module(target, capsys):
    _, _, stderr = run(capsys, "validate", "fake", "--json", "r.json", "--debug")

    assert all(RECORD.fullmatch(line) for line in stderr.splitlines())
    steps = [
        "envcheck.run.options: Loaded the matrix",
        "envcheck.run.collection: fake: opened",
        "fake: chose tier static by default",
        "fake: reading the files",
        "fake: evaluated the rules",
        "envcheck.outputs: Wrote a JSON report to r.json",
    ]
    positions = [stderr.index(step) for step in steps]
    assert positions == sorted(positions)


def test_every_step_of_targets_side_by_side_is_logged(target, capsys):
    _, _, stderr = run(capsys, "validate", "one", "two", "--debug")

    assert "one: reading the files" in stderr
    assert "two: reading the files" in stderr


@pytest.mark.parametrize("fail", [None, raise_with_hidden_cause])
@pytest.mark.parametrize("command", ["validate a", "inspect a", "init a", "diff a b"])
def test_it_changes_neither_stdout_nor_the_exit_status(target, capsys, command, fail):
    target.fail = fail

    status, stdout, stderr = run(capsys, *command.split())
    debug_status, debug_stdout, debug_stderr = run(capsys, *command.split(), "--debug")

    assert (debug_status, debug_stdout) == (status, stdout)
    assert RECORD.search(debug_stderr)
    assert not RECORD.search(stderr)
    assert "Traceback" not in stderr


@pytest.mark.parametrize("command", sorted(set(COMMANDS) - {"health"}))
def test_every_command_but_health_takes_it(capsys, command):
    with pytest.raises(SystemExit):
        main([command, "--help"])

    assert "--debug" in capsys.readouterr().out


def test_a_target_error_keeps_its_traceback_and_its_hidden_cause(target, capsys):
    target.fail = raise_with_hidden_cause

    status, stdout, stderr = run(capsys, "validate", "fake", "--debug")

    assert status == 3
    assert "target-error" in stdout
    assert "in raise_with_hidden_cause" in stderr
    assert "ValueError: the first cause" in stderr


def test_a_usage_error_keeps_its_traceback_and_its_hidden_cause(target, capsys):
    Path("m.toml").write_text("schema = = 1")

    status, _, stderr = run(capsys, "validate", "fake", "--matrix", "m.toml", "--debug")

    assert status == 2
    assert "TOMLDecodeError" in stderr
    assert stderr.splitlines()[-1].startswith("envcheck: m.toml")


@pytest.mark.parametrize(
    "function", ["envcheck.run.pipeline.validate", "envcheck.cli.destinations.find_outputs"]
)
def test_an_unexpected_exception_is_one_line_unless_debugging(
    target, capsys, monkeypatch, function
):
    def crash(*arguments):
        raise RuntimeError("two\nlines")

    monkeypatch.setattr(function, crash)

    status, stdout, stderr = run(capsys, "validate", "fake")
    assert (status, stdout) == (3, "")
    (line,) = stderr.splitlines()
    assert "RuntimeError: two lines" in line
    assert "run with --debug" in line

    status, stdout, stderr = run(capsys, "validate", "fake", "--debug")
    assert (status, stdout) == (3, "")
    assert "in crash" in stderr


@pytest.mark.parametrize("command", ["validate", "inspect", "init"])
def test_the_log_holds_no_secret_and_no_command_for_a_runner(target, capsys, command):
    hostile = f"{SECRET} hunter2x\n::error::x ##[error]y \x1b[2J\n[  0.000 s] envcheck.x: forged"
    target.step = hostile
    target.fail = lambda: raise_with_hidden_cause(hostile)

    name = "docker://me:hunter2x@registry.test/train"
    _, _, stderr = run(capsys, command, name, "--env", f"HF_TOKEN={SECRET}", "--debug")

    assert "ValueError: <hidden>" in stderr
    for text in (SECRET, "hunter2x", "##[", "\x1b"):
        assert text not in stderr
    for line in stderr.splitlines():
        assert not line.lstrip().startswith("::")
        assert not line.startswith("[  0.000 s] envcheck.x")


@pytest.mark.parametrize("words", [[], ["--debug"]])
def test_the_log_stays_out_of_the_root_logger_and_logging_is_restored(target, caplog, words):
    caplog.set_level(logging.DEBUG)

    main(["validate", "fake", *words])

    assert [record for record in caplog.records if record.name.startswith("envcheck")] == []
    logger = logging.getLogger("envcheck")
    assert (logger.handlers, logger.level, logger.propagate) == ([], logging.NOTSET, True)


def test_after_the_dashes_it_is_pytests(target, capsys):
    _, _, stderr = run(capsys, "validate", "fake", "--", "--debug")

    assert not RECORD.search(stderr)
    assert Path("pytestdebug.log").exists()


def test_the_exception_that_stopped_pytest_keeps_its_traceback(target, capsys):
    Path("conftest.py").write_text("def broken():\n    raise KeyError('oops')\n\nbroken()\n")
    Path("test_a.py").write_text("def test_a(): pass\n")

    _, stdout, stderr = run(capsys, "validate", "fake", "--debug", "--", "test_a.py")

    assert "pytest was stopped" in stdout
    assert "in broken" in stderr


def test_health_does_not_import_logging():
    code = (
        "import sys; import envcheck.cli.main, envcheck.cli.health; "
        "sys.exit('logging' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
