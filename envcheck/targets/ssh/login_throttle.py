"""Gets many logins through one sshd, such as that of a jump host.

By default, sshd drops connections at random once ten are logging in (MaxStartups in
sshd_config(5)). So a dropped login is tried again, and after the first drop only a few log in at
once. Nodes that each have their own sshd are not slowed.
"""

from __future__ import annotations

import contextlib
import random
import re
import subprocess
import threading
import time
from collections.abc import Iterator

from envcheck.targets.transport.process import Command
from envcheck.targets.transport.remote_shell import ShellNotStarted, start_remote_shell

SSH_ERROR_STATUS = 255  # ssh itself failed, and not the remote command

_MAX_CONCURRENT_LOGINS = 8
_MAX_DROPS = 6  # in a row, while no other login gets through

# A login's turn ends after this many seconds, so that a node that hangs does not hold up the rest.
_TURN_TIMEOUT = 5.0
_TURN_POLL_INTERVAL = _TURN_TIMEOUT / 10
# The pause before another try doubles with each drop, up to the longest. Both are in seconds.
_BASE_PAUSE = 0.25
MAX_PAUSE = 2.0

_DROPPED = re.compile(
    r"(kex|ssh)_exchange_identification|Connection (closed|reset) by \S+ port|MaxStartups"
)
# Behind a jump host, every failure ends with the same words as a drop. These tell them apart.
_OTHER_CAUSE = re.compile(
    r"open failed|denied|Host key|Could not resolve|connect to host|timed out|pam_"
)


class LoginThrottle:
    """Paces the logins of one process, which come from many threads."""

    def __init__(self) -> None:
        self._is_throttling = False
        self._last_success_time = 0.0
        self._turn_deadlines: dict[object, float] = {}
        self._turn_ended = threading.Condition()

    def start_shell(self, command: Command, timeout: float) -> subprocess.Popen[bytes]:
        """Start ssh, and return its process once the remote shell is ready. Raises NoShell.

        A login is tried again if its connection is dropped.
        """
        deadline = None
        drop_count = 0
        last_drop_time = time.monotonic()

        while True:
            with self._take_turn():
                if deadline is None:  # the wait for the first turn does not count
                    deadline = time.monotonic() + timeout

                try:
                    process = start_remote_shell(command, timeout)
                except ShellNotStarted as failure:
                    if self._last_success_time > last_drop_time:
                        drop_count = 0
                    drop_count += 1
                    last_drop_time = time.monotonic()

                    has_given_up = drop_count == _MAX_DROPS or last_drop_time > deadline
                    if has_given_up or not _is_dropped_connection(failure):
                        raise
                else:
                    self._last_success_time = time.monotonic()
                    return process

                self._is_throttling = True
                pause = min(_BASE_PAUSE * 2**drop_count, MAX_PAUSE)
                time.sleep(random.uniform(pause / 2, pause))

    @contextlib.contextmanager
    def _take_turn(self) -> Iterator[None]:
        """Wait until another login may start, and count this one while the block runs."""
        turn = object()
        with self._turn_ended:
            while self._is_throttling and self._count_active_turns() >= _MAX_CONCURRENT_LOGINS:
                self._turn_ended.wait(_TURN_POLL_INTERVAL)
            self._turn_deadlines[turn] = time.monotonic() + _TURN_TIMEOUT

        try:
            yield
        finally:
            with self._turn_ended:
                del self._turn_deadlines[turn]
                self._turn_ended.notify()

    def _count_active_turns(self) -> int:
        now = time.monotonic()
        return sum(deadline > now for deadline in self._turn_deadlines.values())


def _is_dropped_connection(failure: ShellNotStarted) -> bool:
    """Return whether sshd closed the connection with no reason, as it does when too many log in."""
    if failure.status != SSH_ERROR_STATUS or _OTHER_CAUSE.search(failure.stderr):
        return False
    return bool(_DROPPED.search(failure.stderr))
