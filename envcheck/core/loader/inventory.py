"""Every shared library on the target, by name, from one walk over its folders."""

from __future__ import annotations

import posixpath
import time

from envcheck.core.context import TargetContext
from envcheck.core.filesystem import DIRECTORY, Unreadable, within
from envcheck.core.formats.sonames import stem

SOFTWARE = ("/usr/lib", "/usr/lib64", "/lib", "/lib64", "/usr/local", "/opt")
# Caches, sources and cross-compilers' roots, whose libraries no job loads.
_SKIPPED_NAMES = frozenset(
    (
        "__pycache__",
        ".cache",
        ".git",
        ".conda-pkgs",
        "conda-meta",
        "include",
        "node_modules",
        "sysroot",
    )
)
_SKIPPED_PATHS = frozenset(
    ("/proc", "/sys", "/dev", "/run", "/var/cache", "/var/lib", "/usr/share", "/usr/src")
)
LIVE_SECONDS = 30.0  # a node's /opt may be a whole site's software, on a network file system


class Inventory:
    def __init__(self, context: TargetContext) -> None:
        self._context = context
        self._tree = context.tree
        self._walked: set[str] = set()
        self.paths: list[str] = []  # in folders without links; the files themselves may be links
        self.sites: list[str] = []  # every Python's site-packages
        self._by_stem: dict[str, list[str]] = {}

    def add(self, folder: str, deep: bool = True) -> None:
        """A folder that the job uses, so that not seeing into it is a gap."""
        with self._context.looking("libraries"):
            real = self._tree.real(folder)
            if real is not None:
                self._walk(real, deep, None)

    def add_the_rest(self) -> None:
        """All of an image. On a live system, where data is mounted too, only where software is installed."""
        at_rest = self._context.launch.at_rest
        deadline = None if at_rest else time.monotonic() + LIVE_SECONDS
        for folder in ("/",) if at_rest else SOFTWARE:
            with self._context.looking("libraries"):
                real = self._tree.real(folder)
                if real is not None and not self._walk(real, True, deadline, used=False):
                    self._context.miss(
                        "libraries", folder, f"not searched to the end in {LIVE_SECONDS:.0f} s"
                    )

    def of_stem(self, name: str) -> list[str]:
        return self._by_stem.get(name, [])

    def named(self, name: str) -> list[str]:
        return [path for path in self.of_stem(stem(name)) if posixpath.basename(path) == name]

    def under(self, folder: str) -> list[str]:
        return [path for path in self.paths if within(path, folder)]

    def _walk(self, top: str, deep: bool, deadline: float | None, used: bool = True) -> bool:
        waiting = [top]
        while waiting:
            if deadline is not None and time.monotonic() > deadline:
                return False
            folder = waiting.pop()
            if folder in self._walked:
                continue
            entries = self._entries(folder, used)
            if (
                folder.endswith("/pkgs") and "urls.txt" in entries
            ):  # conda's cache, also in ~/.conda or on its own
                continue
            if deep:
                self._walked.add(folder)
            if deep and folder.endswith(("/site-packages", "/dist-packages")):
                self.sites.append(folder)
            is_conda = "conda-meta" in entries or "envs" in entries
            for name, kind in entries.items():
                if kind != DIRECTORY:
                    if ".so" in name:
                        self._note(posixpath.join(folder, name))
                elif deep and name not in _SKIPPED_NAMES and not (is_conda and name == "pkgs"):
                    path = posixpath.join(folder, name)
                    waiting += [] if path in _SKIPPED_PATHS else [path]
        return True

    def _entries(self, folder: str, used: bool) -> dict[str, str]:
        try:
            return self._tree.entries(folder)
        except Unreadable as error:
            # What the job's own user may not enter, off its search paths, holds nothing for the job.
            if used or (
                not self._context.launch.as_job_user
                and any(within(folder, top) for top in SOFTWARE)
            ):
                self._context.miss("libraries", folder, error.reason)
            return {}

    def _note(self, path: str) -> None:
        name = stem(path)
        if name and path not in self._by_stem.setdefault(name, []):
            self._by_stem[name].append(path)
            self.paths.append(path)
