"""Components that are programs."""

from __future__ import annotations

import posixpath
import re

from envcheck.core.components.spec import ComponentSpec
from envcheck.core.components.versions import VersionEvidence, find_embedded_versions
from envcheck.core.context import TargetContext
from envcheck.core.facts.components import Installation
from envcheck.core.filesystem import absolute_path, is_within
from envcheck.core.process.child import run_child
from envcheck.core.subjects.context import CollectorContext

VERSION_TIMEOUT = 10

_USUAL_BANNER = rb"version (\d+(?:\.\d+)+)"

# A link to one of these stands in for a compiler, and runs the next of its name on PATH.
_COMPILER_CACHES = ("ccache", "sccache")


def find_programs(collector: CollectorContext, spec: ComponentSpec) -> tuple[Installation, ...]:
    """Return each copy of a program. The first that a search finds is the default."""
    context = collector.context
    searched = _find_in_directories(context, spec.names, _list_searched_directories(context, spec))
    in_wheels = _find_in_directories(context, spec.names, _list_wheel_directories(collector, spec))

    installations = []
    for path in dict.fromkeys(searched + in_wheels):
        is_default = path in searched[:1]
        clues = _read_versions_from_files(collector, spec, path)
        clue = clues[0] if clues else _ask_for_version(context, spec, path)

        if clue:
            version, source = clue
            installations.append(Installation(path, version, (source,), default=is_default))
        else:
            installations.append(Installation(path, version=None, default=is_default))

    return tuple(installations)


def _list_searched_directories(context: TargetContext, spec: ComponentSpec) -> list[str]:
    """Return the directories in which a program is looked for, in order."""
    directories = []
    for variable in spec.prefix_variables:
        prefix = context.env.get(variable)
        if prefix:
            directories.append(absolute_path(f"{prefix}/bin", context.launch.workdir))

    directories += context.path_directories()
    directories += [f"{prefix}/bin" for prefix in spec.default_prefixes]
    return directories


def _list_wheel_directories(collector: CollectorContext, spec: ComponentSpec) -> list[str]:
    environment = collector.python_environment
    if environment is None:
        return []

    directories: list[str] = []
    for prefix in spec.wheel_prefixes:
        for site_directory in environment.directories:
            directories += collector.context.tree.glob(site_directory, f"{prefix}/bin")

    return directories


def _find_in_directories(
    context: TargetContext, names: tuple[str, ...], directories: list[str]
) -> list[str]:
    """Return the files that these names lead to, without links."""
    real_paths = []
    for directory in directories:
        for name in names:
            path = context.which(name, [directory])
            real_path = path and context.tree.realpath(path)
            if real_path and posixpath.basename(real_path) not in _COMPILER_CACHES:
                real_paths.append(real_path)

    return real_paths


def _read_versions_from_files(
    collector: CollectorContext, spec: ComponentSpec, path: str
) -> list[VersionEvidence]:
    context = collector.context
    clues: list[VersionEvidence] = []

    binary = context.binaries.get(path) if spec.embedded else None
    if binary:
        with context.gap_on_error("versions", path):
            clues.extend(find_embedded_versions(spec, binary))

    package = collector.packages.find_owner(path, spec.packages)
    if package:
        # Debian's nvcc is 12.4.131~12.4.1: its own version, and then the toolkit's.
        version = package.version.partition("~")[0]
        clues.append((version, f"{package.manager} package {package.name}"))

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


def _ask_for_version(
    context: TargetContext, spec: ComponentSpec, path: str
) -> VersionEvidence | None:
    if not context.plan.executes:
        return None

    timeout = min(context.plan.timeout, VERSION_TIMEOUT)
    try:
        ended = run_child([path, "--version"], env=context.env, cwd="/", timeout=timeout)
    except OSError:
        return None

    match = re.search(spec.embedded or _USUAL_BANNER, ended.stdout)
    if not match:
        return None
    return match.group(1).decode(), "--version"
