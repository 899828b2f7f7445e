"""Commands as entry points: the job's programs, those that the plan names, and launchers."""

from __future__ import annotations

import posixpath
from dataclasses import replace
from typing import Iterator

from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import EntryPoint, Origin
from envcheck.core.filesystem import Unreadable
from envcheck.core.formats.elf import ElfError
from envcheck.core.frameworks.ecosystem import LAUNCHERS, SSH_LAUNCHERS
from envcheck.core.job.execution import CannotStart, find_program, find_unusable
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.simulation import LoadSimulation

# Where a command that is not on PATH may be installed
_USUAL_BIN_DIRECTORIES = (
    "opt/*/bin",
    "opt/*/*/bin",
    "opt/*/envs/*/bin",
    "usr/local/*/bin",
    "usr/lib64/*/bin",
    "usr/*bin",
    "usr/local/*bin",
)


def simulate_commands(context: TargetContext, default: LoadSimulation) -> Iterator[EntryPoint]:
    """Yield an entry point for each command, with what the loader would do to start it."""
    origins: dict[str, Origin] = dict.fromkeys(_discover_commands(context), "discovered")
    for name in (*context.job.programs, *context.plan.commands):
        origins.setdefault(name, "declared")

    for name, origin in origins.items():
        yield simulate_command(context, default, EntryPoint(name, "command", origin))


def simulate_command(
    context: TargetContext, default: LoadSimulation, entry: EntryPoint
) -> EntryPoint:
    """Return a command's entry point, with what the loader would do to start it."""
    try:
        return _simulate_start(context, default, entry)
    except (ElfError, Unreadable) as error:
        return replace(entry, unknown=str(error))


def _discover_commands(context: TargetContext) -> list[str]:
    names: list[str] = []
    with context.gap_on_error("libraries"):
        for name in LAUNCHERS:
            if context.which(name):
                names.append(name)

        # Even if no launcher is declared, so that saved facts serve a matrix that declares one.
        if set(names) & set(SSH_LAUNCHERS) and context.which("ssh"):
            names.append("ssh")

    return names


def _simulate_start(
    context: TargetContext, default: LoadSimulation, entry: EntryPoint
) -> EntryPoint:
    path = context.which(entry.name) or find_unusable(context, entry.name)
    if path is None:
        return replace(entry, near=_find_off_path(context, entry.name))

    entry = replace(entry, path=path)
    try:
        program = find_program(context, path)
    except CannotStart as error:
        return replace(entry, problems=(error.problem,))
    except ElfError as error:
        return replace(entry, unknown=str(error))

    simulation = default.start_new_process(program)
    simulation.open_parts()

    prterun = _find_prterun(context, program)
    if prterun is not None:
        simulation.record_problems(*default.start_new_process(prterun).problems)

    return simulation.finish_entry(entry)


def _find_prterun(context: TargetContext, program: Binary) -> Binary | None:
    """Return the prterun that this program becomes, if it is Open MPI 5's mpirun.

    prterun has libraries of its own. See ompi/tools/mpirun/main.c.
    """
    if program.name not in ("mpirun", "mpiexec", "mpirun.openmpi"):
        return None
    if not program.search(rb"no-prterun-found"):
        return None

    directories = [posixpath.dirname(program.path), *context.path_directories()]
    path = context.which(context.env.get("OMPI_PRTERUN", "prterun"), directories)
    return context.binaries.get(path or "/")


def _find_off_path(context: TargetContext, name: str) -> tuple[str, ...]:
    """Return the files of this name in the directories where programs are often installed."""
    if "/" in name:
        return ()

    paths = []
    for pattern in _USUAL_BIN_DIRECTORIES:
        with context.gap_on_error("versions"):
            for directory in context.tree.glob("/", pattern):
                path = f"{directory}/{name}"
                if context.tree.is_file(path):
                    paths.append(path)

    return tuple(paths)
