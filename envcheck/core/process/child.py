"""Runs a child process that may crash or hang, and leaves none of it behind.

A child leads a process group of its own. The group is ended at the deadline, and also once the
child has exited, so a grandchild that holds the pipes can neither stall the caller nor stay. C code
prints to stdout, so a child answers on the descriptor that its variable `ENVCHECK_ANSWER_FD` names.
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
_SIGNAL_TIMEOUT = 1.0  # seconds for a group to end after each of SIGTERM and SIGKILL
_POLL_INTERVAL = 0.02
_CHUNK_SIZE = 1 << 16


@dataclass(frozen=True)
class ChildResult:
    """How a child ended, and the last of what it wrote."""

    status: int | None  # negative for a signal; None if not even SIGKILL ended it
    timed_out: bool
    seconds: float
    answer: bytes
    stdout: bytes
    stderr: bytes


class _RunningGroups:
    """The process groups that are running."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.leaders: set[int] = set()
        self.closed = False  # no more may start


_groups = _RunningGroups()


def run_child(
    argv: Sequence[str],
    *,
    env: Mapping[str, str],
    cwd: str,
    timeout: float,
    stdin: bytes = b"",
    keep: int = MAX_OUTPUT,
    watch: Callable[[int, bytearray], None] = lambda pid, answer: None,
) -> ChildResult:
    """Run a command, and keep the last `keep` bytes of each output.

    `watch` is called often while it runs, with its process id and its answer so far.
    Raise OSError if it cannot start.
    """
    started = time.monotonic()
    process, answer_pipe = _start_group(argv, env, cwd)

    with contextlib.closing(_Pipes(process, answer_pipe, stdin, keep)) as pipes:

        def is_done() -> bool:
            watch(process.pid, pipes.answer)
            return _has_exited(process.pid)

        try:
            finished = pipes.transfer_until(is_done, timeout)
            seconds = time.monotonic() - started
        finally:
            status = _end_group(process, pipes)

        return ChildResult(
            status=status,
            timed_out=not finished,
            seconds=seconds,
            answer=bytes(pipes.answer),
            stdout=bytes(pipes.stdout),
            stderr=bytes(pipes.stderr),
        )


def end_all_children() -> None:
    """End every running child, and refuse new ones."""
    with _groups.changed:
        _groups.closed = True
        for signal_number in (signal.SIGTERM, signal.SIGKILL):
            for leader in _groups.leaders:
                _signal_group(leader, signal_number)
            _groups.changed.wait_for(lambda: not _groups.leaders, _SIGNAL_TIMEOUT)


def _start_group(
    argv: Sequence[str], env: Mapping[str, str], cwd: str
) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
    """Start a child in a group of its own, and return it with the pipe on which it answers."""
    # Children inherit this limit on core dumps. Setting it between fork and exec is not safe beside
    # other threads.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_CORE)
    resource.setrlimit(resource.RLIMIT_CORE, (0, hard_limit))

    with _groups.changed:
        if _groups.closed:
            raise OSError(errno.ECANCELED, "the collector is stopping")

        read_end, write_end = os.pipe()
        try:
            process = subprocess.Popen(
                argv,
                env={**env, ANSWER_FD: str(write_end)},
                cwd=cwd,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=(write_end,),
                start_new_session=True,
            )
        except BaseException as error:
            os.close(read_end)
            if isinstance(error, ValueError):  # a NUL byte, or "=" in the name of a variable
                raise OSError(errno.EINVAL, str(error)) from None
            raise
        finally:
            os.close(write_end)

        _groups.leaders.add(process.pid)

    return process, os.fdopen(read_end, "rb")


def _end_group(process: subprocess.Popen[bytes], pipes: _Pipes) -> int | None:
    """End all of a child's group, and return the child's exit status."""

    def is_gone() -> bool:
        return pipes.is_drained() and _has_exited(process.pid)

    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        _signal_group(process.pid, signal_number)
        pipes.transfer_until(is_gone, _SIGNAL_TIMEOUT)

    with _groups.changed:
        _groups.leaders.discard(process.pid)
        _groups.changed.notify_all()

    return process.poll()


def _has_exited(pid: int) -> bool:
    # WNOWAIT leaves the child unreaped, so that its group's number cannot pass to another process.
    try:
        return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
    except ChildProcessError:  # SIGCHLD is ignored, and the kernel has reaped it
        return True


def _signal_group(leader: int, signal_number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal_number)


class _Pipes:
    """Feeds a child's input and reads its outputs, and blocks on neither."""

    def __init__(
        self, process: subprocess.Popen[bytes], answer_pipe: IO[bytes], stdin: bytes, keep: int
    ) -> None:
        self.answer = bytearray()
        self.stdout = bytearray()
        self.stderr = bytearray()

        self._input = cast("IO[bytes]", process.stdin)
        self._unsent = memoryview(stdin)
        # By pipe, what has been read from it and how much of that is kept
        self._outputs = {
            answer_pipe: (self.answer, MAX_ANSWER),
            cast("IO[bytes]", process.stdout): (self.stdout, keep),
            cast("IO[bytes]", process.stderr): (self.stderr, keep),
        }

        os.set_blocking(self._input.fileno(), False)
        self._selector = selectors.PollSelector()
        self._selector.register(self._input, selectors.EVENT_WRITE, self._write)
        for pipe in self._outputs:
            self._selector.register(pipe, selectors.EVENT_READ, self._read)

    def is_drained(self) -> bool:
        return all(pipe.closed for pipe in self._outputs)

    def transfer_until(self, is_done: Callable[[], bool], timeout: float) -> bool:
        """Write and read until `is_done` holds, and return whether it did in time."""
        deadline = time.monotonic() + timeout
        while not is_done():
            if time.monotonic() >= deadline:
                return False

            for key, _ in self._selector.select(_POLL_INTERVAL):
                pipe = cast("IO[bytes]", key.fileobj)
                transfer = key.data
                if not transfer(pipe):
                    self._selector.unregister(pipe)
                    pipe.close()

        return True

    def close(self) -> None:
        self._selector.close()
        for pipe in (self._input, *self._outputs):
            pipe.close()

    def _write(self, pipe: IO[bytes]) -> bool:
        """Write a chunk of the input, and return whether to go on."""
        try:
            written = os.write(pipe.fileno(), self._unsent[:_CHUNK_SIZE])
        except BlockingIOError:
            written = 0
        except BrokenPipeError:
            return False

        self._unsent = self._unsent[written:]
        return len(self._unsent) > 0

    def _read(self, pipe: IO[bytes]) -> bool:
        """Read a chunk of an output, and return whether to go on."""
        chunk = os.read(pipe.fileno(), _CHUNK_SIZE)

        buffer, limit = self._outputs[pipe]
        buffer.extend(chunk)
        del buffer[:-limit]

        return bool(chunk)
