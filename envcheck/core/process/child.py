"""Runs whatever can crash or hang, and leaves none of it behind.

A child leads a process group of its own. The group is ended at the deadline, and also once the child has
exited, so a grandchild that holds the pipes can neither stall the caller nor stay. C code prints to stdout,
so a child answers on the descriptor that its variable `ENVCHECK_ANSWER_FD` names.
"""

from __future__ import annotations

import contextlib
import errno
import os
import resource
import selectors
import signal
import subprocess
import threading
import time
from dataclasses import dataclass
from typing import IO, Callable, Mapping, Sequence, cast

ANSWER_FD = "ENVCHECK_ANSWER_FD"
MAX_ANSWER = 16 << 20
MAX_OUTPUT = 1 << 20
GRACE = 1.0  # seconds between one step of ending a group and the next
_TICK = 0.02
_CHUNK = 1 << 16


@dataclass(frozen=True)
class Ended:
    status: int | None  # negative for a signal; None if not even SIGKILL ended it
    timed_out: bool
    seconds: float
    answer: bytes
    stdout: bytes
    stderr: bytes


class _Groups:
    """The process groups that are running."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.leaders: set[int] = set()
        self.closed = False


_groups = _Groups()


def run_child(
    argv: Sequence[str],
    *,
    env: Mapping[str, str],
    cwd: str,
    timeout: float,
    stdin: bytes = b"",
    keep: int = MAX_OUTPUT,
    watch: Callable[[int, bytearray], None] = lambda pid, answer: None,
) -> Ended:
    """Run a command, keeping the last `keep` bytes of each output. Raises OSError if it cannot start.

    `watch` is called often while it runs, with its process id and its answer so far.
    """
    started = time.monotonic()
    process, answer = _start(argv, env, cwd)
    with contextlib.closing(_Pipes(process, answer, stdin, keep)) as pipes:

        def done() -> bool:
            watch(process.pid, pipes.answer)
            return _has_exited(process.pid)

        try:
            finished = pipes.pump(done, timeout)
            seconds = time.monotonic() - started
        finally:
            status = _end(process, pipes)
        return Ended(status, not finished, seconds, *pipes.tails())


def end_all() -> None:
    """End every running child, and refuse new ones."""
    with _groups.changed:
        _groups.closed = True
        for step in (signal.SIGTERM, signal.SIGKILL):
            for leader in _groups.leaders:
                _signal(leader, step)
            _groups.changed.wait_for(lambda: not _groups.leaders, GRACE)


def _start(
    argv: Sequence[str], env: Mapping[str, str], cwd: str
) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
    # Children inherit the limit. Setting it between fork and exec is not safe beside other threads.
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    with _groups.changed:
        if _groups.closed:
            raise OSError(errno.ECANCELED, "the collector is stopping")
        ours, theirs = os.pipe()
        try:
            process = subprocess.Popen(
                argv,
                env={**env, ANSWER_FD: str(theirs)},
                cwd=cwd,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=(theirs,),
                start_new_session=True,
            )
        except BaseException as error:
            os.close(ours)
            if isinstance(error, ValueError):  # a NUL byte, or "=" in the name of a variable
                raise OSError(errno.EINVAL, str(error)) from None
            raise
        finally:
            os.close(theirs)
        _groups.leaders.add(process.pid)
    return process, os.fdopen(ours, "rb")


def _end(process: subprocess.Popen[bytes], pipes: _Pipes) -> int | None:
    for step in (signal.SIGTERM, signal.SIGKILL):
        _signal(process.pid, step)
        pipes.pump(lambda: pipes.drained and _has_exited(process.pid), GRACE)
    with _groups.changed:
        _groups.leaders.discard(process.pid)
        _groups.changed.notify_all()
    return process.poll()


def _has_exited(pid: int) -> bool:
    """Leaves the child unreaped, so that its group's number cannot pass to another process."""
    try:
        return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
    except ChildProcessError:  # SIGCHLD is ignored, and the kernel has reaped it
        return True


def _signal(leader: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


class _Pipes:
    """Feeds a child's input and reads its outputs, and blocks on neither."""

    def __init__(
        self, process: subprocess.Popen[bytes], answer: IO[bytes], stdin: bytes, keep: int
    ) -> None:
        self._stdin, stdout, stderr = cast(
            "list[IO[bytes]]", [process.stdin, process.stdout, process.stderr]
        )
        self._unsent = memoryview(stdin)
        self._limits = {answer: MAX_ANSWER, stdout: keep, stderr: keep}
        self._kept = {pipe: bytearray() for pipe in self._limits}
        self.answer = self._kept[answer]
        self._selector = selectors.PollSelector()
        os.set_blocking(self._stdin.fileno(), False)
        self._selector.register(self._stdin, selectors.EVENT_WRITE, self._write)
        for pipe in self._limits:
            self._selector.register(pipe, selectors.EVENT_READ, self._read)

    @property
    def drained(self) -> bool:
        return all(pipe.closed for pipe in self._limits)

    def pump(self, done: Callable[[], bool], seconds: float) -> bool:
        """Whether `done` came true in time."""
        deadline = time.monotonic() + seconds
        while not done():
            if time.monotonic() >= deadline:
                return False
            for key, _ in self._selector.select(_TICK):
                if not key.data(key.fileobj):
                    self._selector.unregister(key.fileobj)
                    cast("IO[bytes]", key.fileobj).close()
        return True

    def tails(self) -> list[bytes]:
        return [bytes(data) for data in self._kept.values()]

    def close(self) -> None:
        self._selector.close()
        for pipe in (self._stdin, *self._limits):
            pipe.close()

    def _write(self, pipe: IO[bytes]) -> bool:
        try:
            self._unsent = self._unsent[os.write(pipe.fileno(), self._unsent[:_CHUNK]) :]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            return False
        return len(self._unsent) > 0

    def _read(self, pipe: IO[bytes]) -> bool:
        data = os.read(pipe.fileno(), _CHUNK)
        self._kept[pipe] += data
        del self._kept[pipe][: -self._limits[pipe]]
        return bool(data)
