"""Reads the files of a squashfs without mounting it.

To be read, they are unpacked as one "pseudo file" of unsquashfs: a line for each name, and then all
the contents. The contents go to a temporary file with no name. So none of the image's paths is ever
created on this machine, and modes are kept even for a user who is not root.

To be run, they are extracted to a temporary directory.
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
from collections.abc import Callable, Iterator, Sequence
from typing import IO, cast

from envcheck.core.filesystem import DIRECTORY, FILE, LINK, OTHER, Blob, FileInfo, FileSystem
from envcheck.errors import TargetError
from envcheck.targets.archive.limits import Limits
from envcheck.targets.temporary import reserve_directory
from envcheck.targets.transport.command_log import log_command
from envcheck.targets.transport.process import find_error_line

_MAX_NAMES = 4_000_000
_MAX_ERROR_BYTES = 1 << 16
_CHUNK_SIZE = 1 << 20

_COMMON_OPTIONS = ("-quiet", "-no-progress", "-no-xattrs")
_NON_FATAL_ERRORS = 2  # unsquashfs's status if it could not set an owner or create a device

# Not /dev/stdout, because unsquashfs removes the file that it was told to write when it fails.
_STDOUT_PATH = "/proc/self/fd/1"

# The marker between the names and the contents has an empty comment before and after it.
_START_OF_DATA = b"# START OF DATA - DO NOT MODIFY\n"
_EMPTY_COMMENT = b"#\n"

_ESCAPED_NAME = re.compile(rb"(?:\\.|[^\\ ])+", re.DOTALL)
_ESCAPED_CHARACTER = re.compile(rb"\\(.)", re.DOTALL)
# "NAME L ORIGINAL" for a hard link, or else "NAME KIND TIME MODE UID GID DETAILS"
_ENTRY_LINE = re.compile(
    rb"((?:\\.|[^\\ ])+) (?:L (.+)|([DRSBCI]) -?\d+ ([0-7]+) (-?\d+) (-?\d+) ?(.*))\n", re.DOTALL
)
_KINDS_BY_LETTER = {b"D": DIRECTORY, b"R": FILE, b"S": LINK}
_EXECUTE_BITS = 0o111

_UNKNOWN_OPTION = re.compile("SYNTAX:|invalid option")
_NO_SPACE = re.compile("No space left|quota exceeded")
_SPACE_FIX = "Set TMPDIR to a larger disk."

NameCheck = Callable[[FileSystem], None]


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

        escaped_name, original, letter, mode, uid, gid, details = match.groups()
        directory, name = posixpath.split(_decode_path(escaped_name))

        with contextlib.suppress(OSError, ValueError):
            if original:
                info = self._lstat(_decode_path(original))
            else:
                info = _parse_file_info(letter, int(mode, 8), details)
                info = info._replace(owner=(int(uid), int(gid)))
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


def find_unsquashfs(preferred_directory: str | None = None) -> str:
    """Return the unsquashfs in a directory, or else the one on PATH. Raises TargetError."""
    program = shutil.which("unsquashfs", path=preferred_directory) or shutil.which("unsquashfs")
    if program is None:
        raise TargetError(
            "reading it requires unsquashfs, which is missing. Install squashfs-tools 4.5 or later."
        )
    return program


@contextlib.contextmanager
def unpack_squashfs(
    program: str, path: str, offset: int, *directories: str, check_names: NameCheck | None = None
) -> Iterator[FileSystem]:
    """Yield the files of the squashfs that starts at `offset` in a file. Raises TargetError.

    `program` is unsquashfs. If any `directories` are given, only those are unpacked. `check_names`
    is shown the files before they have contents, and may raise to keep them from being unpacked.
    """
    with tempfile.TemporaryFile() as contents:
        tree = UnpackedFileSystem(contents)

        with _open_pseudo_file(program, path, offset, directories) as stream:
            _read_and_check_names(stream, tree, path, check_names)
            _copy_contents(stream, contents, tree.size)

        yield tree


@contextlib.contextmanager
def list_squashfs(program: str, path: str, offset: int) -> Iterator[FileSystem]:
    """Yield the files of a squashfs without their contents, which is quick. Raises TargetError."""
    with tempfile.TemporaryFile() as no_contents:
        tree = UnpackedFileSystem(no_contents)
        with _open_pseudo_file(program, path, offset) as stream:
            if not _read_names(stream, tree):
                raise _CutShort

        yield tree


@contextlib.contextmanager
def extract_squashfs(program: str, path: str, check_names: NameCheck) -> Iterator[str]:
    """Yield a temporary directory with the files of a squashfs. Raises TargetError."""
    with tempfile.TemporaryFile() as no_contents:
        tree = UnpackedFileSystem(no_contents)
        with _open_pseudo_file(program, path, offset=0) as stream:
            _read_and_check_names(stream, tree, path, check_names)

    with reserve_directory(tempfile.gettempdir()) as reserved:
        reserved.path.mkdir(mode=0o700)  # nobody else may reach the image's setuid programs
        root = str(reserved.path / "root")

        # Only root could create the devices, and a sandbox has its own.
        argv = [program, *_COMMON_OPTIONS, "-dest", root, "-excludes", path, "dev/*"]
        log_command(argv)
        result = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            pass_fds=[reserved.keep_alive],
        )
        if result.returncode not in (0, _NON_FATAL_ERRORS):
            raise _explain_failure(program, result.returncode, result.stderr)

        yield root


class _CutShort(Exception):
    """The pseudo file ended early."""


@contextlib.contextmanager
def _open_pseudo_file(
    program: str, path: str, offset: int, directories: Sequence[str] = ()
) -> Iterator[IO[bytes]]:
    """Yield the output of unsquashfs. If the block raises _CutShort, say why in a TargetError."""
    options = [*_COMMON_OPTIONS, "-offset", str(offset), "-pf", _STDOUT_PATH]
    argv = [program, *options, path, *directories]
    log_command(argv)

    with (
        tempfile.TemporaryFile() as stderr,
        subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stderr
        ) as process,
    ):
        stream = cast(IO[bytes], process.stdout)
        try:
            yield stream
            is_at_end = not stream.read(1)
            has_failed = is_at_end and process.wait() != 0
        except _CutShort:
            stream.close()
            process.wait()
            has_failed = True
        finally:
            process.kill()

        if has_failed:
            stderr.seek(0)
            output = stderr.read(_MAX_ERROR_BYTES).decode("utf-8", "replace")
            raise _explain_failure(program, process.returncode, output)


def _read_and_check_names(
    stream: IO[bytes], tree: UnpackedFileSystem, path: str, check_names: NameCheck | None
) -> None:
    """Add the names to the tree, and raise TargetError if their contents would not fit on disk."""
    if not _read_names(stream, tree):
        raise _CutShort
    if check_names:
        check_names(tree)

    limits = Limits(os.path.getsize(path))
    limits.expansion.check_room_for(tree.size)
    limits.disk.check_room_for(tree.size)

    directory = tempfile.gettempdir()
    if tree.size > shutil.disk_usage(directory).free:
        raise TargetError(
            f"{_describe_size(tree.size)}, which does not fit in {directory}. {_SPACE_FIX}"
        )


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


def _copy_contents(stream: IO[bytes], file: IO[bytes], size: int) -> None:
    """Copy the rest of the pseudo file, which must have this size."""
    try:
        shutil.copyfileobj(stream, file, _CHUNK_SIZE)
        file.flush()
    except OSError as error:
        directory = tempfile.gettempdir()
        raise TargetError(
            f"{_describe_size(size)}, and {directory} failed: {error.strerror}. {_SPACE_FIX}"
        ) from None

    if file.tell() != size:
        raise _CutShort


def _describe_size(size: int) -> str:
    return f"its root file system unpacks to {size / 2**30:,.1f} GiB"


def _explain_failure(program: str, status: int, stderr: str) -> TargetError:
    if _UNKNOWN_OPTION.search(stderr):
        return TargetError(f"{program} is too old to read it. Install squashfs-tools 4.5 or later.")

    if "unsupported by this version" in stderr:
        return TargetError(
            f"{program} does not support the compression of its root file system. "
            "Install Apptainer's or Debian's unsquashfs."
        )

    cause = find_error_line(stderr) or f"status {status}"
    if _NO_SPACE.search(stderr):
        return TargetError(f"it does not fit in {tempfile.gettempdir()} ({cause}). {_SPACE_FIX}")
    return TargetError(
        f"its root file system is damaged (unsquashfs: {cause}). Copy or build it again."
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
