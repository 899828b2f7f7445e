"""What the readers of MPI, UCX and hwloc share."""

from __future__ import annotations

import posixpath
import re
from typing import Callable, Iterable, Mapping, Sequence

from envcheck.core.context import Survey
from envcheck.core.facts.mpi import Plugin, Setting
from envcheck.core.filesystem import Unreadable
from envcheck.core.formats.sonames import stem
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.process import Mapped
from envcheck.core.loader.simulation import Replay
from envcheck.core.process.child import run_child
from envcheck.core.redaction import redact
from envcheck.core.subjects.context import Scene

TOOL_SECONDS = 30.0
# Debian keeps part of each MPI in a folder of its own, and Intel one build for each use.
_BELOW_PREFIX = re.compile(r"/(bin(64)?(/\.bin)?|lib(64)?(/\w+-linux-gnu(/\w+/lib)?|/release\w*|/debug\w*)?)$")


class Loaded:
    """A library in the process of the first entry point that loads it, or else in the job's Python."""

    def __init__(self, scene: Scene, binary: Binary, host: Replay | None = None) -> None:
        users = (use.replay for use in scene.uses(stem(binary.path)) if use.library.binary is binary)
        self.binary = binary
        self.replay = (host or next(users, scene.default)).fork()
        self.replay.open(binary.path, share=True)
        self.mapped = self.replay.process.by_name.get(binary.path)

    def needs(self, name: str) -> Mapped | None:
        """A library that it loads, directly or not."""
        closure = self.mapped.closure() if self.mapped else []
        return next((mapped for mapped in closure if stem(mapped.binary.path) == name), None)

    def plugin(self, path: str, excluded: Setting | None = None) -> Plugin:
        attempt = self.replay.fork()
        attempt.open(path)
        return Plugin(path, tuple(attempt.problems), excluded)


def loaded_by(scene: Scene, path: str) -> tuple[str, ...]:
    return tuple(entry.label for entry in scene.entries if any(each.copy.path == path for each in entry.libraries))


def native(scene: Scene, paths: Iterable[str]) -> list[Binary]:
    """The libraries among these files that the job's loader could take, each once."""
    binaries = dict.fromkeys(map(scene.survey.binaries.get, paths))
    return [binary for binary in binaries if binary and binary.machine == scene.default.process.search.machine]


def by_default(scene: Scene, name: str) -> Binary | None:
    process = scene.default.process
    return next((hit.binary for hit in process.search.hits(name, process.program, process.program) if hit.binary), None)


def links(binary: Binary, stems: Sequence[str]) -> str | None:
    return next((name for name in binary.elf.needed if stem(name) in stems), None)


def prefix_of(path: str) -> str:
    return _BELOW_PREFIX.sub("", posixpath.dirname(path)) or "/"


def first_file(survey: Survey, folders: Iterable[str], name: str) -> str | None:
    return next(filter(survey.tree.is_file, (posixpath.join(folder, name) for folder in folders)), None)


def embedded(binary: Binary, pattern: str) -> str | None:
    """Group 1 of the first match in a library's constant data."""
    found = binary.search(pattern.encode())
    return found.group(1).decode("utf-8", "replace") if found else None


def home(survey: Survey) -> str:
    """An engine sets HOME from the image's accounts, so the image's own variables often lack it."""
    return survey.env.get("HOME") or account_home(survey)


def account_home(survey: Survey) -> str:
    user = survey.launch.user.partition(":")[0] or "0"
    accounts = (line.split(":") for line in (survey.tree.text("/etc/passwd") or "").splitlines())
    return next((fields[5] for fields in accounts if len(fields) > 5 and user in (fields[0], fields[2])), "/")


def variable(survey: Survey, *names: str) -> Setting | None:
    """The first of them that is set."""
    return next((Setting(name, redact(survey.env[name], survey.env)) for name in names if name in survey.env), None)


def read_settings(survey: Survey, paths: Iterable[str], parse: Callable[[str], dict[str, str]]) -> dict[str, Setting]:
    """The first file that sets a name counts. One that the job may not read sets nothing for it."""
    found: dict[str, Setting] = {}
    for path in paths:
        try:
            text = survey.tree.text(path) or ""
        except Unreadable:
            if not survey.launch.as_job_user:
                raise
            continue
        for name, value in parse(text).items():
            found.setdefault(name, Setting(name, redact(value, survey.env), path))
    return found


def run_tool(survey: Survey, argv: Sequence[str], env: Mapping[str, str] | None = None) -> str:
    """What a program answers or else prints. Empty at tier static, and if it fails: the files then decide."""
    if not survey.plan.executes:
        return ""
    timeout = min(survey.plan.timeout, TOOL_SECONDS)
    try:
        ended = run_child(argv, env={**survey.env, **(env or {})}, cwd=survey.launch.workdir, timeout=timeout)
    except OSError:
        return ""
    return (ended.answer or ended.stdout + ended.stderr).decode("utf-8", "replace") if ended.status == 0 else ""
