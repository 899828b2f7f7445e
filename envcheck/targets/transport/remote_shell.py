"""Starts a shell on a remote node, and hands it a script once it is ready.

A login or a Slurm step may take minutes to start. That wait has its own timeout, so it never counts
against the script. The script travels on stdin, so no value in it shows in a list of processes,
here or on the node.
"""

from __future__ import annotations

import contextlib
import os
import select
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, cast

from envcheck.targets.transport.process import Command, wait_for_exit

_READY = "envcheck-ready"
_READ_SIZE = 1 << 16
_MAX_OUTPUT_TAIL = 8192
# `read` takes one line, and leaves the rest of stdin to the script.
SHELL_SCRIPT = (
    f'echo {_READY}; IFS= read -r envcheck_script && eval "$(printf %b "$envcheck_script")"'
)


class ShellNotStarted(Exception):
    """The process ended before the node's shell was ready. The status is None if it hung."""

    def __init__(self, status: int | None, said: str) -> None:
        super().__init__(said)
        self.status = status
        self.stderr = said  # the tail of its stderr


@dataclass(frozen=True, kw_only=True)
class RemoteCommand(Command):
    """A script to run on a node. `start_shell` returns a process that waits for the script."""

    script: str
    start_shell: Callable[[], subprocess.Popen[bytes]]

    def start(self, stdout: int | IO[bytes] = subprocess.PIPE) -> subprocess.Popen[bytes]:
        process = self.start_shell()
        stdin = cast(IO[bytes], process.stdin)

        # If the pipe is broken, the caller finds that the process has ended.
        with contextlib.suppress(BrokenPipeError):
            stdin.write(os.fsencode(escape_for_printf(self.script)) + b"\n")
            stdin.flush()
        return process


def escape_for_printf(script: str) -> str:
    """Return one line that `printf %b` turns into the script."""
    return script.replace("\\", "\\\\").replace("\n", "\\n")


def start_remote_shell(command: Command, seconds: float) -> subprocess.Popen[bytes]:
    """Start a command that runs SHELL_SCRIPT, and return once the shell waits for its script.

    Raises NoShell if the command ends first, or takes longer than `seconds`.
    """
    process = command.start()
    try:
        _wait_for_shell(process, deadline=time.monotonic() + seconds)
    except BaseException:
        _kill_and_close(process)
        raise
    return process


def _wait_for_shell(process: subprocess.Popen[bytes], deadline: float) -> None:
    stdout = cast(IO[bytes], process.stdout).fileno()
    stderr = cast(IO[bytes], process.stderr).fileno()
    tails = {stdout: b"", stderr: b""}

    open_pipes = {stdout, stderr}
    poller = select.poll()
    for pipe in open_pipes:
        poller.register(pipe, select.POLLIN)

    while open_pipes:
        seconds_left = deadline - time.monotonic()
        if seconds_left <= 0:
            break

        for pipe, _ in poller.poll(seconds_left * 1000):
            data = os.read(pipe, _READ_SIZE)
            tails[pipe] = (tails[pipe] + data)[-_MAX_OUTPUT_TAIL:]
            if not data:
                poller.unregister(pipe)
                open_pipes.remove(pipe)

        if f"{_READY}\n".encode() in tails[stdout]:
            return

    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(max(0, deadline - time.monotonic()))
    raise ShellNotStarted(process.returncode, tails[stderr].decode("utf-8", "replace"))


def _kill_and_close(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    wait_for_exit(process)
    for pipe in (process.stdin, process.stdout, process.stderr):
        cast(IO[bytes], pipe).close()
