"""Runs pytest for the command, with what follows `--`.

pytest runs in a child, so that nothing in a conftest or a test can change the verdict or the exit status, and so that
all it prints is redacted on its way out.
"""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from envcheck.core.redaction import Redactor
from envcheck.errors import UsageError
from envcheck.model.report import Report
from envcheck.pytest_plugin.relay import relay_output
from envcheck.pytest_plugin.result import Ending, TestRun
from envcheck.run.pipeline import Options

_USERS_SETTINGS = ("PYTEST_ADDOPTS", "PYTEST_PLUGINS")
# The child gets our sys.path. With `python -m`, a module in the working directory could take the place of ours.
_START_CHILD = "import sys; sys.path[:] = sys.argv[2:]; from envcheck.pytest_plugin.child import main; main(sys.argv[1])"
_CLEAN_UP_TIMEOUT = 10.0


def run_pytest(
    report: Report, options: Options, arguments: Sequence[str], redactor: Redactor
) -> TestRun:
    """Run the findings and the user's tests. The user's pytest configuration is ignored."""
    if sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        arguments = ["--color=yes", *arguments]

    try:
        # The request holds secrets, so its file has no name. The child writes its answer over it.
        with (
            tempfile.TemporaryDirectory(prefix="envcheck-") as scratch,
            tempfile.TemporaryFile("w+") as exchange,
        ):
            request = {
                "report": report.to_json(),
                "options": asdict(options),
                "secrets": redactor.secrets,
                "arguments": list(arguments),
                "junit": str(Path(scratch, "junit.xml")),
            }
            json.dump(request, exchange)
            exchange.seek(0)

            status = _run_child(exchange.fileno(), redactor)

            exchange.seek(0)
            result = _read_result(exchange.read(), status)
    except OSError as error:
        return TestRun(
            Ending.BROKEN,
            problem=f"pytest could not be run: {error.strerror}. Is there room in TMPDIR?",
        )

    if result.ending is Ending.INTERRUPTED:
        raise KeyboardInterrupt
    if result.ending is Ending.REFUSED:
        raise UsageError("pytest refused the arguments after --; its message is above.")
    return result


def _run_child(descriptor: int, redactor: Redactor) -> int:
    env = {name: value for name, value in os.environ.items() if name not in _USERS_SETTINGS}
    env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    env["COLUMNS"] = str(shutil.get_terminal_size().columns)
    env["PYTHONIOENCODING"] = "utf-8:backslashreplace"
    command = [sys.executable, "-u", "-c", _START_CHILD, str(descriptor), *sys.path]

    child = subprocess.Popen(
        command, env=env, pass_fds=[descriptor], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    with child:
        try:
            relay_output(child, redactor)
        except KeyboardInterrupt:
            _stop(child)
            raise
    return child.returncode


def _stop(child: subprocess.Popen[bytes]) -> None:
    """Let pytest tear down its fixtures. A terminal has sent it the Ctrl-C too, but `kill` has not."""
    try:
        try:
            child.communicate(timeout=1)
        except subprocess.TimeoutExpired:
            child.send_signal(signal.SIGINT)
            child.communicate(timeout=_CLEAN_UP_TIMEOUT)
    except subprocess.TimeoutExpired:
        pass
    finally:
        child.kill()


def _read_result(answer: str, status: int) -> TestRun:
    if status == -signal.SIGINT:
        return TestRun(Ending.INTERRUPTED)

    result = TestRun.from_json(answer)
    if result is not None and status == 0:
        return result

    how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
    return TestRun(
        Ending.BROKEN,
        problem=f"pytest {how} before it had finished. A conftest or a test ended it.",
    )
