"""Lets one run at a time change the outputs in a directory."""

import contextlib
import fcntl
import os
from collections.abc import Collection, Iterator
from pathlib import Path

# The lock is on a file, because NFS cannot lock a directory, and a script may hold the directory's
# own lock around envcheck.
_LOCK_FILE = ".envcheck-lock"


@contextlib.contextmanager
def lock_directories(directories: Collection[Path]) -> Iterator[None]:
    """Hold the lock of each directory until the block ends."""
    with contextlib.ExitStack() as stack:
        # Every run takes the locks in the same order, which rules out a deadlock.
        for directory in sorted(directories):
            # A directory that is absent or read-only is reported by whatever writes to it.
            # Lustre may have no locks.
            with contextlib.suppress(OSError):
                _acquire(directory / _LOCK_FILE, stack)
        yield


def _acquire(path: Path, stack: contextlib.ExitStack) -> None:
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        stack.callback(_release, path, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX)

        # If another run held the lock, it has removed the file. A third may have made a new one.
        if _is_same_file(path, descriptor):
            return


def _release(path: Path, descriptor: int) -> None:
    with contextlib.suppress(OSError):
        if _is_same_file(path, descriptor):
            path.unlink()
    os.close(descriptor)


def _is_same_file(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except FileNotFoundError:
        return False
