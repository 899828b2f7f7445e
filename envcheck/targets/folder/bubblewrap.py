"""The bubblewrap sandbox around a root directory, in which a process may write as it could in a container.

The directory itself never changes. Where bubblewrap can mount an overlay, writes anywhere go to memory. Otherwise
the root is mounted read-only, entry by entry, and new files can be made in the places that programs write to.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import shutil
import stat
import subprocess
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from envcheck.errors import TargetError
from envcheck.targets.hosts_file import hosts_file
from envcheck.targets.transport.collector import Command

MAX_MOUNTS = 400  # bubblewrap reads the whole mount table for each one
MAX_ENTRIES = 1000  # of a directory such as /tmp, which is made writable even beyond that
_ISOLATED = (
    "--unshare-net",
    "--unshare-pid",
    "--unshare-ipc",
    "--die-with-parent",
    "--cap-drop",
    "ALL",
)
# As in a container, root may write to a directory of any mode. Red Hat's /root has 0550.
_AS_ROOT = ("--cap-add", "CAP_DAC_OVERRIDE")
_BECOME_ROOT = ("--unshare-user", "--uid", "0", "--gid", "0")
_WRITTEN_TO = ("/tmp", "/var/tmp", "/run", "/var/cache", "/var/log", "/home")
# Packages size their thread pools and caches from these, which every container has.
_MACHINE_INFORMATION = ("/sys/devices/system", "/sys/fs/cgroup")


class Bubblewrap:
    def __init__(self, root: Path) -> None:
        program = shutil.which("bwrap")
        if program is None:
            raise TargetError(
                "running anything in a root folder takes bubblewrap, and bwrap is not on PATH. "
                "Install bubblewrap, or use --tier static."
            )
        self._program = program
        self._root = root
        self.uses_overlay = "--tmp-overlay" in _usage(program) and _suits_an_overlay(root)

    @contextlib.contextmanager
    def command(self, argv: Sequence[str], env: Mapping[str, str], home: str) -> Iterator[Command]:
        """Yield a command that runs `argv` in the sandbox, with the variables `env`.

        bubblewrap reads them from a file. In its own environment, LD_PRELOAD would act on this machine, and its
        command line can be read by anyone.
        """
        with _file_holding(_as_arguments(env)) as variables, _file_holding(hosts_file()) as hosts:
            mounts = self._overlay() if self.uses_overlay else self._read_only_mounts(home)
            options = [*_ISOLATED, *self._identity(), *mounts, *self._fresh_mounts(home)]
            if _has_no_links(self._root, "/etc"):
                options += ["--ro-bind-data", str(hosts), "/etc/hosts"]
            options += ["--args", str(variables), "--chdir", "/"]
            yield Command(
                [self._program, *options, "--", *argv], env={}, descriptors=(variables, hosts)
            )

    def _identity(self) -> Sequence[str]:
        if os.geteuid() == 0:
            return _AS_ROOT
        if os.stat(self._program).st_mode & stat.S_ISUID:  # the machine may have no user namespaces
            return ()
        return (*_BECOME_ROOT, *_AS_ROOT)

    def _overlay(self) -> list[str]:
        return ["--overlay-src", str(self._root), "--tmp-overlay", "/"]

    def _fresh_mounts(self, home: str) -> list[str]:
        options = ["--dev", "/dev", "--proc", "/proc", "--ro-bind-try", "/proc/sys", "/proc/sys"]
        for directory in _MACHINE_INFORMATION:
            if _is_absent(self._root, directory):
                options += ["--ro-bind-try", directory, directory]

        for directory in ("/tmp", "/var/tmp", home):
            is_in_root = self._root.joinpath(directory.lstrip("/")).parent.is_dir()
            if _is_absent(self._root, directory) and (is_in_root or directory.startswith("/tmp/")):
                options += ["--dir", directory]
        return options

    def _read_only_mounts(self, home: str) -> list[str]:
        """Return options that make directories in memory, and mount each of their entries on them."""
        writable = [Path(path) for path in (home, *_WRITTEN_TO)]
        leading_there = {*writable, Path("/sys"), Path("/sys/devices"), Path("/sys/fs")}
        for path in writable:
            leading_there.update(path.parents)

        hosts = self._root / "etc/hosts"
        if hosts.is_symlink() or not hosts.is_file():  # there is nothing to mount ours on
            leading_there.add(Path("/etc"))

        options: list[str] = []
        room = MAX_MOUNTS
        pending = deque([Path("/")])
        while pending:
            path = pending.popleft()
            source = self._root / path.relative_to("/")
            if str(path) in ("/dev", "/proc", "/etc/hosts"):
                continue
            if source.is_symlink():
                options += ["--symlink", os.readlink(source), str(path)]
                continue

            is_essential = path in leading_there
            is_wanted = is_essential or any(map(path.is_relative_to, writable))
            names = _list_directory(source) if is_wanted else None
            if names is None or len(names) > (MAX_ENTRIES if is_essential else room):
                options += ["--ro-bind", str(source), str(path)]
                continue

            room -= len(names)
            options += self._directory(path, stat.S_IMODE(source.stat().st_mode))
            pending += [path / name for name in names]
        return options

    def _directory(self, path: Path, mode: int) -> list[str]:
        """Rules read the modes of directories. Before 0.5, bubblewrap cannot set them."""
        if "--perms" in _usage(self._program) and mode & stat.S_IWUSR:
            return ["--perms", f"{mode:04o}", "--dir", str(path)]
        return ["--dir", str(path)]


@functools.cache
def _usage(program: str) -> str:
    try:
        return subprocess.run(
            [program, "--help"], env={}, capture_output=True, text=True, errors="replace"
        ).stdout
    except OSError as error:
        raise TargetError(f"{program} could not be started: {error.strerror}") from None


def _suits_an_overlay(root: Path) -> bool:
    """An overlay hides what is mounted below the root, and lets an ordinary user change only that user's files."""
    if os.geteuid() not in (0, root.stat().st_uid):
        return False
    if not all(_has_no_links(root, path) for path in ("/dev", "/proc", "/etc/hosts")):
        return False

    mount_points = [
        line.split()[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines()
    ]
    unescaped = [
        re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), point)
        for point in mount_points
    ]
    return not any(root in Path(os.fsdecode(point)).parents for point in unescaped)


def _list_directory(path: Path) -> list[str] | None:
    """Return None for a file, and for a directory that this user may not read."""
    if not os.access(path, os.R_OK | os.X_OK):
        return None
    try:
        return sorted(os.listdir(path))
    except OSError:
        return None


def _has_no_links(root: Path, path: str) -> bool:
    """bubblewrap makes mount points before it enters the root, so a link on the way could lead out of it."""
    outside = root / path.lstrip("/")
    return os.path.realpath(outside) == str(outside)


def _is_absent(root: Path, path: str) -> bool:
    return _has_no_links(root, path) and not os.path.lexists(root / path.lstrip("/"))


def _as_arguments(env: Mapping[str, str]) -> str:
    for name, value in env.items():
        if not name or "=" in name or "\0" in name + value:
            raise TargetError(
                f"the variable {name!r} cannot be set: its name is invalid, or it holds a NUL byte."
            )
    return "".join(f"--setenv\0{name}\0{value}\0" for name, value in env.items())


@contextlib.contextmanager
def _file_holding(text: str) -> Iterator[int]:
    """Yield the descriptor of a file that has no name."""
    with tempfile.TemporaryFile() as file:
        file.write(os.fsencode(text))
        file.seek(0)
        yield file.fileno()
