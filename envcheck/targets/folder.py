"""A root folder. It is read in this process; to run anything in it takes bubblewrap."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from envcheck.core.facts import Facts
from envcheck.core.plan import DOCKER_PATH, Launch, Plan
from envcheck.core.tree import FolderTree, Tree, Unreadable
from envcheck.errors import TargetError
from envcheck.targets.prefix import PrefixTarget
from envcheck.targets.transport import Command, NotStarted, Progress

_SIGNS_OF_A_ROOT = ("/usr/bin", "/usr/lib", "/usr/lib64", "/usr/local", "/etc/os-release", "/bin/sh")
_FRESH = {"dev": "--dev", "proc": "--proc", "tmp": "--tmpfs"}


def is_root(tree: Tree) -> bool:
    """Whether it looks like a root file system. Raises Unreadable."""
    return any(map(tree.stat, _SIGNS_OF_A_ROOT))


class Folder(PrefixTarget):
    default_tier = "static"

    def __init__(self, name: str, launch: Launch | None = None) -> None:
        super().__init__(name, replace(launch or Launch("folder", {"PATH": DOCKER_PATH}), as_job_user=False))
        self._root = Path(name).resolve()
        try:
            looks_right = is_root(FolderTree(name))
        except Unreadable as error:
            raise TargetError(f"{name} cannot be read: {error}") from None
        if not looks_right:
            raise TargetError(
                f"{name} is a folder, but no root file system: it has none of {', '.join(_SIGNS_OF_A_ROOT)}. "
                "For an image of this name, write docker://NAME."
            )

    def _gather(self, plan: Plan, progress: Progress) -> Facts:
        return super()._gather(plan, progress) if plan.executes else self._read(plan, progress)

    @contextlib.contextmanager
    def _files(self, progress: Progress) -> Iterator[tuple[Tree, Launch]]:
        yield FolderTree(str(self._root)), self._launch

    @contextlib.contextmanager
    def _command(
        self, argv: Sequence[str], blank: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> Iterator[Command]:
        bwrap = shutil.which("bwrap")
        if bwrap is None:
            raise TargetError(
                "running anything in a root folder takes bubblewrap, and bwrap is not on PATH. "
                "Install bubblewrap, or use --tier static."
            )
        isolation = ("--unshare-net", "--unshare-pid", "--unshare-ipc", "--die-with-parent", "--cap-drop", "ALL")
        command = [bwrap, *isolation, *self._mounts(), "--remount-ro", "/", "--chdir", "/", "--", *argv]
        yield Command(command, {**self._launch.env, **dict.fromkeys(blank, ""), **(env or {})})

    def _mounts(self) -> list[str]:
        """Entry by entry, since a read-only root may have no /proc or /dev to mount on."""
        options = [word for name, option in _FRESH.items() for word in (option, f"/{name}")]
        for path in sorted(self._root.iterdir()):
            if path.name in _FRESH and not (path.name == "tmp" and any(path.glob("*"))):
                continue
            source = ("--symlink", os.readlink(path)) if path.is_symlink() else ("--ro-bind", str(path))
            options += [*source, f"/{path.name}"]
        return options

    def _check_start(self, program: str, failure: NotStarted) -> None:
        if str(failure).startswith("bwrap: ") and "execvp" not in str(failure):
            raise TargetError(f"bubblewrap cannot start a sandbox here ({failure}). Use --tier static.")
