"""Ends the processes that a check left behind, such as a daemon that has left its process group.

They are told from the job's own in two ways. Each inherits a mark, which survives setsid, exec and a cleared
environment: a unique value of RLIMIT_LOCKS, a limit that Linux has not enforced since 2.4.25 (getrlimit(2)).
And where ctypes is available, orphans become children of this process, so that no zombie is left to a process 1
that reaps nothing.
"""

from __future__ import annotations

import contextlib
import os
import re
import resource
import signal
import time

PATIENCE = 2.0  # seconds for killed processes to go
_RLIMIT_LOCKS = 10
_PR_SET_CHILD_SUBREAPER = 36
_TICK = 0.01


class Descendants:
    """All that this process starts from now on."""

    def __init__(self) -> None:
        mark = (1 << 48) + int.from_bytes(os.urandom(6), "big")
        self._mark = re.compile(rb"(?m)^Max file locks +%d " % mark)
        with contextlib.suppress(
            OSError, ValueError
        ):  # under a lower hard limit, only the adopted are found
            resource.setrlimit(_RLIMIT_LOCKS, (mark, resource.getrlimit(_RLIMIT_LOCKS)[1]))

        _adopt_orphans()

    def kill(self) -> None:
        """Kill them, and those that they start meanwhile."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            killed = [
                pid for pid in _other_processes() if self._is_running_descendant(pid) and _kill(pid)
            ]
            reaped = _reap_children()
            if not killed and not reaped:
                return
            time.sleep(_TICK)

    def _is_running_descendant(self, pid: int) -> bool:
        try:
            fields = (
                _read(pid, "stat").rpartition(b")")[2].split()
            )  # proc_pid_stat(5), from field 3 on
            state, parent, threads = fields[0], int(fields[1]), int(fields[17])
            if state == b"Z" and threads <= 1:
                return False
            return parent == os.getpid() or self._mark.search(_read(pid, "limits")) is not None
        except (OSError, IndexError):  # it has ended
            return False


def _adopt_orphans() -> None:
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes

        arguments = [ctypes.c_ulong(number) for number in (1, 0, 0, 0)]
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *arguments)


def _other_processes() -> list[int]:
    """Return none if /proc is absent, or is that of another PID namespace, whose numbers mean other processes."""
    try:
        if os.readlink("/proc/self") != str(os.getpid()):
            return []
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    except OSError:
        return []
    return [pid for pid in pids if pid != os.getpid()]


def _kill(pid: int) -> bool:
    try:
        os.kill(pid, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _reap_children() -> int:
    """Return how many had ended."""
    count = 0
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            count += 1
    return count


def _read(pid: int, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read()
