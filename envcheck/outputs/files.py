"""Writes a file whole or not at all, and a pipe or a device in place."""

import contextlib
import errno
import os
import re
import stat
import tempfile
import uuid
from pathlib import Path

_MAX_LINKS = 40  # as many symbolic links as Linux follows in one path
_DESCRIPTOR_NUMBER = re.compile("[0-9]{1,9}")


def resolve(path: Path) -> Path:
    """Return where a path leads. A link stays a link, and its file is what gets replaced."""
    return Path(os.path.realpath(path))


def is_stream(path: Path) -> bool:
    """Return whether the path is an open descriptor, a pipe or a device, which is not replaced."""
    if _find_descriptor(path) is not None:
        return True
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def is_regular(path: Path) -> bool:
    """Return whether there is a file that writing to this path would replace."""
    return os.path.isfile(path) and not is_stream(path)


def check_writable(path: Path) -> None:
    """Raise OSError if `write` is bound to fail. The file's directory is made."""
    descriptor = _find_descriptor(path)
    if descriptor is not None:
        os.write(descriptor, b"")
    elif is_stream(path):
        _check_device(path)
    else:
        _check_file(resolve(path))


def write(path: Path, data: bytes) -> None:
    """Write the data, or raise OSError."""
    if not is_stream(path):
        _replace_atomically(resolve(path), data)
        return

    descriptor = _find_descriptor(path)
    destination = path if descriptor is None else os.dup(descriptor)

    # A reader that has closed the pipe, as `head` does, wants no more.
    with contextlib.suppress(BrokenPipeError), open(destination, "wb") as stream:
        stream.write(data)


def _check_device(path: Path) -> None:
    if path.is_block_device():
        raise OSError(errno.EACCES, "it is a block device")
    if path.is_socket() or not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, "it cannot be opened for writing")


def _check_file(path: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        if stat.S_ISDIR(path.stat().st_mode):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))

    path.parent.mkdir(parents=True, exist_ok=True)

    # Some file systems, such as fuse-overlayfs, refuse a long name only when the file is made.
    if len(os.fsencode(path.name)) > os.pathconf(path.parent, "PC_NAME_MAX"):
        raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))

    with tempfile.TemporaryFile(dir=path.parent, buffering=0) as probe:
        probe.write(b"\n")  # a full disk still takes an empty file


def _replace_atomically(path: Path, data: bytes) -> None:
    temporary = path.with_name(f".envcheck-{uuid.uuid4().hex[:12]}")
    try:
        with temporary.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())  # NFS and quotas may report a full disk only now

        if data.startswith(b"#!"):
            temporary.chmod(0o755)  # COPY keeps the mode, and any user may have to run it
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _find_descriptor(path: Path) -> int | None:
    """Return the file descriptor behind a path such as /dev/stdout, or None if there is none.

    Opening such a path again would empty the file that the descriptor is redirected to.
    """
    for _ in range(_MAX_LINKS):
        is_number = _DESCRIPTOR_NUMBER.fullmatch(path.name)
        if is_number and resolve(path.parent) == resolve(Path("/dev/fd")):
            return int(path.name)

        if not os.path.islink(path):
            break
        path = path.parent / path.readlink()

    return None
