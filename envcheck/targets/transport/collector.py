"""Sends the core and one request to a Python's stdin, and reads the messages of `core/agent.py`.

Nothing here knows what lies between: an engine, a sandbox, or nothing at all.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

from envcheck.core.agent import NeedsPrivileges, Request
from envcheck.core.process.protocol import source
from envcheck.core.records import encode
from envcheck.errors import TargetError
from envcheck.model.progress import Progress
from envcheck.targets.transport import sweeper
from envcheck.targets.transport.command_log import log_command
from envcheck.targets.transport.exchange import Exchange, SilenceLimit

SILENCE = 600.0  # seconds with no output from the collector, beyond the timeouts of its children
# Seconds with no heartbeat from a remote node, if half of a child's timeout is less
MIN_HEARTBEAT_TIMEOUT = 20.0
EXIT_TIMEOUT = 3.0  # seconds for a process to end, after each step that is taken to stop it

_PACKAGE_DIRECTORY = Path(__file__).parents[2]
_MAX_LINE_LENGTH = 500
# As subprocess reports it, and as a shell or an engine does
_KILLED_STATUSES = (-signal.SIGKILL, 128 + signal.SIGKILL)


@dataclass(frozen=True)
class Command:
    """A program to start on this machine, such as a client that reaches into a target."""

    argv: Sequence[str]
    env: Mapping[str, str] | None = None
    descriptors: tuple[int, ...] = ()  # those that it inherits

    def start(self, stdout: int | IO[bytes] = subprocess.PIPE) -> subprocess.Popen[bytes]:
        """Start the program with pipes for stdin and stderr, or raise TargetError."""
        log_command(self.argv)

        try:
            return subprocess.Popen(
                self.argv,
                env=self.env,
                pass_fds=self.descriptors,
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=subprocess.PIPE,
                start_new_session=True,  # so that Ctrl-C cannot stop an engine's client half way
            )
        except OSError as error:
            raise TargetError(f"{self.argv[0]} could not be started: {error.strerror}") from None


@contextlib.contextmanager
def running(
    command: Command, stdout: int | IO[bytes] = subprocess.PIPE
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a process, and stop it afterwards in steps: close its stdin, terminate it, kill it."""
    process = command.start(stdout)
    try:
        yield process
    finally:
        with contextlib.suppress(BrokenPipeError):
            cast(IO[bytes], process.stdin).close()
        wait_for_exit(process)

        for stop_signal in (signal.SIGTERM, signal.SIGKILL):
            process.send_signal(stop_signal)
            wait_for_exit(process)

        for pipe in (process.stdout, process.stderr):
            if pipe is not None:
                pipe.close()


def wait_for_exit(process: subprocess.Popen[bytes]) -> None:
    """Wait a few seconds for a process to end. It is no error if it does not."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(EXIT_TIMEOUT)


@contextlib.contextmanager
def swept(
    remove: Sequence[str],
    env: Mapping[str, str] | None = None,
    patience: float = sweeper.SWEEP_TIMEOUT,
) -> Iterator[int]:
    """Run the command `remove` afterwards, and wait up to `patience` seconds for it.

    A separate process runs it, so that it also runs when this one is killed. Whatever creates the
    thing to be removed must inherit the descriptor that is yielded, which keeps that process alive.
    """
    read_end, keep_alive = os.pipe()
    argv = [sys.executable, "-I", "-S", sweeper.__file__, str(read_end), *remove]
    process = Command(argv, env, descriptors=(read_end,)).start(subprocess.DEVNULL)
    os.close(read_end)

    try:
        yield keep_alive
    finally:
        os.close(keep_alive)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=patience)


def last_line(output: str) -> str:
    """Return the line of a tool's output that most likely names its error."""
    for line in reversed(output.splitlines()):
        if line.strip() and "--help'" not in line:
            return line.strip()[:_MAX_LINE_LENGTH]
    return ""


class NotStarted(Exception):
    """The process ended before the collector was ready."""

    def __init__(self, status: int, output: str) -> None:
        super().__init__(last_line(output) or f"exit status {status}")
        self.status = status
        self.output = output


def build_collector_argv(python: str) -> list[str]:
    """Return the command line on which an interpreter reads `boot.py` from stdin and runs it."""
    program = (
        "import sys;"
        "sys.version_info<(3,7) and sys.exit('Python %d.%d is too old'%sys.version_info[:2]);"
        f"exec(sys.stdin.buffer.read({len(_read_boot_source())}))"
    )
    return [python, "-I", "-S", "-B", "-c", program]


def send_request(command: Command, request: Request, progress: Progress) -> Any:
    """Send a request to the agent, and return its answer as JSON values.

    Raises NotStarted, NeedsPrivileges or TargetError.
    """
    mark = uuid.uuid4().hex
    payload = _build_payload(request, mark)

    has_started = False
    with running(command) as process:
        exchange = Exchange(process, mark.encode(), _choose_silence_limit(request))
        for kind, value in exchange.send_and_receive(payload):
            if kind == "answer":
                return value
            if kind == "error":
                raise TargetError(f"the collector failed: {value}")
            if kind == "needs-privileges":
                raise NeedsPrivileges
            if kind == "progress":
                progress(value)
            has_started = True

    output = exchange.noise.decode("utf-8", "replace")
    raise _explain_missing_answer(process.returncode, output, has_started)


def _build_payload(request: Request, mark: str) -> bytes:
    files = sources(nvml=request.plan.tier == "gpu")
    message = json.dumps({"mark": mark, "files": files, "request": encode(request)})
    return _read_boot_source() + message.encode() + b"\n"


def _choose_silence_limit(request: Request) -> SilenceLimit:
    if not request.launch.remote:
        timeout = SILENCE + 2 * request.plan.longest_child
        return SilenceLimit(timeout, f"the collector has been silent for {timeout:g} s")

    timeout = max(MIN_HEARTBEAT_TIMEOUT, request.plan.timeout / 2)
    fix = "Look for a stuck file system there. If the node is only slow, raise --timeout."
    return SilenceLimit(timeout, f"it hangs: the collector has not moved for {timeout:g} s. {fix}")


def _explain_missing_answer(status: int, output: str, has_started: bool) -> Exception:
    if status in _KILLED_STATUSES:
        return TargetError("the collector was killed: its container was stopped, or memory ran out")
    if not has_started:
        return NotStarted(status, output)

    message = f"the collector ended with status {status} before it had an answer"
    if output.strip():
        message += f": {last_line(output)}"
    return TargetError(message)


def sources(*, nvml: bool) -> dict[str, str]:
    """Return the source files that are sent to a target, by name.

    `nvml` adds pynvml, which is large and has no use below tier gpu.
    """
    files = dict(_sources())
    if nvml:
        with contextlib.suppress(ImportError):  # the node's facts then say that it is missing
            files["pynvml.py"] = source("pynvml")
    return files


@functools.cache
def _sources() -> dict[str, str]:
    files = {"envcheck/__init__.py": ""}
    for path in sorted((_PACKAGE_DIRECTORY / "core").rglob("*.py")):
        name = path.relative_to(_PACKAGE_DIRECTORY.parent).as_posix()
        files[name] = path.read_text("utf-8")
    return files


@functools.cache
def _read_boot_source() -> bytes:
    return Path(__file__).with_name("boot.py").read_bytes()
