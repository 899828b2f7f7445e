"""What every collector shares: the files, the job's settings, and the list of what could not be looked at."""

from __future__ import annotations

import contextlib
import posixpath
from typing import Callable, Iterator

from envcheck.core.facts.target import Gap, GapTopic
from envcheck.core.filesystem import FileSystem, Unreadable, absolute
from envcheck.core.formats.elf import ElfError
from envcheck.core.loader.binaries import Binaries, Binary
from envcheck.core.loader.search import Search
from envcheck.core.plan import Launch, Plan

_SYSTEM_PROGRAMS = ("/bin/sh", "/usr/bin/env", "/bin/ls")
_LOADERS = ("lib64/ld*.so.*", "lib/ld*.so.*")


class TargetContext:
    def __init__(
        self, tree: FileSystem, launch: Launch, plan: Plan, progress: Callable[[str], None]
    ) -> None:
        self.tree = tree
        self.launch = launch
        self.env = launch.env
        self.plan = plan
        self.progress = progress
        self.binaries = Binaries(tree)
        self.gaps: list[Gap] = []
        self._searches: dict[tuple[Binary | None, str], Search] = {}

    def miss(self, topic: GapTopic, subject: str, reason: str) -> None:
        gap = Gap(topic, subject, reason)
        if gap not in self.gaps:
            self.gaps.append(gap)

    @contextlib.contextmanager
    def looking(self, topic: GapTopic, subject: str = "") -> Iterator[None]:
        """Turns a file that cannot be read into a gap, so that it costs one finding and not the run."""
        try:
            yield
        except Unreadable as error:
            self.miss(topic, error.path, error.reason)
        except ElfError as error:
            self.miss(topic, subject, str(error))

    def path_folders(self) -> list[str]:
        return [
            absolute(folder, self.launch.workdir) for folder in self.env.get("PATH", "").split(":")
        ]

    def which(self, name: str, folders: list[str] | None = None) -> str | None:
        """As execvp finds a program. Raises Unreadable only for a folder that the job itself could enter."""
        if "/" in name:
            folders, name = [""], absolute(name, self.launch.workdir)
        for folder in self.path_folders() if folders is None else folders:
            path = posixpath.join(folder, name)
            try:
                node = self.tree.stat(path)
                if node is not None and node.executable and self.tree.is_file(path):
                    return path
            except Unreadable:
                if not self.launch.as_job_user:
                    raise
        return None

    def shebang(self, path: str) -> list[str]:
        """The command that a script's first line names, through `env`; empty if it is no script."""
        with self.tree.open(path) as blob:
            line = blob.read(0, 512).partition(b"\n")[0]
        words = (
            line[2:].decode("utf-8", "surrogateescape").split() if line.startswith(b"#!") else []
        )
        if words and posixpath.basename(words[0]) == "env":
            return [word for word in words[1:] if not word.startswith("-") and "=" not in word]
        return words

    def search_for(self, program: Binary | None) -> Search:
        """The search that a program's own loader makes; the system's, for None."""
        loader = (
            self.binaries.get(program.elf.interpreter)
            if program and program.elf.interpreter
            else None
        )
        if program is None:
            loader = self._system_loader()
        witness = program or loader
        key = (loader, witness.machine if witness else "x86_64")
        if key not in self._searches:
            self._searches[key] = Search(self.binaries, *key, self.env, self.launch.workdir)
        return self._searches[key]

    def _system_loader(self) -> Binary | None:
        programs = filter(None, map(self.binaries.get, _SYSTEM_PROGRAMS))
        paths = [program.elf.interpreter for program in programs if program.elf.interpreter]
        with self.looking("libraries"):
            paths += [path for pattern in _LOADERS for path in self.tree.glob("/", pattern)]
        return next(filter(None, map(self.binaries.get, paths)), None)
