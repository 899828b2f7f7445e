"""Writes down what the job reaches of one interpreter's packages."""

from __future__ import annotations

import posixpath
import re

from envcheck.core.facts.reach import Reach
from envcheck.core.frameworks.registry import BY_MODULE
from envcheck.core.kinds import GPU_STACKS, Stack
from envcheck.core.python.environment import PythonEnvironment
from envcheck.core.python.extensions import Extensions
from envcheck.core.python.import_selection import ImportSelection
from envcheck.core.reach.sources import search_sources

# How Python code opens a GPU's driver or run-time compiler by itself
_DRIVES: dict[Stack, dict[str, str]] = {
    "cuda": {"cuda": r"""libcuda\.so|_library\(\s*["']cuda["']""", "nvrtc": r"""(lib|["'])nvrtc"""},
    "rocm": {"amdhip64": "amdhip64", "/dev/kfd": "/dev/kfd"},
}
# The sources in which that is looked for, in installed packages
_GPU_SOURCE = re.compile(r"cuda|nvrtc|hip|amd|gpu")


def describe_reach(
    environment: PythonEnvironment, extensions: Extensions, selection: ImportSelection
) -> Reach:
    """Return the facts of the job's reach."""
    reach = selection.reach

    driven: tuple[Stack, ...] = ()
    top_packages: tuple[str, ...] = ()
    if not _has_code_for_a_gpu(environment, selection):
        driven = _find_driven_stacks(environment, selection)
        top_packages = _list_top_packages(environment, extensions, selection)

    return Reach(
        is_followed=reach.is_followed,
        roots=tuple(sorted(reach.roots)),
        left_out=tuple(selection.list_left_out()),
        driven=driven,
        top_packages=top_packages,
        preloading=_list_preloading(environment, selection),
    )


def _has_code_for_a_gpu(environment: PythonEnvironment, selection: ImportSelection) -> bool:
    for name in selection.origins:
        if selection.find_need(name) == "none":
            continue

        build = environment.builds.get(name)
        if build is not None and build.accelerator in GPU_STACKS:
            return True
        if not selection.find_uses(name).isdisjoint(GPU_STACKS):
            return True
    return False


def _find_driven_stacks(
    environment: PythonEnvironment, selection: ImportSelection
) -> tuple[Stack, ...]:
    """Return the stacks that Python code in the job's reach may drive with no extension."""
    own_sources = set(environment.context.job.sources)
    sources = (
        path
        for path in selection.reach.list_main_sources()
        if path in own_sources or _GPU_SOURCE.search(_get_last_names(path))
    )

    patterns = {key: text for table in _DRIVES.values() for key, text in table.items()}
    found = search_sources(environment.context, sources, patterns)
    return tuple(stack for stack, table in _DRIVES.items() if found.intersection(table))


def _get_last_names(path: str) -> str:
    """Return a file's name, after that of its directory."""
    directory, name = posixpath.split(path)
    return f"{posixpath.basename(directory)}/{name}"


def _list_top_packages(
    environment: PythonEnvironment, extensions: Extensions, selection: ImportSelection
) -> tuple[str, ...]:
    """Return the distributions with native code that the job names, or that nothing requires."""
    reach = selection.reach

    labels = []
    for distribution in environment.distributions.active:
        if distribution.installer != "pip" or extensions.by_package.keys().isdisjoint(
            distribution.modules
        ):
            continue

        if reach.is_followed:
            is_top = reach.find_distribution_need(distribution.name) in ("direct", "required")
        else:
            is_top = not reach.is_required_by_another(distribution.name)
        if is_top:
            labels.append(f"{distribution.name} {distribution.version}")

    return tuple(labels)


def _list_preloading(environment: PythonEnvironment, selection: ImportSelection) -> tuple[str, ...]:
    """Return the frameworks whose call to preload is in the application or in a package of it."""
    preloading = []
    for name in selection.frameworks:
        function = BY_MODULE[name].preload_call.rpartition(".")[2].rstrip("()")
        if not function or environment.builds.get(name) is None:
            continue
        if environment.builds[name].accelerator != "cuda":
            continue

        sources = selection.reach.list_sources(without=[name])
        if search_sources(environment.context, sources, {function: re.escape(function)}):
            preloading.append(name)

    return tuple(preloading)
