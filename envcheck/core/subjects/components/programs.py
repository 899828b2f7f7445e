"""Components that are programs on PATH."""

from __future__ import annotations

import posixpath
import re
from typing import Iterator

from envcheck.core.components.spec import Spec
from envcheck.core.facts.components import Installation
from envcheck.core.process.child import run_child
from envcheck.core.subjects.context import Scene


def find_program(scene: Scene, spec: Spec) -> Iterator[Installation]:
    survey = scene.survey
    paths = (survey.which(name, [folder]) for folder in survey.path_folders() for name in spec.names)
    for index, real in enumerate(dict.fromkeys(filter(None, (path and survey.tree.real(path) for path in paths)))):
        clues = [*_from_files(scene, spec, real)] or [*_from_running(scene, real)]
        yield Installation(real, clues[0][0] if clues else None, tuple(c[1] for c in clues[:1]), default=not index)


def _from_files(scene: Scene, spec: Spec, path: str) -> Iterator[tuple[str, str]]:
    package = scene.packages.owner(path, spec.packages)
    if package:
        yield package.version, f"{package.manager} package {package.name}"
    site = scene.site
    if site and scene.survey.shebang(path) and path.startswith(site.python.venv or site.python.prefix):
        yield from ((d.version, f"pip package {d.name}") for d in site.distributions.found if d.name == spec.name)
    for folder in scene.survey.tree.glob(posixpath.dirname(posixpath.dirname(path)), f"share/{spec.name}-[0-9]*"):
        yield folder.rpartition("-")[2], f"folder {posixpath.basename(folder)}"


def _from_running(scene: Scene, path: str) -> Iterator[tuple[str, str]]:
    survey = scene.survey
    if not survey.plan.executes:
        return
    try:
        ended = run_child([path, "--version"], env=survey.env, cwd="/", timeout=min(survey.plan.timeout, 10))
    except OSError:
        return
    found = re.search(rb"version (\d+(?:\.\d+)+)", ended.stdout)
    yield from [(found.group(1).decode(), "--version")] if found else []
