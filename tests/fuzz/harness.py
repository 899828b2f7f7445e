"""What a harness is, and files in memory to give to one."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from envcheck.core.filesystem import Blob


class Harness(NamedTuple):
    read: Callable[[bytes], object]
    seeds: Callable[[Path], list[bytes]]  # sound input, built in this folder
    refusals: tuple[type[Exception], ...]  # none, for a parser that passes over what it cannot read

    def accepts(self, data):
        try:
            self.read(data)
        except self.refusals:
            return False
        return True


HARNESSES: dict[str, Harness] = {}


def harness(seeds, *refusals):
    """`seeds` is a function of a scratch folder, or a list of texts or bytes."""

    def listed(folder):
        return [seed.encode() if isinstance(seed, str) else seed for seed in seeds]

    def register(read):
        HARNESSES[read.__name__] = Harness(read, seeds if callable(seeds) else listed, refusals)
        return read

    return register


class Memory(Blob):
    """A file that refuses to be read over and over, which is how a reader without bounds shows."""

    def __init__(self, data, reads=10**6):
        super().__init__(-1, len(data))
        self._data, self._reads_left = data, reads

    def read(self, offset, length):
        self._reads_left -= 1
        assert self._reads_left >= 0, "too many reads"
        return self._data[offset : offset + length] if offset >= 0 else b""


@contextlib.contextmanager
def as_file(data):
    with open(os.memfd_create("input"), "wb") as file:
        file.write(data)
        file.flush()
        yield f"/proc/self/fd/{file.fileno()}"


def as_text(data):
    """As `Tree.text` gives it."""
    return data.decode("utf-8", "surrogateescape")
