"""A target that comes through a pipe, as in `<(docker save train:1.4)`.

It passes once, and archives are read by offset, so it is copied to a temporary file with no name. That file lives as
long as this process, since `init` and the pytest plugin open a target again.
"""

from __future__ import annotations

import os
import stat
import tempfile
import threading

from envcheck.errors import TargetError
from envcheck.model.progress import Progress
from envcheck.targets.archive.limits import Limits
from envcheck.targets.archive.spool import writing
from envcheck.targets.archive.streams import CHUNK, naming
from envcheck.targets.saved.json_reader import MAX_BYTES
from envcheck.targets.saved.target import starts_as_json

_copies: dict[tuple[str, int], str] = {}
_locks: dict[tuple[str, int], threading.Lock] = {}


def is_pipe(path: str) -> bool:
    try:
        return stat.S_ISFIFO(os.stat(path).st_mode)
    except (OSError, ValueError):
        return False


def copy_of(path: str, progress: Progress) -> str:
    """The path of a regular file with all that came through the pipe. Raises TargetError."""
    with naming(path):
        try:
            pipe = os.path.realpath(path), os.stat(path).st_ino
            with _locks.setdefault(pipe, threading.Lock()):
                if pipe not in _copies:
                    progress(f"reading {path}")
                    _copies[pipe] = f"/dev/fd/{_drain(path)}"
        except OSError as error:
            raise TargetError(f"it cannot be read: {error.strerror}") from None
    return _copies[pipe]


def _drain(path: str) -> int:
    disk = Limits(0).disk
    with open(path, "rb") as pipe, writing(), tempfile.TemporaryFile() as file:
        is_json = False
        while chunk := pipe.read(CHUNK):
            if not file.tell():
                is_json = starts_as_json(chunk)
            if is_json and file.tell() >= MAX_BYTES:
                raise TargetError(
                    f"it goes past the limit of {MAX_BYTES >> 30} GiB for saved facts. Save fewer nodes."
                )

            disk.take(len(chunk))
            file.write(chunk)
        if not file.tell():
            raise TargetError(
                "nothing came through the pipe. Look at the command that writes to it."
            )
        file.flush()
        return os.dup(file.fileno())
