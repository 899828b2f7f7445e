"""Whether another user can get at the files that the job needs.

That user owns nothing in the image, and shares no group with it.
"""

from __future__ import annotations

import contextlib
import functools
import posixpath
import stat
from dataclasses import replace
from typing import Iterator

from envcheck.core.facts.apptainer import Barrier
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.filesystem import DIRECTORY, LINK, MAX_LINKS, Unreadable, is_within
from envcheck.core.subjects.apptainer.data import HOST_MOUNTED_DIRECTORIES
from envcheck.core.subjects.context import CollectorContext

READ = stat.S_IROTH
EXECUTE = stat.S_IXOTH
MAX_REPORTED = 50


class AccessChecker:
    """Finds the files and directories that keep another user from what the entry points need."""

    def __init__(self, collector: CollectorContext, env: dict[str, str]) -> None:
        self.unseen: dict[str, str] = {}  # the paths that could not be checked, with the reason
        self._collector = collector
        self._tree = collector.context.tree
        self._barrier_cache: dict[tuple[str, int], Barrier | None] = {}

        # Every walk passes the same directories.
        self._lstat = functools.lru_cache(maxsize=256)(self._tree.lstat)

        # Under Apptainer, HOME is the caller's, and Python's user site moves with it.
        self._user_site_root: str | None = None
        is_apptainer_image = collector.context.launch.apptainer is not None
        if env.get("HOME") and not env.get("PYTHONUSERBASE") and not is_apptainer_image:
            self._user_site_root = posixpath.join(env["HOME"], ".local/lib")

    def find_barriers(self) -> tuple[Barrier, ...]:
        """Return each barrier once, with the first file behind it and the entry points it stops."""
        barriers: dict[str, Barrier] = {}
        labels: dict[str, list[str]] = {}  # of the entry points that each barrier stops

        for entry in self._collector.entries:
            if entry.kind == "installed":
                continue

            for path, permissions in self._required_access(entry):
                barrier = self._find_barrier(path, permissions)
                if barrier is None:
                    continue
                if barrier.path not in barriers and len(barriers) >= MAX_REPORTED:
                    continue

                barriers.setdefault(barrier.path, replace(barrier, file=path))
                labels.setdefault(barrier.path, []).append(entry.label)

        return tuple(
            replace(barrier, by=tuple(dict.fromkeys(labels[barrier.path])))
            for barrier in barriers.values()
        )

    def find_file_barriers(self) -> dict[str, Barrier]:
        """Return the barrier above each match of the matrix's [files] that has one."""
        barriers = {}
        for search in self._collector.files.values():
            for path in search.matches:
                barrier = self._find_barrier(path, permissions=0)
                # A directory that is itself closed or covered still exists for the job.
                if barrier and barrier.path != self._tree.realpath(path):
                    barriers[path] = barrier

        return barriers

    def _required_access(self, entry: EntryPoint) -> Iterator[tuple[str, int]]:
        """Yield each path, as the job names it, with the permissions that the job needs on it."""
        if entry.path is None:
            return

        if entry.kind in ("interpreter", "command"):
            yield entry.path, EXECUTE
        else:
            for path in self._list_import_paths(entry.path):
                yield path, READ

        for path in entry.files:
            yield path, READ

        for library in entry.libraries:
            directory = library.copy.folder
            if directory.startswith("/") and "$" not in directory and "/" not in library.name:
                yield posixpath.join(directory, library.name), READ
            yield library.copy.path, READ

        environment = self._collector.python_environment
        if environment is None:
            return

        if entry.kind == "interpreter" and environment.python.stdlib:
            yield environment.python.stdlib, READ
            yield environment.python.stdlib + "/os.py", READ
        elif entry.kind == "import":
            for directory in environment.directories:
                if is_within(entry.path, directory):
                    yield directory, READ

    def _list_import_paths(self, module_path: str) -> list[str]:
        """Return what Python reads to import a module.

        It lists the directory too. Of a package's modules, those beside its __init__ count.
        """
        directory, name = posixpath.split(module_path)
        paths = [module_path, directory]

        if name == "__init__.py":
            with contextlib.suppress(Unreadable):  # the walk to the directory meets it again
                paths += self._tree.glob(directory, "*.py")
        return paths

    def _find_barrier(self, path: str, permissions: int) -> Barrier | None:
        key = (path, permissions)
        if key not in self._barrier_cache:
            self._barrier_cache[key] = None
            try:
                if self._tree.realpath(path) is not None:
                    self._barrier_cache[key] = self._walk_path(path, permissions)
            except Unreadable as error:
                self._record_unseen(error.path, error.reason)

        return self._barrier_cache[key]

    def _walk_path(self, path: str, permissions: int) -> Barrier | None:
        """Return the first barrier on the way to a file.

        As in the kernel, the directories that a link leads through count too.
        """
        if self._user_site_root and is_within(path, self._user_site_root):
            return Barrier(posixpath.dirname(self._user_site_root), "home", path)

        directory = "/"
        remaining = path.split("/")[::-1]  # the next name is last
        link_count = 0

        while remaining and link_count <= MAX_LINKS:
            current = posixpath.normpath(posixpath.join(directory, remaining.pop()))
            node = self._lstat(current)
            if node is None:
                break

            if node.kind == LINK:
                link_count += 1
                remaining += node.target.split("/")[::-1]
                if node.target.startswith("/"):
                    directory = "/"
                continue

            if current in HOST_MOUNTED_DIRECTORIES:
                return Barrier(current, "covered", path)

            required = 0 if remaining else permissions
            if node.kind == DIRECTORY:
                required |= EXECUTE

            if node.mode is None:
                self._record_unseen(current, "its mode is not known")
            elif node.mode & required != required and current != "/":  # the builder sets the root's
                return Barrier(current, "closed", path, mode=node.mode)
            directory = current

        return None

    def _record_unseen(self, path: str, reason: str) -> None:
        if path != "/" and len(self.unseen) < MAX_REPORTED:
            self.unseen[path] = reason
