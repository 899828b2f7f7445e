"""Starts a shell on a remote node, and hands it a script once it is there.

A login or a Slurm step may take minutes to start. That wait has its own deadline, so it never counts against the
script. The script travels on stdin, so no value in it shows in a list of processes, here or on the node.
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

from envcheck.targets.transport.collector import GRACE, Command

_READY = "envcheck-ready"
_TAIL = 8192
# `read` takes one line, and leaves the rest of stdin to the script.
SHELL_SCRIPT = (
    f'echo {_READY}; IFS= read -r envcheck_script && eval "$(printf %b "$envcheck_script")"'
)


class NoShell(Exception):
    """The process ended before the node's shell spoke. The status is None if it hung."""

    def __init__(self, status: int | None, said: str) -> None:
        super().__init__(said)
        self.status = status
        self.said = said


@dataclass(frozen=True, kw_only=True)
class RemoteCommand(Command):
    """A script on a node. `start_shell` returns a process that waits for it."""

    script: str
    start_shell: Callable[[], subprocess.Popen[bytes]]

    def start(self, stdout: int | IO[bytes] = subprocess.PIPE) -> subprocess.Popen[bytes]:
        process = self.start_shell()

        stdin = cast(IO[bytes], process.stdin)
        with contextlib.suppress(
            BrokenPipeError
        ):  # the caller then finds that the process has ended
            stdin.write(os.fsencode(escape_for_printf(self.script)) + b"\n")
            stdin.flush()
        return process


def escape_for_printf(script: str) -> str:
    """Return one line that `printf %b` turns into the script."""
    return script.replace("\\", "\\\\").replace("\n", "\\n")


def start_and_wait(command: Command, seconds: float) -> subprocess.Popen[bytes]:
    """Start a command that runs SHELL_SCRIPT, and return once the shell waits for its script. Raises NoShell."""
    process = command.start()
    try:
        _wait_for_shell(process, time.monotonic() + seconds)
    except BaseException:
        _end(process)
        raise
    return process


def _wait_for_shell(process: subprocess.Popen[bytes], deadline: float) -> None:
    stdout, stderr = (cast(IO[bytes], pipe).fileno() for pipe in (process.stdout, process.stderr))
    heard = {stdout: b"", stderr: b""}
    open_pipes = {stdout, stderr}
    poller = select.poll()
    for pipe in open_pipes:
        poller.register(pipe, select.POLLIN)

    while open_pipes and (seconds := deadline - time.monotonic()) > 0:
        for pipe, _ in poller.poll(seconds * 1000):
            data = os.read(pipe, 1 << 16)
            heard[pipe] = (heard[pipe] + data)[-_TAIL:]
            if not data:
                poller.unregister(pipe)
                open_pipes.remove(pipe)
        if f"{_READY}\n".encode() in heard[stdout]:
            return

    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(max(0, deadline - time.monotonic()))
    raise NoShell(process.returncode, heard[stderr].decode("utf-8", "replace"))


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(GRACE)
    for pipe in (process.stdin, process.stdout, process.stderr):
        cast(IO[bytes], pipe).close()
