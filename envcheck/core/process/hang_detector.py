"""Tells a child that is slow from one that hangs, by watching it from outside until its deadline.

It has moved when it sent a `BEAT`, or when it had a page read from disk, as a large library on a slow file system
does. It hangs if it has not moved in the last half of its time, unless it spent nearly all of that in the queue
for a CPU. So both sleeping and spinning are hangs. Fields of /proc are as in proc_pid_stat(5); where they
cannot be read, only the beats count. schedstat is no use, as it adds a wait only once the wait is over.
"""

from __future__ import annotations

import contextlib
import os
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
    cpu: float = 0.0  # seconds
    runnable: bool = False


class HangDetector:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._moved = self._last = Sample(time.monotonic())
        self._slept = 0.0  # since it moved
        self._began = self._looked = self._last.time

    def watch(self, pid: int, answer: bytearray) -> None:
        now = time.monotonic()
        if now - self._last.time >= self._timeout / _LOOKS:
            self.add(Sample(now, answer.count(BEAT), *_main_thread(pid)))

    def watch_descendants(self, pid: int, answer: bytearray) -> None:
        """Watch what a child has started, such as a launcher and its ranks, as if it were one process."""
        now = time.monotonic()
        if now - self._looked < self._timeout / _LOOKS:
            return
        self._looked = now

        threads = [_main_thread(descendant) for descendant in _descendants(pid)]
        if threads:
            pages, cpu, runnable = zip(*threads)
            self.add(Sample(now, pages=sum(pages), cpu=sum(cpu), runnable=any(runnable)))

    def add(self, sample: Sample) -> None:
        if sample.beats > self._last.beats or sample.pages > self._last.pages:
            self._moved, self._slept = sample, 0.0
        elif not sample.runnable:
            self._slept += sample.time - self._last.time
        self._last = sample

    def excuse(self) -> str:
        """Why running out of time was no hang; empty if it was one."""
        if self._last.time == self._began:  # it was never seen
            return ""
        if self._last.time - self._moved.time < self._timeout * STILL:
            return "it was still loading"
        if self._slept + self._last.cpu - self._moved.cpu < self._timeout * CHANCE:
            return "it was waiting for a CPU"
        return ""


def _descendants(pid: int) -> list[int]:
    """Return none on a kernel that does not list children (CONFIG_PROC_CHILDREN)."""
    children: list[int] = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{thread}/children", "rb") as file:
                children += map(int, file.read().split())
    return [process for child in children for process in (child, *_descendants(child))]


def _main_thread(pid: int) -> tuple[int, float, bool]:
    """Its major faults, its CPU time, and whether it is runnable."""
    try:
        with open(f"/proc/{pid}/task/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
        return (
            int(fields[9]),
            (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"),
            fields[0] == b"R",
        )
    except (OSError, ValueError, IndexError):
        return 0, 0.0, False
