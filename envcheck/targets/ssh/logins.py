"""Gets many logins through one sshd, such as that of a jump host.

By default sshd drops connections at random once ten are logging in (MaxStartups in sshd_config(5)). So a dropped
login is tried again, and from the first drop on, only a few log in at once. Nodes with an sshd each are not slowed.
"""

from __future__ import annotations

import contextlib
import random
import re
import subprocess
import threading
import time
from collections.abc import Iterator

from envcheck.targets.transport.collector import Command
from envcheck.targets.transport.remote_shell import NoShell, start_and_wait

FAILED = 255  # ssh's own status
AT_ONCE = 8
LONGEST_TURN = 5.0  # seconds; a node that hangs must not hold up the others
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 2.0
MOST_DROPS = 6  # in a row, while no other login gets through
_DROPPED = re.compile(
    r"(kex|ssh)_exchange_identification|Connection (closed|reset) by \S+ port|MaxStartups"
)
# Behind a jump host, every failure ends with the same words as a drop.
_OTHER_CAUSE = re.compile(
    r"open failed|denied|Host key|Could not resolve|connect to host|timed out|pam_"
)


class Logins:
    """The logins of one process, which come from many threads."""

    def __init__(self) -> None:
        self._is_crowded = False
        self._last_success = 0.0
        self._turns: dict[object, float] = {}  # when each one ends at the latest
        self._changed = threading.Condition()

    def start(self, command: Command, seconds: float) -> subprocess.Popen[bytes]:
        """Do as `start_and_wait`, and try again while the connection is dropped."""
        deadline = None
        drops = 0
        last_drop = time.monotonic()
        while True:
            with self._turn():
                deadline = deadline or time.monotonic() + seconds
                try:
                    process = start_and_wait(command, seconds)
                except NoShell as failure:
                    drops = 1 if self._last_success > last_drop else drops + 1
                    last_drop = time.monotonic()
                    if not was_dropped(failure) or drops == MOST_DROPS or last_drop > deadline:
                        raise
                else:
                    self._last_success = time.monotonic()
                    return process

                self._is_crowded = True
                pause = min(FIRST_PAUSE * 2**drops, LONGEST_PAUSE)
                time.sleep(random.uniform(pause / 2, pause))

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        turn = object()
        with self._changed:
            while self._is_crowded and self._count_turns() >= AT_ONCE:
                self._changed.wait(LONGEST_TURN / 10)
            self._turns[turn] = time.monotonic() + LONGEST_TURN
        try:
            yield
        finally:
            with self._changed:
                del self._turns[turn]
                self._changed.notify()

    def _count_turns(self) -> int:
        now = time.monotonic()
        return sum(end > now for end in self._turns.values())


def was_dropped(failure: NoShell) -> bool:
    """Return whether sshd closed the connection with no reason, as it does when too many log in."""
    return (
        failure.status == FAILED
        and bool(_DROPPED.search(failure.said))
        and not _OTHER_CAUSE.search(failure.said)
    )
