"""Every shared library on the target, by name, from one walk over its directories."""

from __future__ import annotations

import posixpath
import time

from envcheck.core.context import TargetContext
from envcheck.core.filesystem import DIRECTORY, Unreadable, is_within
from envcheck.core.formats.sonames import stem

SOFTWARE_DIRECTORIES = ("/usr/lib", "/usr/lib64", "/lib", "/lib64", "/usr/local", "/opt")

# Seconds for the walk over a live system. A node's /opt may be a whole site's software, on a
# network file system.
LIVE_WALK_TIMEOUT = 30.0

# Caches, sources and cross-compilers' roots, whose libraries no job loads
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


class Inventory:
    """The paths of the libraries in the directories that have been added so far."""

    def __init__(self, context: TargetContext) -> None:
        self._context = context
        self._tree = context.tree
        self._walked: set[str] = set()
        self._known_paths: set[str] = set()
        self._by_stem: dict[str, list[str]] = {}
        self._by_name: dict[str, list[str]] = {}
        self._by_ancestor: dict[str, list[str]] = {}  # under each directory above it

        self.paths: list[str] = []  # their directories have no links, but the files may be links
        self.site_directories: list[str] = []  # every Python's site-packages

    def add(self, folder: str, deep: bool = True) -> None:
        """Add a directory that the job uses. Any part of it that cannot be read leaves a gap."""
        with self._context.gap_on_error("libraries"):
            real_path = self._tree.realpath(folder)
            if real_path is not None:
                self._walk(real_path, deep=deep, is_used_by_job=True)

    def add_remaining_directories(self) -> None:
        """Add all of an image. A live system has data mounted too, so add only its software."""
        directories: tuple[str, ...] = ("/",)
        deadline = None
        if not self._context.launch.at_rest:
            directories = SOFTWARE_DIRECTORIES
            deadline = time.monotonic() + LIVE_WALK_TIMEOUT

        for directory in directories:
            with self._context.gap_on_error("libraries"):
                real_path = self._tree.realpath(directory)
                if real_path is None:
                    continue

                finished = self._walk(real_path, deep=True, is_used_by_job=False, deadline=deadline)
                if not finished:
                    reason = f"the search did not finish in {LIVE_WALK_TIMEOUT:.0f} s"
                    self._context.add_gap("libraries", directory, reason)

    def find_by_stem(self, name: str) -> list[str]:
        """Return the paths of the libraries whose name up to ".so" is this, such as "libnccl"."""
        return self._by_stem.get(name, [])

    def find_by_name(self, name: str) -> list[str]:
        """Return the paths of the libraries with exactly this file name."""
        return list(self._by_name.get(name, ()))

    def find_under(self, folder: str) -> list[str]:
        """Return the paths of the libraries at any depth below a directory."""
        return list(self._by_ancestor.get(folder.rstrip("/"), ()))

    def _walk(
        self, top: str, *, deep: bool, is_used_by_job: bool, deadline: float | None = None
    ) -> bool:
        """Add the libraries of a directory, and return whether that ended before the deadline."""
        waiting = [top]
        while waiting:
            if deadline is not None and time.monotonic() > deadline:
                return False

            directory = waiting.pop()
            if directory in self._walked:
                continue

            entries = self._list_directory(directory, is_used_by_job)
            if directory.endswith("/pkgs") and "urls.txt" in entries:
                continue  # conda's cache, which may also be in ~/.conda or on its own

            self._add_libraries(directory, entries)
            if deep:
                self._walked.add(directory)
                waiting += _list_subdirectories(directory, entries)
                if directory.endswith(("/site-packages", "/dist-packages")):
                    self.site_directories.append(directory)

        return True

    def _list_directory(self, directory: str, is_used_by_job: bool) -> dict[str, str]:
        try:
            return self._tree.entries(directory)
        except Unreadable as error:
            if is_used_by_job or self._may_hide_software(directory):
                self._context.add_gap("libraries", directory, error.reason)
            return {}

    def _may_hide_software(self, unreadable_directory: str) -> bool:
        # What the job's own user may not enter, off its search paths, holds nothing for the job.
        if self._context.launch.as_job_user:
            return False
        return any(is_within(unreadable_directory, top) for top in SOFTWARE_DIRECTORIES)

    def _add_libraries(self, directory: str, entries: dict[str, str]) -> None:
        for name, kind in entries.items():
            if ".so" not in name or kind == DIRECTORY:
                continue

            path = posixpath.join(directory, name)
            if stem(path) and path not in self._known_paths:
                self._add_library(path)

    def _add_library(self, path: str) -> None:
        self.paths.append(path)
        self._known_paths.add(path)
        self._by_stem.setdefault(stem(path), []).append(path)
        self._by_name.setdefault(posixpath.basename(path), []).append(path)

        ancestor = path
        while ancestor:  # the root is ""
            ancestor = ancestor.rpartition("/")[0]
            self._by_ancestor.setdefault(ancestor, []).append(path)


def _list_subdirectories(directory: str, entries: dict[str, str]) -> list[str]:
    """Return the subdirectories that may hold a library which a job loads."""
    is_conda_prefix = "conda-meta" in entries or "envs" in entries

    subdirectories = []
    for name, kind in entries.items():
        if kind != DIRECTORY or name in _SKIPPED_NAMES:
            continue
        if is_conda_prefix and name == "pkgs":
            continue

        path = posixpath.join(directory, name)
        if path not in _SKIPPED_PATHS:
            subdirectories.append(path)

    return subdirectories
