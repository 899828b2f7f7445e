"""Sends the core and one request to a Python's stdin, and reads the messages of `core/agent.py` back.

Nothing here knows what is between: an engine, a sandbox, or nothing at all.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import selectors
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

SILENCE = 600.0  # seconds without a word from the collector, beyond the deadlines of its children
LEAST_STILLNESS = (
    20.0  # seconds without a pulse from a remote node, if half of a child's deadline is less
)
GRACE = 3.0
_PACKAGE = Path(__file__).parents[2]
_TAIL = 8192


@dataclass(frozen=True)
class Command:
    """A process of this machine that reaches into a target."""

    argv: Sequence[str]
    env: Mapping[str, str] | None = None
    descriptors: tuple[int, ...] = ()

    def start(self, stdout: int | IO[bytes] = subprocess.PIPE) -> subprocess.Popen[bytes]:
        # In a session of its own, so that Ctrl-C cannot stop an engine's client half way.
        try:
            return subprocess.Popen(
                self.argv,
                env=self.env,
                pass_fds=self.descriptors,
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            raise TargetError(f"{self.argv[0]} could not be started: {error.strerror}") from None


class NotStarted(Exception):
    """The process ended before the collector was ready."""

    def __init__(self, status: int, output: str) -> None:
        super().__init__(last_line(output) or f"exit status {status}")
        self.status = status
        self.output = output


def python_arguments() -> list[str]:
    """What follows the interpreter on the command line."""
    boot = (
        "import sys;sys.version_info<(3,7) and sys.exit('Python %d.%d is too old'%sys.version_info[:2]);"
        f"exec(sys.stdin.buffer.read({len(_boot())}))"
    )
    return ["-I", "-S", "-B", "-c", boot]


def ask(command: Command, request: Request, progress: Progress) -> Any:
    """The agent's answer, as JSON values. Raises NotStarted, NeedsPrivileges or TargetError."""
    mark = uuid.uuid4().hex
    files = sources(nvml=request.plan.tier == "gpu")
    message = json.dumps({"mark": mark, "files": files, "request": encode(request)})
    ready = False
    with running(command) as process:
        exchange = _Exchange(process, mark.encode(), *_patience(request))
        for kind, value in exchange.messages(_boot() + message.encode() + b"\n"):
            if kind == "answer":
                return value
            if kind == "error":
                raise TargetError(f"the collector failed: {value}")
            if kind == "needs-privileges":
                raise NeedsPrivileges
            if kind == "progress":
                progress(value)
            ready = True
    output = exchange.noise.decode("utf-8", "replace")
    if process.returncode in (-signal.SIGKILL, 128 + signal.SIGKILL):
        raise TargetError("the collector was killed: its container was stopped, or memory ran out")
    if not ready:
        raise NotStarted(process.returncode, output)
    said = f": {last_line(output)}" if output.strip() else ""
    raise TargetError(
        f"the collector ended with status {process.returncode} before it had an answer{said}"
    )


def _patience(request: Request) -> tuple[float, str]:
    """How long the collector may be silent, and what to say after that."""
    if not request.launch.remote:
        seconds = SILENCE + 2 * request.plan.longest_child
        return seconds, f"the collector has been silent for {seconds:g} s"
    seconds = max(LEAST_STILLNESS, request.plan.timeout / 2)
    fix = "Look for a stuck file system there. If the node is only slow, raise --timeout."
    return seconds, f"it hangs: the collector has not moved for {seconds:g} s. {fix}"


@contextlib.contextmanager
def running(
    command: Command, stdout: int | IO[bytes] = subprocess.PIPE
) -> Iterator[subprocess.Popen[bytes]]:
    """A process that is ended afterwards, in steps: close its stdin, terminate it, kill it."""
    process = command.start(stdout)
    try:
        yield process
    finally:
        with contextlib.suppress(BrokenPipeError):
            cast(IO[bytes], process.stdin).close()
        for step in (None, signal.SIGTERM, signal.SIGKILL):
            if step is not None:
                process.send_signal(step)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(GRACE)
        for pipe in filter(None, (process.stdout, process.stderr)):
            pipe.close()


