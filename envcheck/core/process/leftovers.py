"""Ends the processes that a check left behind, such as a daemon that has left its process group.

They are told from the job's own in two ways. Each inherits a mark, which survives setsid, exec and
a cleared environment: a unique value of RLIMIT_LOCKS, a limit that Linux has not enforced since
2.4.25 (getrlimit(2)). And where ctypes is available, orphans become children of this process, so
that no zombie is left to a process 1 that reaps nothing.
"""

from __future__ import annotations

import contextlib
import os
import re
import resource
import signal
import time

_KILL_TIMEOUT = 2.0  # seconds for killed processes to go
_POLL_INTERVAL = 0.01
_RLIMIT_LOCKS = 10
_PR_SET_CHILD_SUBREAPER = 36


class Descendants:
    """All the processes that this one starts from now on."""

    def __init__(self) -> None:
        mark = (1 << 48) + int.from_bytes(os.urandom(6), "big")
        self._mark_pattern = re.compile(rb"(?m)^Max file locks +%d " % mark)

        # Under a lower hard limit this fails, and only the adopted orphans are found.
        with contextlib.suppress(OSError, ValueError):
            _, hard_limit = resource.getrlimit(_RLIMIT_LOCKS)
            resource.setrlimit(_RLIMIT_LOCKS, (mark, hard_limit))

        _adopt_orphans()

    def kill(self) -> None:
        """Kill them, and those that they start meanwhile."""
        deadline = time.monotonic() + _KILL_TIMEOUT
        while time.monotonic() < deadline:
            killed = 0
            for pid in _list_other_processes():
                if self._is_running_descendant(pid) and _kill_process(pid):
                    killed += 1

            reaped = _reap_children()
            if not killed and not reaped:
                return
            time.sleep(_POLL_INTERVAL)

    def _is_running_descendant(self, pid: int) -> bool:
        try:
            # These start at field 3 of proc_pid_stat(5), after the command's name in brackets.
            fields = read_proc_file(pid, "stat").rpartition(b")")[2].split()
            is_zombie = fields[0] == b"Z"
            parent = int(fields[1])
            thread_count = int(fields[17])

            if is_zombie and thread_count <= 1:
                return False
            if parent == os.getpid():
                return True
            return self._mark_pattern.search(read_proc_file(pid, "limits")) is not None
        except (OSError, IndexError):  # it has ended
            return False


def _adopt_orphans() -> None:
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes

        arguments = [ctypes.c_ulong(number) for number in (1, 0, 0, 0)]
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *arguments)


def _list_other_processes() -> list[int]:
    """Return the id of every other process.

    Return none if /proc is absent, or is that of another PID namespace, whose numbers mean other
    processes.
    """
    try:
        if os.readlink("/proc/self") != str(os.getpid()):
            return []
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    except OSError:
        return []

    return [pid for pid in pids if pid != os.getpid()]


def _kill_process(pid: int) -> bool:
    """Send SIGKILL, and return whether it could be sent."""
    try:
        os.kill(pid, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _reap_children() -> int:
    """Reap the children that have ended, and return how many there were."""
    count = 0
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            count += 1
    return count


def read_proc_file(pid: int, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read()
