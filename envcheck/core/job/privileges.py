"""Tells whether no-new-privileges could change what a job does.

That flag stops setuid programs such as sudo.
"""

from __future__ import annotations

import contextlib
import os
import stat
from typing import Iterator

from envcheck.core.filesystem import DirectoryFileSystem
from envcheck.core.job.entrypoint import read_wrapper
from envcheck.core.plan import Launch

# Base images have these for logins and desktops. Any other privileged program was added to be used.
_BASE_IMAGE_PROGRAMS = frozenset(
    """
    arping bsd-write chage chfn chsh clockdiff crontab dbus-daemon-launch-helper dotlockfile expiry
    fusermount fusermount3 gpasswd mount newgidmap newgrp newuidmap pam_extrausers_chkpwd
    pam_timestamp_check passwd ping polkit-agent-helper-1 ssh-agent ssh-keysign su umount
    unix_chkpwd userhelper utempter wall write write.ul
    """.split()  # noqa: SIM905
)
# These hold most of an image's files, and no setuid program.
_SKIPPED_DIRECTORIES = frozenset(
    ("site-packages", "dist-packages", "__pycache__", "node_modules", "include", "share")
)


def may_gain_privileges(launch: Launch) -> bool:
    """Return whether the job, or its ENTRYPOINT, may rely on a setuid program.

    Call it inside the container.
    """
    is_root = os.geteuid() == 0
    switches_user = read_wrapper(DirectoryFileSystem("/"), launch).switches_user

    if is_root and not switches_user:
        return False
    if switches_user and not is_root:
        return True
    return any(name not in _BASE_IMAGE_PROGRAMS for name in _find_privileged_programs())


def _find_privileged_programs() -> Iterator[str]:
    """Yield the names of privileged programs. Mounted file systems are not searched."""
    device = os.stat("/").st_dev
    directories = ["/"]

    while directories:
        with contextlib.suppress(OSError), os.scandir(directories.pop()) as entries:
            for entry in entries:
                if entry.name in _SKIPPED_DIRECTORIES:
                    continue

                status = entry.stat(follow_symlinks=False)
                if stat.S_ISDIR(status.st_mode) and status.st_dev == device:
                    directories.append(entry.path)
                elif _is_privileged_program(entry.path, status.st_mode):
                    yield entry.name


def _is_privileged_program(path: str, mode: int) -> bool:
    """Return whether a file is a program that is setuid or setgid, or has capabilities."""
    if not stat.S_ISREG(mode) or not mode & 0o111:
        return False
    if mode & (stat.S_ISUID | stat.S_ISGID):
        return True

    try:
        return "security.capability" in os.listxattr(path)
    except OSError:  # the file system has no attributes
        return False
