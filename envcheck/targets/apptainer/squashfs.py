"""Reads the root file system of a SIF file without starting a container.

unsquashfs writes the files as one "pseudo file": a line for each name, and then all the contents.
The contents go to a temporary file with no name. So none of the image's paths is ever created on
this machine, and modes are kept even for a user who is not root.
"""

from __future__ import annotations

import contextlib
import errno
import os
import posixpath
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from typing import IO, cast

from envcheck.core.filesystem import DIRECTORY, FILE, LINK, OTHER, Blob, FileInfo, FileSystem
from envcheck.errors import TargetError
from envcheck.targets.archive.limits import Limits
from envcheck.targets.transport.command_log import log_command
from envcheck.targets.transport.process import find_error_line

_MAX_NAMES = 4_000_000
_MAX_ERROR_BYTES = 1 << 16
_CHUNK_SIZE = 1 << 20

# Not /dev/stdout, because unsquashfs removes the file that it was told to write when it fails.
_STDOUT_PATH = "/proc/self/fd/1"

# The marker between the names and the contents has an empty comment before and after it.
_START_OF_DATA = b"# START OF DATA - DO NOT MODIFY\n"
_EMPTY_COMMENT = b"#\n"

_ESCAPED_NAME = re.compile(rb"(?:\\.|[^\\ ])+", re.DOTALL)
_ESCAPED_CHARACTER = re.compile(rb"\\(.)", re.DOTALL)
# "NAME L ORIGINAL" for a hard link, or else "NAME KIND TIME MODE UID GID DETAILS"
_ENTRY_LINE = re.compile(
    rb"((?:\\.|[^\\ ])+) (?:L (.+)|([DRSBCI]) -?\d+ ([0-7]+) -?\d+ -?\d+ ?(.*))\n", re.DOTALL
)
_KINDS_BY_LETTER = {b"D": DIRECTORY, b"R": FILE, b"S": LINK}
_EXECUTE_BITS = 0o111

_UNKNOWN_OPTION = re.compile("SYNTAX:|invalid option")


class UnpackedFileSystem(FileSystem):
    """The files of a squashfs, whose contents lie one after another in a single file."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__()
        self.size = 0  # of all the contents
        self._file = file
        # By directory and then by name. The identity of a file is its offset and its size.
        self._entries: dict[str, dict[str, FileInfo]] = {"/": {"": FileInfo(DIRECTORY)}}

    def add_entry(self, line: bytes) -> None:
        """Add the file that a line of the pseudo file describes.

        Lines of another shape are ignored. They hold extended attributes, or the rest of a link's
        target that has a line break in it.
        """
        match = _ENTRY_LINE.fullmatch(line)
        if match is None:
            return

        escaped_name, original, letter, mode, details = match.groups()
        directory, name = posixpath.split(_decode_path(escaped_name))

        with contextlib.suppress(OSError, ValueError):
            if original:
                info = self._lstat(_decode_path(original))
            else:
                info = _parse_file_info(letter, int(mode, 8), details)
                self.size += info.size
            self._entries.setdefault(directory, {})[name] = info

    def _lstat(self, path: str) -> FileInfo:
        directory, name = posixpath.split(path)
        try:
            return self._entries[directory][name]
        except KeyError:
            raise OSError(errno.ENOENT, os.strerror(errno.ENOENT)) from None

    def _list(self, directory: str) -> dict[str, str]:
        entries = self._entries.get(directory, {})
        return {name: info.kind for name, info in entries.items() if name}

    @contextlib.contextmanager
    def _open(self, path: str) -> Iterator[Blob]:
        info = self._lstat(path)
        yield Blob(self._file.fileno(), size=info.size, start=info.identity[0])


@contextlib.contextmanager
def unpack_squashfs(
    program: str, path: str, offset: int, *directories: str
) -> Iterator[FileSystem]:
    """Yield the files of the squashfs that starts at `offset` in a file. Raises TargetError.

    `program` is unsquashfs. If any `directories` are given, only those are unpacked.
    """
    options = ["-quiet", "-no-progress", "-no-xattrs", "-offset", str(offset), "-pf", _STDOUT_PATH]
    argv = [program, *options, path, *directories]
    log_command(argv)

    with tempfile.TemporaryFile() as contents, tempfile.TemporaryFile() as stderr:
        tree = UnpackedFileSystem(contents)
        with subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stderr
        ) as process:
            try:
                stream = cast(IO[bytes], process.stdout)
                is_complete = _read_names(stream, tree)
                if is_complete:
                    limits = Limits(os.path.getsize(path))
                    is_complete = _copy_contents(stream, contents, tree.size, limits)
                process.wait()
            finally:
                process.kill()

        if process.returncode or not is_complete:
            stderr.seek(0)
            output = stderr.read(_MAX_ERROR_BYTES).decode("utf-8", "replace")
            raise _explain_failure(program, process.returncode, output)

        yield tree


def _read_names(stream: IO[bytes], tree: UnpackedFileSystem) -> bool:
    """Add the pseudo file's names to the tree, and return whether their end was reached."""
    for _ in range(_MAX_NAMES):
        line = stream.readline()
        if line in (b"", _START_OF_DATA):
            return stream.readline() == _EMPTY_COMMENT

        # A name with a line break in it continues on the next line.
        while line != _EMPTY_COMMENT and _ESCAPED_NAME.fullmatch(line):
            continuation = stream.readline()
            if not continuation:
                break
            line += continuation

        tree.add_entry(line)

    raise TargetError(
        f"its root file system has more than {_MAX_NAMES:,} files, "
        "which is the limit for unpacking."
    )


