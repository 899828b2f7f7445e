"""The files of a SIF file's root, with no container.

unsquashfs writes them as one "pseudo file": a line for each name, then all the contents. That goes to a
temporary file with no name, so no path of the image's is ever made here, and modes survive without root.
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
from envcheck.targets.transport.collector import last_line

MAX_NAMES = 4_000_000
_START_OF_DATA = b"# START OF DATA - DO NOT MODIFY\n"
_LINE = re.compile(
    rb"((?:\\.|[^\\ ])+) (?:L (.+)|([DRSBCI]) -?\d+ ([0-7]+) -?\d+ -?\d+ ?(.*))\n", re.DOTALL
)
_ONLY_A_NAME = re.compile(rb"(?:\\.|[^\\ ])+", re.DOTALL)
_KINDS = {b"D": DIRECTORY, b"R": FILE, b"S": LINK}


class Unpacked(FileSystem):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__()
        self.size = 0  # of all the contents
        self._file = file
        self._nodes: dict[str, dict[str, FileInfo]] = {
            "/": {"": FileInfo(DIRECTORY)}
        }  # a file's identity holds its offset

    def add(self, line: bytes) -> None:
        """Lines of another shape hold extended attributes, or the rest of a link with a line break in it."""
        match = _LINE.fullmatch(line)
        if match is None:
            return
        name, original, letter, mode, rest = match.groups()
        folder, base = posixpath.split(_path(name))
        with contextlib.suppress(OSError, ValueError):
            node = self._lstat(_path(original)) if original else _node(letter, int(mode, 8), rest)
            self._nodes.setdefault(folder, {})[base] = node
            self.size += 0 if original else node.size

    def _lstat(self, path: str) -> FileInfo:
        folder, name = posixpath.split(path)
        try:
            return self._nodes[folder][name]
        except KeyError:
            raise OSError(errno.ENOENT, os.strerror(errno.ENOENT)) from None

    def _list(self, folder: str) -> dict[str, str]:
        return {name: node.kind for name, node in self._nodes.get(folder, {}).items() if name}

    @contextlib.contextmanager
    def _open(self, path: str) -> Iterator[Blob]:
        node = self._lstat(path)
        yield Blob(self._file.fileno(), node.size, node.identity[0])


@contextlib.contextmanager
def unpacked(program: str, path: str, offset: int, *only: str) -> Iterator[FileSystem]:
    """All of the squashfs at `offset`, or `only` these folders. Raises TargetError."""
    # Not /dev/stdout: when it fails, unsquashfs removes the file that it was told to write.
    argv = [
        program,
        "-quiet",
        "-no-progress",
        "-no-xattrs",
        "-offset",
        str(offset),
        "-pf",
        "/proc/self/fd/1",
        path,
    ]
    with tempfile.TemporaryFile() as file, tempfile.TemporaryFile() as errors:
        tree = Unpacked(file)
        with subprocess.Popen(
            [*argv, *only], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors
        ) as run:
            try:
                stream = cast(IO[bytes], run.stdout)
                whole = _read_names(stream, tree) and _copy(
                    stream, file, tree, Limits(os.path.getsize(path))
                )
                run.wait()
            finally:
                run.kill()
        if run.returncode or not whole:
            errors.seek(0)
            raise _failure(program, run.returncode, errors.read(1 << 16).decode("utf-8", "replace"))
        yield tree


def _read_names(stream: IO[bytes], tree: Unpacked) -> bool:
    """Whether they came to their end."""
    for _ in range(MAX_NAMES):
        line = stream.readline()
        if line in (b"", _START_OF_DATA):
            return stream.readline() == b"#\n"
        while (
            line != b"#\n" and _ONLY_A_NAME.fullmatch(line) and (more := stream.readline())
        ):  # with a line break
            line += more
        tree.add(line)
    raise TargetError(
        f"its root file system has more than {MAX_NAMES:,} files, which is the limit for unpacking."
    )


def _copy(stream: IO[bytes], file: IO[bytes], tree: Unpacked, limits: Limits) -> bool:
    folder, needs = (
        tempfile.gettempdir(),
        f"its root file system unpacks to {tree.size / 2**30:,.1f} GiB",
    )
    limits.expansion.expect(tree.size)
    limits.disk.expect(tree.size)
    if tree.size > shutil.disk_usage(folder).free:
        raise TargetError(f"{needs}, which {folder} has no room for. Set TMPDIR to a larger disk.")
    try:
        shutil.copyfileobj(stream, file, 1 << 20)
        file.flush()
    except OSError as error:
        raise TargetError(
            f"{needs}, and {folder} failed: {error.strerror}. Set TMPDIR to a larger disk."
        ) from None
    return file.tell() == tree.size


def _failure(program: str, status: int, said: str) -> TargetError:
    if re.search("SYNTAX:|invalid option", said):
        return TargetError(f"{program} is too old to read it. Install squashfs-tools 4.5 or later.")
    if "unsupported by this version" in said:
        return TargetError(
            f"{program} lacks its root file system's compression. Install Apptainer's, or Debian's."
        )
    cause = last_line(said) or f"status {status}"
    return TargetError(
        f"the SIF file's root file system is damaged (unsquashfs: {cause}). Copy or build it again."
    )


def _node(letter: bytes, mode: int, rest: bytes) -> FileInfo:
    kind = _KINDS.get(letter, OTHER)
    if kind != FILE:
        return FileInfo(
            kind, 0, os.fsdecode(rest) if kind == LINK else "", bool(mode & 0o111), None, mode
        )
    size, offset = map(int, rest.split()[:2])
    return FileInfo(kind, size, "", bool(mode & 0o111), (offset, size), mode)


def _path(name: bytes) -> str:
    return "/" + os.fsdecode(re.sub(rb"(?s)\\(.)", rb"\1", name)).lstrip("/")
