"""Tells a child that is slow from one that hangs, by watching it from outside until its deadline.

A child makes progress when it sends a `HEARTBEAT`, or when it has a page read from disk, as a large
library on a slow file system does. It hangs if it has made none in the last half of its time,
unless it spent nearly all of that waiting for a CPU. So both sleeping and spinning are hangs.

Fields of /proc are as in proc_pid_stat(5). Where they cannot be read, only the beats count.
schedstat is no use, because it adds a wait only once the wait is over.
"""

from __future__ import annotations

import contextlib
import os
import time
from typing import NamedTuple

HEARTBEAT = b"\0"

# The share of the timeout that must pass without progress for a hang
STALL_SHARE = 1 / 2
# A child that has slept or run for less than this share since its last progress was short of a CPU.
_STARVED_SHARE = 1 / 20
_SAMPLES_PER_TIMEOUT = 100


class Sample(NamedTuple):
    time: float
    beats: int = 0
    pages: int = 0  # major faults
    cpu: float = 0.0  # seconds
    runnable: bool = False


class _ThreadState(NamedTuple):
    major_faults: int = 0
    cpu_seconds: float = 0.0
    runnable: bool = False


class HangDetector:
    """Samples one child. Give `watch` or `watch_descendants` to `run_child`."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._sample_interval = timeout / _SAMPLES_PER_TIMEOUT
        self._started = time.monotonic()
        self._descendants_listed_at = self._started

        self._last_sample = Sample(self._started)
        self._last_progress = self._last_sample
        self._slept_since_progress = 0.0

    def watch(self, pid: int, answer: bytearray) -> None:
        """Take a sample of a child, if one is due."""
        now = time.monotonic()
        if now - self._last_sample.time < self._sample_interval:
            return

        thread = _read_main_thread(pid)
        sample = Sample(
            time=now,
            beats=answer.count(HEARTBEAT),
            pages=thread.major_faults,
            cpu=thread.cpu_seconds,
            runnable=thread.runnable,
        )
        self.add_sample(sample)

    def watch_descendants(self, pid: int, answer: bytearray) -> None:
        """Sample all that a child has started, such as a launcher and its ranks, as one process."""
        now = time.monotonic()
        if now - self._descendants_listed_at < self._sample_interval:
            return
        self._descendants_listed_at = now

        threads = [_read_main_thread(descendant) for descendant in _list_descendants(pid)]
        if threads:
            pages, cpu, runnable = zip(*threads)
            self.add_sample(Sample(now, pages=sum(pages), cpu=sum(cpu), runnable=any(runnable)))

    def add_sample(self, sample: Sample) -> None:
        previous = self._last_sample
        self._last_sample = sample

        if sample.beats > previous.beats or sample.pages > previous.pages:
            self._last_progress = sample
            self._slept_since_progress = 0.0
        elif not sample.runnable:
            self._slept_since_progress += sample.time - previous.time

    def explain_slowness(self) -> str:
        """Return why running out of time was not a hang, or "" if it was one."""
        if self._last_sample.time == self._started:  # no sample was ever taken
            return ""

        time_since_progress = self._last_sample.time - self._last_progress.time
        if time_since_progress < self._timeout * STALL_SHARE:
            return "it was still loading"

        cpu_since_progress = self._last_sample.cpu - self._last_progress.cpu
        if self._slept_since_progress + cpu_since_progress < self._timeout * _STARVED_SHARE:
            return "it was waiting for a CPU"

        return ""


def _list_descendants(pid: int) -> list[int]:
    """Return the descendants of a process, or none on a kernel without CONFIG_PROC_CHILDREN."""
    children: list[int] = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{thread}/children", "rb") as file:
                children += map(int, file.read().split())

    descendants = []
    for child in children:
        descendants.append(child)
        descendants += _list_descendants(child)
    return descendants


def _read_main_thread(pid: int) -> _ThreadState:
    try:
        with open(f"/proc/{pid}/task/{pid}/stat", "rb") as file:
            # These start at field 3, after the command's name in brackets.
            fields = file.read().rpartition(b")")[2].split()

        user_ticks = int(fields[11])
        system_ticks = int(fields[12])
        return _ThreadState(
            major_faults=int(fields[9]),
            cpu_seconds=(user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK"),
            runnable=fields[0] == b"R",
        )
    except (OSError, ValueError, IndexError):
        return _ThreadState()
