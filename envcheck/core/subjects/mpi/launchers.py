"""Finds the launchers that a job would start, through PATH, alternatives and wrapper scripts."""

from __future__ import annotations

import posixpath
import re
from dataclasses import replace
from typing import Iterator

from envcheck.core.context import TargetContext
from envcheck.core.facts.mpi import Launcher, MpiLibrary
from envcheck.core.filesystem import absolute_path
from envcheck.core.loader.binaries import Binary
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.mpi.data import (
    IMPLEMENTATIONS_BY_NAME,
    LAUNCHER_NAME,
    VERSION,
    Implementation,
    is_launcher,
)
from envcheck.core.subjects.mpi.identity import (
    find_bare_version,
    find_marker_in_binary,
    find_marker_in_text,
    parse_banner,
)
from envcheck.core.subjects.mpi.lookup import find_embedded, find_linked, install_prefix
from envcheck.core.subjects.mpi.run_tool import run_tool

MAX_STEPS = 12  # of links and wrapper scripts

# A launcher that a script names: its directory, if that is written, and its name
_LAUNCHER_IN_SCRIPT = re.compile(rf"(?<![\w.-])((?:/[\w.+-]+)*/)?({LAUNCHER_NAME})(?![\w.-])")
_COMMENT_LINE = re.compile(r"(?m)^\s*#.*")
_ECHO_LINE = re.compile(r"(?m)^\s*echo\b.*")

_OPEN_MPI_NAMES = re.compile(r"orterun|prte(run)?|\w+\.openmpi")
_OPEN_MPI_VERSION = rf"OPAL dl \w+ MCA component version {VERSION}"
_MPICH_NAMES = re.compile(r"\w+\.(hydra|mpich|gforker)|mpirun_rsh")


def find_launchers(
    collector: CollectorContext, libraries: list[MpiLibrary]
) -> tuple[Launcher, ...]:
    """Return mpirun, mpiexec and the launchers that the plan names, as far as they exist."""
    context = collector.context

    launchers = []
    for name in _list_launcher_names(context):
        with context.gap_on_error("mpi", name):
            path = context.which(name)
            if path:
                launchers.append(_read_launcher(context, name, path, libraries))
    return tuple(launchers)


def add_launcher_directories(collector: CollectorContext) -> None:
    """On a live system, add the library directories of each launcher's prefix to the inventory.

    A node is not searched whole, and its MPI may be anywhere, with only the launcher on a search
    path.
    """
    context = collector.context
    if context.launch.at_rest:
        return

    for name in _list_launcher_names(context):
        with context.gap_on_error("mpi", name):
            path = context.which(name)
            if not path:
                continue

            program = context.tree.realpath(_follow_launcher(context, path)[-1])
            if program:
                prefix = install_prefix(program)
                collector.inventory.add(posixpath.join(prefix, "lib"), deep=False)
                collector.inventory.add(posixpath.join(prefix, "lib64"), deep=False)


def is_installed_with(launcher: Launcher, library: MpiLibrary) -> bool:
    """Return whether a launcher and a library are of the same installation."""
    return launcher.prefix == library.prefix and launcher.family == library.family


def _list_launcher_names(context: TargetContext) -> list[str]:
    declared = filter(is_launcher, (*context.job.programs, *context.plan.commands))
    return list(dict.fromkeys(("mpirun", "mpiexec", *declared)))


def _read_launcher(
    context: TargetContext, name: str, path: str, libraries: list[MpiLibrary]
) -> Launcher:
    steps = _follow_launcher(context, path)
    program = context.tree.realpath(steps[-1]) or path
    launcher = Launcher(
        name=name,
        path=path,
        steps=tuple(steps[1:]),
        prefix=install_prefix(program),
        sets_prefix=any(_sets_prefix(context, step) for step in steps),
    )

    script = _read_script(context, program)
    if "/pals/" in program or re.search(r"\bsrun\b", script):
        return replace(launcher, family="scheduler")

    implementation, version = _identify_by_files(context, program, steps, script)
    neighbours = [
        library for library in libraries if library.prefix == launcher.prefix and library.family
    ]
    library = _find_library_of_family(neighbours, implementation)

    if implementation is None or not (version or library):
        banner = run_tool(context, [path, "--version"])
        implementation = find_marker_in_text(banner) or implementation
        version = parse_banner(implementation, banner) if implementation else None

    if implementation is None and len({neighbour.family for neighbour in neighbours}) == 1:
        library = neighbours[0]

    if library is not None:
        # The library decides, because MVAPICH ships MPICH's Hydra, with MPICH's version.
        is_same = implementation is not None and implementation.name == library.implementation
        if not is_same or not version:
            version = library.version
        return replace(
            launcher, implementation=library.implementation, family=library.family, version=version
        )

    if implementation is None:
        return launcher
    return replace(
        launcher, implementation=implementation.name, family=implementation.family, version=version
    )


