"""Components that are programs on PATH."""

from __future__ import annotations

import posixpath
import re

from envcheck.core.components.spec import ComponentSpec
from envcheck.core.components.versions import VersionEvidence
from envcheck.core.context import TargetContext
from envcheck.core.facts.components import Installation
from envcheck.core.filesystem import is_within
from envcheck.core.process.child import run_child
from envcheck.core.subjects.context import CollectorContext

VERSION_TIMEOUT = 10


def find_programs(collector: CollectorContext, spec: ComponentSpec) -> tuple[Installation, ...]:
    """Return each copy of a program on PATH. The first is the default."""
    context = collector.context

    installations: list[Installation] = []
    for path in _find_on_path(context, spec.names):
        is_first = not installations
        clues = _read_versions_from_files(collector, spec, path)
        clue = clues[0] if clues else _ask_for_version(context, path)

        if clue:
            version, source = clue
            installations.append(Installation(path, version, (source,), default=is_first))
        else:
            installations.append(Installation(path, version=None, default=is_first))

    return tuple(installations)


def _find_on_path(context: TargetContext, names: tuple[str, ...]) -> list[str]:
    """Return the distinct files that these names lead to, without links."""
    real_paths = []
    for directory in context.path_directories():
        for name in names:
            path = context.which(name, [directory])
            real_path = path and context.tree.realpath(path)
            if real_path and real_path not in real_paths:
                real_paths.append(real_path)

    return real_paths


def _read_versions_from_files(
    collector: CollectorContext, spec: ComponentSpec, path: str
) -> list[VersionEvidence]:
    context = collector.context
    clues = []

    package = collector.packages.find_owner(path, spec.packages)
    if package:
        clues.append((package.version, f"{package.manager} package {package.name}"))

    environment = collector.python_environment
    if environment and context.read_shebang(path):
        python = environment.python
        if is_within(path, python.venv or python.prefix):
            for distribution in environment.distributions.installed:
                if distribution.name == spec.name:
                    clues.append((distribution.version, f"pip package {distribution.name}"))

    prefix = posixpath.dirname(posixpath.dirname(path))
    for directory in context.tree.glob(prefix, f"share/{spec.name}-[0-9]*"):
        version = directory.rpartition("-")[2]
        clues.append((version, f"directory {posixpath.basename(directory)}"))

    return clues


def _ask_for_version(context: TargetContext, path: str) -> VersionEvidence | None:
    if not context.plan.executes:
        return None

    timeout = min(context.plan.timeout, VERSION_TIMEOUT)
    try:
        ended = run_child([path, "--version"], env=context.env, cwd="/", timeout=timeout)
    except OSError:
        return None

    match = re.search(rb"version (\d+(?:\.\d+)+)", ended.stdout)
    if not match:
        return None
    return match.group(1).decode(), "--version"