@contextlib.contextmanager
def swept(
    remove: Sequence[str], env: Mapping[str, str] | None = None, patience: float = sweeper.PATIENCE
) -> Iterator[int]:
    """Runs `remove` afterwards. Whatever makes the thing to be removed must inherit the descriptor.

    A process of its own does the removing, so that it also happens when this one is killed.
    """
    watched, held = os.pipe()
    argv = [sys.executable, "-I", "-S", sweeper.__file__, str(watched), *remove]
    process = Command(argv, env, (watched,)).start(subprocess.DEVNULL)
    os.close(watched)
    try:
        yield held
    finally:
        os.close(held)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=patience)


def last_line(output: str) -> str:
    """The line of a tool's output that most likely names its trouble."""
    lines = [line.strip() for line in output.splitlines() if line.strip() and "--help'" not in line]
    return lines[-1][:500] if lines else ""


class _Exchange:
    def __init__(
        self, process: subprocess.Popen[bytes], mark: bytes, patience: float, silence: str
    ) -> None:
        self.noise = b""  # the tail of all that is no message
        pipes = cast(list[IO[bytes]], [process.stdin, process.stdout, process.stderr])
        self._stdin, self._stdout, self._stderr = (pipe.fileno() for pipe in pipes)
        self._mark = mark
        self._patience, self._silence = patience, silence

    def messages(self, payload: bytes) -> Iterator[Any]:
        pending = bytearray()
        for data in self._output(memoryview(payload)):
            pending += data
            if b"\n" not in data:
                continue
            *lines, pending = pending.split(b"\n")
            for line in lines:
                if line.startswith(self._mark):
                    yield _parse(line[len(self._mark) :])
                elif line:
                    self._overhear(line + b"\n")

    def _output(self, unsent: memoryview) -> Iterator[bytes]:
        os.set_blocking(self._stdin, False)
        with selectors.DefaultSelector() as selector:
            selector.register(self._stdin, selectors.EVENT_WRITE)
            selector.register(self._stdout, selectors.EVENT_READ)
            selector.register(self._stderr, selectors.EVENT_READ)
            while {self._stdout, self._stderr} & set(selector.get_map()):
                events = selector.select(self._patience)
                if not events:
                    raise TargetError(self._silence)
                for key, _ in events:
                    if key.fd == self._stdin:
                        unsent = self._write(unsent)
                        if not unsent:
                            selector.unregister(key.fd)
                    elif not (data := os.read(key.fd, 1 << 16)):
                        selector.unregister(key.fd)
                    elif key.fd == self._stdout:
                        yield data
                    else:
                        self._overhear(data)

    def _write(self, unsent: memoryview) -> memoryview:
        try:
            return unsent[os.write(self._stdin, unsent) :]
        except BlockingIOError:
            return unsent
        except BrokenPipeError:
            return unsent[:0]

    def _overhear(self, data: bytes | bytearray) -> None:
        self.noise = (self.noise + data)[-_TAIL:]


def _parse(line: bytearray) -> Any:
    try:
        return json.loads(line)
    except ValueError:
        raise TargetError("the collector's answer was cut off or damaged on the way") from None


@functools.cache
def _boot() -> bytes:
    return Path(__file__).with_name("boot.py").read_bytes()


def sources(*, nvml: bool) -> dict[str, str]:
    """What travels, by file name. pynvml is large, and below tier gpu nothing has a use for it."""
    files = dict(_sources())
    if nvml:
        with contextlib.suppress(ImportError):  # which the node's facts then tell of
            files["pynvml.py"] = source("pynvml")
    return files


@functools.cache
def _sources() -> dict[str, str]:
    files = sorted((_PACKAGE / "core").rglob("*.py"))
    texts = {
        file.relative_to(_PACKAGE.parent).as_posix(): file.read_text("utf-8") for file in files
    }
    return {"envcheck/__init__.py": "", **texts}