def _sets_prefix(context: TargetContext, path: str) -> bool:
    """Return whether a file is a wrapper that tells Open MPI where it is, as HPC-X's does."""
    binary = context.binaries.get(path)
    if binary is None:
        return "OPAL_PREFIX=" in _read_script(context, path)

    # Open MPI's own programs only read the variable. They have libopen-pal, linked or inside.
    if find_linked(binary, ["libopen-pal", "libopen-rte"]) or binary.search(rb"OPAL_PKGLIBDIR"):
        return False
    return binary.search(rb"OPAL_PREFIX") is not None


def _find_library_of_family(
    libraries: list[MpiLibrary], implementation: Implementation | None
) -> MpiLibrary | None:
    if implementation is None:
        return None
    return next((library for library in libraries if library.family == implementation.family), None)


def _follow_launcher(context: TargetContext, path: str) -> list[str]:
    """Return a path and each link and wrapper script after it. The last is the program."""
    steps = [path]
    while len(steps) < MAX_STEPS:
        step = _find_next_step(context, steps)
        if step is None:
            break
        steps.append(step)
    return steps


def _find_next_step(context: TargetContext, steps: list[str]) -> str | None:
    path = steps[-1]
    node = context.tree.lstat(path)
    directory = context.tree.realpath(posixpath.dirname(path)) or "/"
    if node is not None and node.target:
        return posixpath.normpath(absolute_path(node.target, directory))

    visited = set(map(context.tree.realpath, steps))
    for wrapped in _find_wrapped_launchers(context, path):
        if context.tree.realpath(wrapped) not in visited:
            return wrapped
    return None


def _find_wrapped_launchers(context: TargetContext, wrapper: str) -> Iterator[str]:
    """Yield the launchers that a wrapper script names, starting with the last.

    Images often wrap `mpirun.real` to add --allow-run-as-root.
    """
    wrapper_directory, wrapper_name = posixpath.split(wrapper)
    code = _ECHO_LINE.sub("", _read_script(context, wrapper))

    for written_directory, name in reversed(_LAUNCHER_IN_SCRIPT.findall(code)):
        directories = [wrapper_directory, wrapper_directory + "/.bin"]
        if written_directory:
            directories.insert(0, written_directory)
        if name != wrapper_name:
            directories += context.path_directories()

        for directory in directories:
            path = context.which(name, [directory])
            if path:
                yield path


def _read_script(context: TargetContext, path: str) -> str:
    """Return the text of a script without its comments, or "" if the file is no script."""
    if not context.read_shebang(path):
        return ""
    return _COMMENT_LINE.sub("", context.tree.text(path) or "")


def _identify_by_files(
    context: TargetContext, program: str, steps: list[str], script: str
) -> tuple[Implementation | None, str | None]:
    """Return a launcher's implementation and version, as far as they show without running it."""
    binary = context.binaries.get(program)
    names = [posixpath.basename(step) for step in steps]

    if any(map(_OPEN_MPI_NAMES.fullmatch, names)) or (binary and _is_open_mpi_program(binary)):
        version = find_embedded(binary, _OPEN_MPI_VERSION) if binary else None
        return IMPLEMENTATIONS_BY_NAME["openmpi"], version

    if binary:
        implementation = find_marker_in_binary(binary)
        if implementation:
            version = find_embedded(binary, implementation.banner)
            return implementation, version or find_bare_version(implementation, binary)
    else:
        implementation = find_marker_in_text(script)
        if implementation:
            return implementation, parse_banner(implementation, script)

    if any(map(_MPICH_NAMES.fullmatch, names)):
        return IMPLEMENTATIONS_BY_NAME["mpich"], None
    return None, None


def _is_open_mpi_program(binary: Binary) -> bool:
    if find_linked(binary, ["libopen-pal", "libopen-rte"]):
        return True
    # Open MPI 5's mpirun only hands over to prterun, and that of its wheel only sets OPAL_PREFIX.
    return binary.search(rb"no-prterun-found|OPAL_PREFIX") is not None