def _copy_contents(stream: IO[bytes], file: IO[bytes], size: int, limits: Limits) -> bool:
    """Copy the rest of the pseudo file, and return whether it had the expected size."""
    directory = tempfile.gettempdir()
    space_needed = f"its root file system unpacks to {size / 2**30:,.1f} GiB"

    limits.expansion.check_room_for(size)
    limits.disk.check_room_for(size)
    if size > shutil.disk_usage(directory).free:
        raise TargetError(
            f"{space_needed}, which does not fit in {directory}. Set TMPDIR to a larger disk."
        )

    try:
        shutil.copyfileobj(stream, file, _CHUNK_SIZE)
        file.flush()
    except OSError as error:
        raise TargetError(
            f"{space_needed}, and {directory} failed: {error.strerror}. "
            "Set TMPDIR to a larger disk."
        ) from None

    return file.tell() == size


def _explain_failure(program: str, status: int, stderr: str) -> TargetError:
    if _UNKNOWN_OPTION.search(stderr):
        return TargetError(f"{program} is too old to read it. Install squashfs-tools 4.5 or later.")

    if "unsupported by this version" in stderr:
        return TargetError(
            f"{program} does not support the compression of its root file system. "
            "Install Apptainer's or Debian's unsquashfs."
        )

    cause = find_error_line(stderr) or f"status {status}"
    return TargetError(
        f"the SIF file's root file system is damaged (unsquashfs: {cause}). Copy or build it again."
    )


def _parse_file_info(letter: bytes, mode: int, details: bytes) -> FileInfo:
    """Return an entry. Its details are a file's size and offset, or a link's target."""
    kind = _KINDS_BY_LETTER.get(letter, OTHER)
    executable = bool(mode & _EXECUTE_BITS)

    if kind == FILE:
        size, offset = map(int, details.split()[:2])
        return FileInfo(kind, size=size, executable=executable, identity=(offset, size), mode=mode)
    if kind == LINK:
        return FileInfo(kind, target=os.fsdecode(details), executable=executable, mode=mode)
    return FileInfo(kind, executable=executable, mode=mode)


def _decode_path(escaped_name: bytes) -> str:
    name = _ESCAPED_CHARACTER.sub(rb"\1", escaped_name)
    return "/" + os.fsdecode(name).lstrip("/")
