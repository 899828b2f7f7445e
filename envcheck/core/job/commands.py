"""Commands as entry points: those that the plan names, launchers, and the image's own if it is of the GPU stack."""

from __future__ import annotations

import posixpath
from dataclasses import replace
from typing import Iterator

from envcheck.core.context import Survey
from envcheck.core.facts.loading import EntryPoint, Origin
from envcheck.core.filesystem import Unreadable
from envcheck.core.formats.elf import ElfError
from envcheck.core.frameworks.ecosystem import LAUNCHERS, STACK_LIBRARIES, THROUGH_SSH
from envcheck.core.job.execution import CannotStart, find_program, find_unusable
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.simulation import Replay

_OFF_PATH = (
    "opt/*/bin",
    "opt/*/*/bin",
    "opt/*/envs/*/bin",
    "usr/local/*/bin",
    "usr/lib64/*/bin",
    "usr/*bin",
    "usr/local/*bin",
)


def replay_commands(survey: Survey, default: Replay) -> Iterator[EntryPoint]:
    origins: dict[str, Origin] = dict.fromkeys(_discover(survey), "discovered")
    origins.update({name: "declared" for name in survey.plan.commands if name not in origins})
    for name, origin in origins.items():
        entry = EntryPoint(name, "command", origin)
        try:
            yield _replay(survey, default, entry)
        except (ElfError, Unreadable) as error:
            yield replace(entry, unknown=str(error))


def _discover(survey: Survey) -> list[str]:
    names: list[str] = []
    with survey.looking("libraries"):
        names += filter(survey.which, LAUNCHERS)
        # Even if no launcher is declared, so that saved facts serve a matrix that declares one.
        if set(names) & set(THROUGH_SSH) and survey.which("ssh"):
            names.append("ssh")
        for name in (*survey.launch.entrypoint[:1], *survey.launch.cmd[:1]):
            binary = survey.binaries.get(survey.which(name) or "/")
            if binary and (
                any(map(STACK_LIBRARIES.match, binary.elf.needed))
                or {".nv_fatbin", ".hip_fatbin"} & set(binary.sections)
            ):
                names.append(name)
    return names


def _replay(survey: Survey, default: Replay, entry: EntryPoint) -> EntryPoint:
    path = survey.which(entry.name) or find_unusable(survey, entry.name)
    if path is None:
        return replace(entry, near=tuple(_near(survey, entry.name)))

    entry = replace(entry, path=path)
    try:
        program = find_program(survey, path)
    except CannotStart as error:
        return replace(entry, problems=(error.problem,))
    except ElfError as error:
        return replace(entry, unknown=str(error))

    replay = default.another(program)
    replay.open_parts()
    successor = _successor(survey, program)
    if successor is not None:
        replay.fail(*default.another(successor).problems)
    return replay.entry(entry)


def _successor(survey: Survey, program: Binary) -> Binary | None:
    """Open MPI 5's mpirun becomes prterun, which has libraries of its own (ompi/tools/mpirun/main.c)."""
    if program.name not in ("mpirun", "mpiexec", "mpirun.openmpi") or not program.search(rb"no-prterun-found"):
        return None
    folders = [posixpath.dirname(program.path), *survey.path_folders()]
    return survey.binaries.get(survey.which(survey.env.get("OMPI_PRTERUN", "prterun"), folders) or "/")


def _near(survey: Survey, name: str) -> Iterator[str]:
    for folder in _OFF_PATH if "/" not in name else ():
        with survey.looking("versions"):
            yield from (
                path
                for place in survey.tree.glob("/", folder)
                for path in [f"{place}/{name}"]
                if survey.tree.is_file(path)
            )
