"""Components that are programs on PATH."""

from __future__ import annotations

import posixpath
import re
from typing import Iterator

from envcheck.core.components.spec import ComponentSpec
from envcheck.core.facts.components import Installation
from envcheck.core.process.child import run_child
from envcheck.core.subjects.context import CollectorContext


def find_program(collector: CollectorContext, spec: ComponentSpec) -> Iterator[Installation]:
    context = collector.context
    paths = (
        context.which(name, [folder]) for folder in context.path_folders() for name in spec.names
    )
    for index, real in enumerate(
        dict.fromkeys(filter(None, (path and context.tree.real(path) for path in paths)))
    ):
        clues = [*_from_files(collector, spec, real)] or [*_from_running(collector, real)]
        yield Installation(
            real, clues[0][0] if clues else None, tuple(c[1] for c in clues[:1]), default=not index
        )


def _from_files(
    collector: CollectorContext, spec: ComponentSpec, path: str
) -> Iterator[tuple[str, str]]:
    package = collector.packages.owner(path, spec.packages)
    if package:
        yield package.version, f"{package.manager} package {package.name}"
    site = collector.site
    if (
        site
        and collector.context.shebang(path)
        and path.startswith(site.python.venv or site.python.prefix)
    ):
        yield from (
            (d.version, f"pip package {d.name}")
            for d in site.distributions.found
            if d.name == spec.name
        )
    for folder in collector.context.tree.glob(
        posixpath.dirname(posixpath.dirname(path)), f"share/{spec.name}-[0-9]*"
    ):
        yield folder.rpartition("-")[2], f"folder {posixpath.basename(folder)}"


def _from_running(collector: CollectorContext, path: str) -> Iterator[tuple[str, str]]:
    context = collector.context
    if not context.plan.executes:
        return
    try:
        ended = run_child(
            [path, "--version"], env=context.env, cwd="/", timeout=min(context.plan.timeout, 10)
        )
    except OSError:
        return
    found = re.search(rb"version (\d+(?:\.\d+)+)", ended.stdout)
    yield from [(found.group(1).decode(), "--version")] if found else []
