"""Finds the libraries that a wheel installed and that are gone, as after a step that slims."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from dataclasses import replace
from typing import Dict

from envcheck.core.facts.loading import EntryPoint, Problem
from envcheck.core.facts.python import Distribution
from envcheck.core.formats.sonames import is_private, stem
from envcheck.core.frameworks.ecosystem import NON_EXTENSION_DIRECTORIES, VENDOR_PACKAGE
from envcheck.core.python.environment import PythonEnvironment
from envcheck.core.python.variants import find_gpu_tag, mask_tags
from envcheck.core.reach.packages import PackageReach
from envcheck.core.reach.sources import SIDE_DIRECTORIES

MAX_LISTED_FILES = 10  # of one distribution

_TEST_FILE = re.compile(r"(^(lib)?|_)tests?(_|\.)")
_UNUSED_DIRECTORIES = frozenset((*SIDE_DIRECTORIES, *NON_EXTENSION_DIRECTORIES))

# The paths of lost libraries that wheels bundled, by the library's name and then by the wheel
_Bundled = Dict[str, Dict[Distribution, str]]


def add_lost_files(
    environment: PythonEnvironment, reach: PackageReach, entries: list[EntryPoint]
) -> list[EntryPoint]:
    """Return the entry points, and one more for each distribution in reach that lost a library.

    Where an import stops at such a library, that import reports the loss.
    """
    lost = _find_lost_files(environment, reach)
    bundled = _group_bundled_libraries(lost)
    entries = [_blame_lost_files(environment, entry, bundled) for entry in entries]

    reported: set[str] = set()  # the paths of lost files, and the names of others
    for entry in entries:
        if entry.kind == "import":
            for problem in entry.problems:
                reported.add(problem.name if problem.owner else posixpath.basename(problem.name))

    for distribution, paths in lost.items():
        if not reported.isdisjoint([*paths, *map(posixpath.basename, paths)]):
            continue

        # A build for one GPU is missed only on that GPU, so each GPU's are listed apart.
        by_gpu: dict[str, list[str]] = {}
        for path in paths:
            name = posixpath.relpath(path, posixpath.dirname(distribution.location))
            gpu = find_gpu_tag(name) if _has_variant(environment, path, name) else ""
            by_gpu.setdefault(gpu, []).append(path)

        for gpu, group in by_gpu.items():
            entries.append(replace(_make_entry(distribution, group, reach), only_for=gpu))

    return entries


def _find_lost_files(
    environment: PythonEnvironment, reach: PackageReach
) -> dict[Distribution, list[str]]:
    # Where one release was copied over another, the older one's RECORD is out of date.
    copies = Counter(item.name for item in environment.distributions.installed)

    lost: dict[Distribution, list[str]] = {}
    for path, claims in environment.distributions.claims.items():
        distribution, recorded = claims[0]
        if len(claims) > 1 or copies[distribution.name] > 1 or not _is_judged(distribution, reach):
            continue

        with environment.context.gap_on_error("distributions"):
            if not environment.tree.stat(path) and _is_missed(environment, path, recorded.path):
                lost.setdefault(distribution, []).append(path)

    return lost


def _group_bundled_libraries(lost: dict[Distribution, list[str]]) -> _Bundled:
    bundled: _Bundled = {}
    for distribution, paths in lost.items():
        for path in filter(is_private, paths):
            bundled.setdefault(posixpath.basename(path), {})[distribution] = path

    return bundled


def _blame_lost_files(
    environment: PythonEnvironment, entry: EntryPoint, bundled: _Bundled
) -> EntryPoint:
    """Return an entry point in which a missing library that was bundled counts as lost."""
    blamed: dict[str, Problem] = {}
    others = []
    for problem in entry.problems:
        copies = bundled.get(problem.name)
        if problem.kind != "missing" or not copies:
            others.append(problem)
            continue

        # Several wheels may bundle a library under one name. A file needs that of its own wheel.
        claims = environment.distributions.claims.get(problem.consumer, [])
        own = [distribution for distribution, _ in claims if distribution in copies]
        owner = (own or list(copies))[0]
        blamed.setdefault(copies[owner], _make_problem(copies[owner], problem.consumer, owner))

    if not blamed:
        return entry
    return replace(entry, problems=(*list(blamed.values())[:MAX_LISTED_FILES], *others))


def _is_judged(distribution: Distribution, reach: PackageReach) -> bool:
    # conda and Debian move files after pip has listed them. A vendor's wheel is often emptied in
    # favour of the system's libraries, and the loader's replay tells whether that works.
    if distribution.installer != "pip" or VENDOR_PACKAGE.fullmatch(distribution.name):
        return False
    return reach.find_distribution_need(distribution.name) != "none"


def _is_missed(environment: PythonEnvironment, path: str, recorded_path: str) -> bool:
    """Return False for a file that no job needs, or that another file stands in for."""
    *directories, name = recorded_path.split("/")
    if ".." in directories or not _UNUSED_DIRECTORIES.isdisjoint(directories):
        return False
    if _TEST_FILE.search(name) or environment.importer.explain_misfit(path):
        return False

    # A wheel holds no links, so it may have one library under several names. Or the system's copy
    # may take its place.
    others = environment.inventory.find_by_stem(stem(name))
    if name.startswith("lib") and others and not is_private(name):
        return False
    if _was_rebuilt(environment, path):
        return False
    return bool(find_gpu_tag(recorded_path)) or not _has_variant(environment, path, recorded_path)


def _was_rebuilt(environment: PythonEnvironment, path: str) -> bool:
    """Return whether an extension is there under another suffix."""
    directory, name = posixpath.split(path)
    return bool(environment.tree.glob(directory, name.partition(".")[0] + ".*so"))


def _has_variant(environment: PythonEnvironment, path: str, recorded_path: str) -> bool:
    """Return whether a build of a file for another GPU or release is left."""
    if mask_tags(recorded_path) == recorded_path:
        return False

    site = path[: -len(recorded_path)]
    top_level = site + recorded_path.partition("/")[0]
    others = environment.inventory.find_under(top_level)
    return mask_tags(path) in map(mask_tags, others)


def _make_entry(distribution: Distribution, paths: list[str], reach: PackageReach) -> EntryPoint:
    site = posixpath.dirname(distribution.location)
    name = posixpath.relpath(paths[0], site)

    top_level = name.partition("/")[0].partition(".")[0]
    if top_level not in distribution.modules and distribution.modules:
        top_level = distribution.modules[0]

    problems = [_make_problem(path, site, distribution) for path in paths[:MAX_LISTED_FILES]]
    return EntryPoint(
        name=name,
        kind="extension",
        origin="discovered",
        package=top_level,
        problems=tuple(problems),
        need=reach.find_distribution_need(distribution.name),
    )


def _make_problem(path: str, consumer: str, owner: Distribution) -> Problem:
    return Problem("missing", consumer, name=path, detail="installed", owner=owner.name)
