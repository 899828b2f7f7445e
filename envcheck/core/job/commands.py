"""Commands as entry points: those that the plan names, launchers, and the image's own if it is of the GPU stack."""

from __future__ import annotations

import posixpath
from dataclasses import replace
from typing import Iterator

from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import EntryPoint, Origin
from envcheck.core.filesystem import Unreadable
from envcheck.core.formats.elf import ElfError
from envcheck.core.frameworks.ecosystem import LAUNCHERS, STACK_LIBRARIES, THROUGH_SSH
from envcheck.core.job.execution import CannotStart, find_program, find_unusable
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.simulation import LoadSimulation

_OFF_PATH = (
    "opt/*/bin",
    "opt/*/*/bin",
    "opt/*/envs/*/bin",
    "usr/local/*/bin",
    "usr/lib64/*/bin",
    "usr/*bin",
    "usr/local/*bin",
)


def replay_commands(context: TargetContext, default: LoadSimulation) -> Iterator[EntryPoint]:
    origins: dict[str, Origin] = dict.fromkeys(_discover(context), "discovered")
    origins.update({name: "declared" for name in context.plan.commands if name not in origins})
    for name, origin in origins.items():
        entry = EntryPoint(name, "command", origin)
        try:
            yield _replay(context, default, entry)
        except (ElfError, Unreadable) as error:
            yield replace(entry, unknown=str(error))


def _discover(context: TargetContext) -> list[str]:
    names: list[str] = []
    with context.looking("libraries"):
        names += filter(context.which, LAUNCHERS)
        # Even if no launcher is declared, so that saved facts serve a matrix that declares one.
        if set(names) & set(THROUGH_SSH) and context.which("ssh"):
            names.append("ssh")
        for name in (*context.launch.entrypoint[:1], *context.launch.cmd[:1]):
            binary = context.binaries.get(context.which(name) or "/")
            if binary and (
                any(map(STACK_LIBRARIES.match, binary.elf.needed))
                or {".nv_fatbin", ".hip_fatbin"} & set(binary.sections)
            ):
                names.append(name)
    return names


def _replay(context: TargetContext, default: LoadSimulation, entry: EntryPoint) -> EntryPoint:
    path = context.which(entry.name) or find_unusable(context, entry.name)
    if path is None:
        return replace(entry, near=tuple(_near(context, entry.name)))

    entry = replace(entry, path=path)
    try:
        program = find_program(context, path)
    except CannotStart as error:
        return replace(entry, problems=(error.problem,))
    except ElfError as error:
        return replace(entry, unknown=str(error))

    replay = default.another(program)
    replay.open_parts()
    successor = _successor(context, program)
    if successor is not None:
        replay.fail(*default.another(successor).problems)
    return replay.entry(entry)


def _successor(context: TargetContext, program: Binary) -> Binary | None:
    """Open MPI 5's mpirun becomes prterun, which has libraries of its own (ompi/tools/mpirun/main.c)."""
    if program.name not in ("mpirun", "mpiexec", "mpirun.openmpi") or not program.search(
        rb"no-prterun-found"
    ):
        return None
    folders = [posixpath.dirname(program.path), *context.path_folders()]
    return context.binaries.get(
        context.which(context.env.get("OMPI_PRTERUN", "prterun"), folders) or "/"
    )


def _near(context: TargetContext, name: str) -> Iterator[str]:
    for folder in _OFF_PATH if "/" not in name else ():
        with context.looking("versions"):
            yield from (
                path
                for place in context.tree.glob("/", folder)
                for path in [f"{place}/{name}"]
                if context.tree.is_file(path)
            )
