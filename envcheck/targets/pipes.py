"""A target that comes through a pipe, as in `<(docker save train:1.4)`.

A pipe can be read only once, and archives are read by offset, so it is copied to a temporary file
with no name. That file lives as long as this process, because `init` and the pytest plugin open a
target again.
"""

from __future__ import annotations

import os
import stat
import tempfile
import threading

from envcheck.errors import TargetError
from envcheck.model.progress import Progress
from envcheck.targets.archive.limits import Limits
from envcheck.targets.archive.spool import reporting_write_errors
from envcheck.targets.archive.streams import CHUNK_SIZE, prefixing_errors
from envcheck.targets.saved.json_reader import MAX_BYTES
from envcheck.targets.saved.target import is_json_start

_PipeId = tuple[str, int]  # the real path and the inode

_copies: dict[_PipeId, str] = {}
_locks: dict[_PipeId, threading.Lock] = {}


def is_pipe(path: str) -> bool:
    try:
        return stat.S_ISFIFO(os.stat(path).st_mode)
    except (OSError, ValueError):
        return False


def copy_pipe(path: str, progress: Progress) -> str:
    """Return the path of a regular file with all that came through a pipe. Raises TargetError."""
    with prefixing_errors(path):
        try:
            return _copy_once(path, progress)
        except OSError as error:
            raise TargetError(f"it cannot be read: {error.strerror}") from None


def _copy_once(path: str, progress: Progress) -> str:
    pipe_id = (os.path.realpath(path), os.stat(path).st_ino)
    with _locks.setdefault(pipe_id, threading.Lock()):
        if pipe_id not in _copies:
            progress(f"reading {path}")
            descriptor = _drain_pipe(path)
            _copies[pipe_id] = f"/dev/fd/{descriptor}"

    return _copies[pipe_id]


def _drain_pipe(path: str) -> int:
    """Read a pipe to its end, and return the descriptor of a temporary file with its contents."""
    disk_quota = Limits(stored_size=0).disk

    with open(path, "rb") as pipe, reporting_write_errors(), tempfile.TemporaryFile() as copy:
        is_json = False
        while chunk := pipe.read(CHUNK_SIZE):
            if copy.tell() == 0:
                is_json = is_json_start(chunk)
            if is_json and copy.tell() >= MAX_BYTES:
                raise TargetError(
                    f"it exceeds the limit of {MAX_BYTES >> 30} GiB for saved facts. "
                    "Save fewer nodes."
                )

            disk_quota.take(len(chunk))
            copy.write(chunk)

        if copy.tell() == 0:
            raise TargetError("nothing came through the pipe. Check the command that writes to it.")

        copy.flush()
        return os.dup(copy.fileno())
