"""Tells a child that is slow from one that hangs, by watching it from outside until its deadline.

It has moved when it sent a `BEAT`, or when it had a page read from disk, as a large library on a slow file system
does. It hangs if it has not moved in the last half of its time, unless it spent nearly all of that in the queue
for a CPU. So both sleeping and spinning are hangs. Fields of /proc are as in proc_pid_stat(5) and the kernel's
Documentation/scheduler/sched-stats.rst; where they cannot be read, only the beats count.
"""

from __future__ import annotations

import time
from typing import NamedTuple

BEAT = b"\0"
# Shares of the time allowed
STILL, CHANCE = 1 / 2, 1 / 20
_LOOKS = 100


class Sample(NamedTuple):
    time: float
    beats: int = 0
    pages: int = 0  # major faults
    queued: float = 0.0  # seconds for which it could have run, and had no CPU


class Pace:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._moved = self._last = Sample(time.monotonic())

    def watch(self, pid: int, answer: bytearray) -> None:
        now = time.monotonic()
        if now - self._last.time >= self._timeout / _LOOKS:
            self.add(Sample(now, answer.count(BEAT), _field(pid, "stat", 9), _field(pid, "schedstat", 1) / 1e9))

    def add(self, sample: Sample) -> None:
        if sample.beats > self._last.beats or sample.pages > self._last.pages:
            self._moved = sample
        self._last = sample

    def excuse(self) -> str:
        """Why running out of time was no hang; empty if it was one."""
        still = self._last.time - self._moved.time
        if still < self._timeout * STILL:
            return "it was still loading"
        if still - (self._last.queued - self._moved.queued) < self._timeout * CHANCE:
            return "it was waiting for a CPU"
        return ""


def _field(pid: int, name: str, index: int) -> int:
    """Counted from after the command's name, if the file has one."""
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return int(file.read().rpartition(b")")[2].split()[index])
    except (OSError, ValueError, IndexError):
        return 0
