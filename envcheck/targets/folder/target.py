"""A root folder. It is read in this process; to run anything in it takes bubblewrap."""

from __future__ import annotations

import contextlib
import os
import posixpath
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from envcheck.core.facts.target import Facts
from envcheck.core.filesystem import DirectoryFileSystem, FileSystem, Unreadable
from envcheck.core.plan import DOCKER_PATH, Launch, Plan
from envcheck.errors import TargetError
from envcheck.model.progress import Progress
from envcheck.targets.accounts import find_account
from envcheck.targets.folder.bubblewrap import Bubblewrap
from envcheck.targets.transport.collector import Command, NotStarted
from envcheck.targets.transport.prefix import PrefixTarget, TryAgain

_SIGNS_OF_A_ROOT = (
    "/usr/bin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local",
    "/etc/os-release",
    "/bin/sh",
)


def is_root(tree: FileSystem) -> bool:
    """Whether it looks like a root file system. Raises Unreadable."""
    return any(map(tree.stat, _SIGNS_OF_A_ROOT))


class Folder(PrefixTarget):
    default_tier = "static"

    def __init__(self, name: str, launch: Launch | None = None) -> None:
        super().__init__(
            name, replace(launch or Launch("folder", {"PATH": DOCKER_PATH}), as_job_user=False)
        )
        self._root = Path(name).resolve()
        self._sandbox: Bubblewrap | None = None
        self._home = "/"
        try:
            looks_right = is_root(DirectoryFileSystem(name))
        except Unreadable as error:
            raise TargetError(f"{name} cannot be read: {error}") from None
        if not looks_right:
            raise TargetError(
                f"{name} is a folder, but no root file system: it has none of {', '.join(_SIGNS_OF_A_ROOT)}. "
                "For an image of this name, write docker://NAME."
            )

    def _gather(self, plan: Plan, progress: Progress) -> Facts:
        if not plan.executes:
            return self._read(plan, progress)
        self._home = self._find_home(plan)
        return super()._gather(plan, progress)

    def _run(self, argv: list[str], plan: Plan, input: str) -> subprocess.CompletedProcess[str]:
        self._home = self._find_home(plan)
        return super()._run(argv, plan, input)

    def _find_home(self, plan: Plan) -> str:
        """Return the job's HOME: the one that is set, or else root's if this user may enter it."""
        given = {**self._launch.env, **plan.env}.get("HOME", "")
        if given.startswith("/"):
            return posixpath.normpath(given)

        try:
            home = find_account(DirectoryFileSystem(str(self._root)), "").home
        except Unreadable:
            return "/tmp"

        home = posixpath.normpath(posixpath.join("/", home))
        outside = self._root / home.lstrip("/")
        is_closed = os.path.exists(outside) and not os.access(outside, os.R_OK | os.X_OK)
        return "/tmp" if is_closed else home

    @contextlib.contextmanager
    def _files(self, progress: Progress) -> Iterator[tuple[FileSystem, Launch]]:
        yield DirectoryFileSystem(str(self._root)), self._launch

    def _command(
        self, argv: Sequence[str], blank: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> contextlib.AbstractContextManager[Command]:
        self._sandbox = self._sandbox or Bubblewrap(self._root)
        variables = {
            "HOME": self._home,
            **self._launch.env,
            **dict.fromkeys(blank, ""),
            **(env or {}),
        }
        return self._sandbox.command(argv, variables, self._home)

    def _check_start(self, program: str, failure: NotStarted) -> None:
        if not str(failure).startswith("bwrap: ") or "execvp" in str(failure):
            return

        if (
            self._sandbox and self._sandbox.uses_overlay
        ):  # not every kernel and file system allows one
            self._sandbox.uses_overlay = False
            raise TryAgain
        raise TargetError(f"bubblewrap cannot start a sandbox here ({failure}). Use --tier static.")
