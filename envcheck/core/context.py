"""The state that all collectors share while they examine one target."""

from __future__ import annotations

import contextlib
import posixpath
from typing import Callable, Iterator

from envcheck.core.facts.job import Job
from envcheck.core.facts.target import Gap, GapTopic
from envcheck.core.filesystem import FileSystem, Unreadable, absolute_path
from envcheck.core.formats.elf import ElfError
from envcheck.core.job_statements import JobStatements
from envcheck.core.loader.binaries import Binaries, Binary
from envcheck.core.loader.search import Search
from envcheck.core.plan import Launch, Plan

# The system's loader is the one that these programs name, or else a file of these patterns.
_SYSTEM_PROGRAMS = ("/bin/sh", "/usr/bin/env", "/bin/ls")
_LOADER_PATTERNS = ("lib64/ld*.so.*", "lib/ld*.so.*")

_MAX_SHEBANG = 512  # bytes


class TargetContext:
    """A target's files, the job's settings, and the list of what could not be looked at."""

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
        self._known_gaps: set[Gap] = set()
        self.job = Job()  # filled in as its command and its application are read
        self.statements = JobStatements()
        self._searches: dict[tuple[Binary | None, str], Search] = {}  # by loader and machine

    def add_gap(self, topic: GapTopic, subject: str, reason: str) -> None:
        """Record that something could not be looked at."""
        gap = Gap(topic, subject, reason)
        if gap not in self._known_gaps:
            self._known_gaps.add(gap)
            self.gaps.append(gap)

    @contextlib.contextmanager
    def gap_on_error(self, topic: GapTopic, subject: str = "") -> Iterator[None]:
        """Leave the block and record a gap if a file cannot be read.

        Such a file then costs one finding, and not the whole run.
        """
        try:
            yield
        except Unreadable as error:
            self.add_gap(topic, error.path, error.reason)
        except ElfError as error:
            self.add_gap(topic, subject, str(error))

    def path_directories(self) -> list[str]:
        """Return the directories on the job's PATH, as absolute paths."""
        directories = self.env.get("PATH", "").split(":")
        return [absolute_path(directory, self.launch.workdir) for directory in directories]

    def which(self, name: str, folders: list[str] | None = None) -> str | None:
        """Return the program that execvp would find, on PATH or in the given directories.

        Raise Unreadable only for a directory that the job itself might be able to enter.
        """
        if "/" in name:
            candidates = [absolute_path(name, self.launch.workdir)]
        else:
            directories = self.path_directories() if folders is None else folders
            candidates = [posixpath.join(directory, name) for directory in directories]

        for path in candidates:
            try:
                info = self.tree.stat(path)
                if info is not None and info.executable and self.tree.is_file(path):
                    return path
            except Unreadable:
                if not self.launch.as_job_user:
                    raise

        return None

    def read_shebang(self, path: str) -> list[str]:
        """Return the command on a script's first line, without `env`, or [] if it is no script."""
        with self.tree.open(path) as blob:
            first_line = blob.read(0, _MAX_SHEBANG).partition(b"\n")[0]

        if not first_line.startswith(b"#!"):
            return []

        words = first_line[2:].decode("utf-8", "surrogateescape").split()
        if words and posixpath.basename(words[0]) == "env":
            return [word for word in words[1:] if not word.startswith("-") and "=" not in word]
        return words

    def search_for(self, program: Binary | None) -> Search:
        """Return the library search of a program's loader, or of the system's loader for None."""
        loader = self._find_loader(program)
        binary = program or loader
        machine = binary.machine if binary else "x86_64"

        if (loader, machine) not in self._searches:
            self._searches[loader, machine] = Search(
                binaries=self.binaries,
                loader=loader,
                machine=machine,
                env=self.env,
                workdir=self.launch.workdir,
            )
        return self._searches[loader, machine]

    def _find_loader(self, program: Binary | None) -> Binary | None:
        if program is None:
            return self._find_system_loader()
        if program.elf.interpreter:
            return self.binaries.get(program.elf.interpreter)
        return None

    def _find_system_loader(self) -> Binary | None:
        candidates = []
        for path in _SYSTEM_PROGRAMS:
            program = self.binaries.get(path)
            if program and program.elf.interpreter:
                candidates.append(program.elf.interpreter)

        with self.gap_on_error("libraries"):
            candidates += [
                path for pattern in _LOADER_PATTERNS for path in self.tree.glob("/", pattern)
            ]

        for path in candidates:
            loader = self.binaries.get(path)
            if loader:
                return loader
        return None
