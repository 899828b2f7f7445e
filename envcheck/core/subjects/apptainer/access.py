"""Whether a user who owns nothing in the image, and shares no group with it, gets at what the job needs."""

from __future__ import annotations

import contextlib
import functools
import posixpath
import stat
from dataclasses import replace
from typing import Iterator

from envcheck.core.facts.apptainer import Barrier
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.filesystem import DIRECTORY, LINK, MAX_LINKS, Unreadable, within
from envcheck.core.subjects.apptainer.data import HOST_FOLDERS
from envcheck.core.subjects.context import CollectorContext

READ, ENTER = stat.S_IROTH, stat.S_IXOTH
MAX_KEPT = 50


class Access:
    def __init__(self, collector: CollectorContext, env: dict[str, str]) -> None:
        self.unseen: dict[str, str] = {}
        self._collector = collector
        self._tree = collector.context.tree
        self._lstat = functools.lru_cache(maxsize=256)(
            self._tree.lstat
        )  # every walk passes the same folders
        moves = (
            env.get("HOME")
            and not env.get("PYTHONUSERBASE")
            and collector.context.launch.apptainer is None
        )
        self._user_base = posixpath.join(env["HOME"], ".local/lib") if moves else None
        self._known: dict[tuple[str, int], Barrier | None] = {}

    def barriers(self) -> tuple[Barrier, ...]:
        found: dict[str, Barrier] = {}
        for entry in self._collector.entries:
            for path, rights in self._needs(entry) if entry.kind != "installed" else ():
                barrier = self._barrier(path, rights)
                if barrier is not None and (barrier.path in found or len(found) < MAX_KEPT):
                    first = found.setdefault(barrier.path, replace(barrier, file=path))
                    found[barrier.path] = replace(
                        first, by=tuple(dict.fromkeys((*first.by, entry.label)))
                    )
        return tuple(found.values())

    def _needs(self, entry: EntryPoint) -> Iterator[tuple[str, int]]:
        """Each path, as the job names it, and the rights that it takes."""
        if entry.path is None:
            return
        if entry.kind in ("interpreter", "command"):
            yield entry.path, ENTER
        else:
            yield from ((path, READ) for path in self._modules(entry.path))
        yield from ((path, READ) for path in entry.files)
        for library in entry.libraries:
            if (
                library.copy.folder.startswith("/")
                and "$" not in library.copy.folder
                and "/" not in library.name
            ):
                yield posixpath.join(library.copy.folder, library.name), READ
            yield library.copy.path, READ
        site = self._collector.site
        if site and entry.kind == "interpreter" and site.python.stdlib:
            yield site.python.stdlib, READ
            yield site.python.stdlib + "/os.py", READ
        elif site and entry.kind == "import":
            yield from ((folder, READ) for folder in site.folders if within(entry.path, folder))

    def _modules(self, path: str) -> list[str]:
        """Python lists a folder to import from it. Of a package's modules, those beside its __init__ count."""
        folder, name = posixpath.split(path)
        with contextlib.suppress(Unreadable):  # which the walk to the folder meets again
            if name == "__init__.py":
                return [path, folder, *self._tree.glob(folder, "*.py")]
        return [path, folder]

    def _barrier(self, path: str, rights: int) -> Barrier | None:
        if (path, rights) not in self._known:
            self._known[path, rights] = None
            try:
                if self._tree.real(path) is not None:
                    self._known[path, rights] = self._walk(path, rights)
            except Unreadable as error:
                self._miss(error.path, error.reason)
        return self._known[path, rights]

    def _walk(self, path: str, rights: int) -> Barrier | None:
        """As the kernel does: the folders that a link leads through count too."""
        if self._user_base and within(path, self._user_base):
            return Barrier(posixpath.dirname(self._user_base), "home", path)
        folder, names, links = "/", path.split("/")[::-1], 0
        while names and links <= MAX_LINKS:
            here = posixpath.normpath(posixpath.join(folder, names.pop()))
            node = self._lstat(here)
            if node is None:
                break
            if node.kind == LINK:
                folder, links = "/" if node.target.startswith("/") else folder, links + 1
                names += node.target.split("/")[::-1]
                continue
            wanted = (ENTER if node.kind == DIRECTORY else 0) | (0 if names else rights)
            if here in HOST_FOLDERS:
                return Barrier(here, "covered", path)
            if node.mode is None:
                self._miss(here, "its mode is not known")
            elif (
                node.mode & wanted != wanted and here != "/"
            ):  # the root's own mode is the builder's to set
                return Barrier(here, "closed", path, mode=node.mode)
            folder = here
        return None

    def _miss(self, path: str, reason: str) -> None:
        if path != "/" and len(self.unseen) < MAX_KEPT:
            self.unseen[path] = reason
