"""Starts and ends the programs through which a target is reached."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, cast

from envcheck.core.agent import Output
from envcheck.errors import TargetError
from envcheck.targets.transport import sweeper
from envcheck.targets.transport.command_log import log_command

EXIT_TIMEOUT = 3.0  # seconds for a process to end, after each step that is taken to stop it


_MAX_LINE_LENGTH = 500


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
def start_process(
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
def removing_afterwards(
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


def find_error_line(output: str) -> str:
    """Return the line of a tool's output that most likely names its error."""
    for line in reversed(output.splitlines()):
        if line.strip() and "--help'" not in line:
            return line.strip()[:_MAX_LINE_LENGTH]
    return ""


def run_command(command: Command, input: str, timeout: float) -> Output:
    """Run a command and return its output. The status is None if it ran out of time."""
    with start_process(command) as process:
        try:
            stdout, stderr = process.communicate(input.encode("utf-8", "surrogateescape"), timeout)
        except subprocess.TimeoutExpired as expired:
            process.kill()
            status = None
            stdout = expired.stdout or b""
            stderr = expired.stderr or b""
        else:
            status = process.returncode

    return Output(status, stdout.decode("utf-8", "replace"), stderr.decode("utf-8", "replace"))
