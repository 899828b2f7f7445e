"""How far an archive may expand, and how much of it may be kept on disk."""

from __future__ import annotations

import itertools
import math
import os
import threading

from envcheck.errors import UsageError
from envcheck.targets.archive.tar_census import Watch
from envcheck.targets.archive.tar_index import TooLarge

GIB = 1 << 30
DISK, EXPANSION = "ENVCHECK_DISK_LIMIT", "ENVCHECK_EXPANSION_LIMIT"  # both in GiB
DEFAULT_DISK = 16 * GIB
FREE_EXPANSION, EXPANSION_RATIO = 4 * GIB, 50  # software compresses 2 to 5 times


class Stopped(Exception):
    """The work of this thread is no longer wanted."""


class Quota:
    """Bytes that several threads draw on."""

    def __init__(self, limit: float, variable: str, excess: str) -> None:
        self._limit = limit
        self._message = f"{excess} more than the limit of {limit / GIB:.3g} GiB. To allow more, set {variable} (GiB)."
        self._used = 0
        self._lock = threading.Lock()

    def expect(self, size: int) -> None:
        """Refuse at once what is bound to go past the limit."""
        if self._used + size > self._limit:
            raise TooLarge(self._message)

    def take(self, size: int) -> None:
        with self._lock:
            self.expect(size)
            self._used += size


class Limits:
    def __init__(self, stored: int, watch: Watch | None = None) -> None:
        """`stored` is the size of all that may be decompressed."""
        allowed = _setting(EXPANSION, FREE_EXPANSION + EXPANSION_RATIO * stored)
        self.expansion = Quota(allowed, EXPANSION, "the archive expands to")
        self.disk = Quota(
            _setting(DISK, DEFAULT_DISK), DISK, "the archive's temporary files would take"
        )
        self.entries = itertools.count()  # of all compressed layers
        self.watch = watch
        self.stop = threading.Event()

    def go_on(self) -> None:
        if self.stop.is_set():
            raise Stopped


def _setting(variable: str, default: int) -> float:
    text = os.environ.get(variable)
    try:
        size = float(text) * GIB if text else default
    except ValueError:
        size = math.nan
    if not size > 0:
        raise UsageError(f"{variable} is a number of GiB, such as 32 or 0.5, not {text!r}")
    return size
