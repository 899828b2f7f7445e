"""What the readers of MPI, UCX and hwloc share."""

from __future__ import annotations

import posixpath
import re
from typing import Callable, Iterable, Mapping, Sequence

from envcheck.core.context import TargetContext
from envcheck.core.facts.mpi import Plugin, Setting
from envcheck.core.filesystem import Unreadable
from envcheck.core.formats.sonames import stem
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.process import Mapped
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.process.child import run_child
from envcheck.core.redaction import redact
from envcheck.core.subjects.context import CollectorContext

TOOL_SECONDS = 30.0
# Debian keeps part of each MPI in a folder of its own, and Intel one build for each use.
_BELOW_PREFIX = re.compile(
    r"/(bin(64)?(/\.bin)?|lib(64)?(/\w+-linux-gnu(/\w+/lib)?|/release\w*|/debug\w*)?)$"
)


class LoadedMpi:
    """A library in the process of the first entry point that loads it, or else in the job's Python."""

    def __init__(
        self, collector: CollectorContext, binary: Binary, host: LoadSimulation | None = None
    ) -> None:
        users = (
            use.replay for use in collector.uses(stem(binary.path)) if use.library.binary is binary
        )
        self.binary = binary
        self.replay = (host or next(users, collector.default)).fork()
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


def loaded_by(collector: CollectorContext, path: str) -> tuple[str, ...]:
    return tuple(
        entry.label
        for entry in collector.entries
        if any(each.copy.path == path for each in entry.libraries)
    )


def native(collector: CollectorContext, paths: Iterable[str]) -> list[Binary]:
    """The libraries among these files that the job's loader could take, each once."""
    binaries = dict.fromkeys(map(collector.context.binaries.get, paths))
    return [
        binary
        for binary in binaries
        if binary and binary.machine == collector.default.process.search.machine
    ]


def by_default(collector: CollectorContext, name: str) -> Binary | None:
    process = collector.default.process
    return next(
        (
            hit.binary
            for hit in process.search.hits(name, process.program, process.program)
            if hit.binary
        ),
        None,
    )


def links(binary: Binary, stems: Sequence[str]) -> str | None:
    return next((name for name in binary.elf.needed if stem(name) in stems), None)


def prefix_of(path: str) -> str:
    return _BELOW_PREFIX.sub("", posixpath.dirname(path)) or "/"


def first_file(context: TargetContext, folders: Iterable[str], name: str) -> str | None:
    return next(
        filter(context.tree.is_file, (posixpath.join(folder, name) for folder in folders)), None
    )


def embedded(binary: Binary, pattern: str) -> str | None:
    """Group 1 of the first match in a library's constant data."""
    found = binary.search(pattern.encode())
    return found.group(1).decode("utf-8", "replace") if found else None


def home(context: TargetContext) -> str:
    """An engine sets HOME from the image's accounts, so the image's own variables often lack it."""
    return context.env.get("HOME") or account_home(context)


def account_home(context: TargetContext) -> str:
    user = context.launch.user.partition(":")[0] or "0"
    accounts = (line.split(":") for line in (context.tree.text("/etc/passwd") or "").splitlines())
    return next(
        (fields[5] for fields in accounts if len(fields) > 5 and user in (fields[0], fields[2])),
        "/",
    )


def variable(context: TargetContext, *names: str) -> Setting | None:
    """The first of them that is set."""
    return next(
        (
            Setting(name, redact(context.env[name], context.env))
            for name in names
            if name in context.env
        ),
        None,
    )


def read_settings(
    context: TargetContext, paths: Iterable[str], parse: Callable[[str], dict[str, str]]
) -> dict[str, Setting]:
    """The first file that sets a name counts. One that the job may not read sets nothing for it."""
    found: dict[str, Setting] = {}
    for path in paths:
        try:
            text = context.tree.text(path) or ""
        except Unreadable:
            if not context.launch.as_job_user:
                raise
            continue
        for name, value in parse(text).items():
            found.setdefault(name, Setting(name, redact(value, context.env), path))
    return found


def run_tool(
    context: TargetContext, argv: Sequence[str], env: Mapping[str, str] | None = None
) -> str:
    """What a program answers or else prints. Empty at tier static, and if it fails: the files then decide."""
    if not context.plan.executes:
        return ""
    timeout = min(context.plan.timeout, TOOL_SECONDS)
    try:
        ended = run_child(
            argv, env={**context.env, **(env or {})}, cwd=context.launch.workdir, timeout=timeout
        )
    except OSError:
        return ""
    return (
        (ended.answer or ended.stdout + ended.stderr).decode("utf-8", "replace")
        if ended.status == 0
        else ""
    )
