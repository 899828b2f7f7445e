"""Which module system a job has, and what it has loaded."""

from __future__ import annotations

from typing import Iterator

from envcheck.core.context import TargetContext
from envcheck.core.facts.modules import Loaded
from envcheck.core.filesystem import Unreadable, within
from envcheck.core.redaction import redact
from envcheck.core.subjects.modules.data import LMOD, SYSTEMS, System


def find_system(context: TargetContext) -> tuple[System | None, str]:
    """The system and its command. A Cray has both installed, and the job's variables tell which is in use."""
    for system, path in _candidates(context.env):
        if is_file(context, path):
            return system, path
    return next(iter(_in_use(context.env)), None), ""


def loaded_modules(env: dict[str, str]) -> tuple[Loaded, ...]:
    names, files = (
        elements(redact(env.get(name, ""), env)) for name in ("LOADEDMODULES", "_LMFILES_")
    )
    if "LOADEDMODULES" not in env:
        names = [_name_of(file, elements(env.get("MODULEPATH", ""))) for file in files]
    return tuple(map(Loaded, names, files if len(files) == len(names) else [""] * len(names)))


def elements(value: str) -> list[str]:
    return [element.strip() for element in value.split(":") if element.strip()]


def is_file(context: TargetContext, path: str) -> bool:
    """For where a file that may not be looked at is simply no candidate."""
    try:
        return path.startswith("/") and context.tree.is_file(path)
    except Unreadable:
        return False


def _in_use(env: dict[str, str]) -> list[System]:
    return [system for system in SYSTEMS if env.get(system.variable)] or [LMOD] * (
        "LMOD_VERSION" in env
    )


def _candidates(env: dict[str, str]) -> Iterator[tuple[System, str]]:
    systems, home = _in_use(env) or SYSTEMS, env.get("MODULESHOME")
    yield from ((system, env.get(system.variable, "")) for system in systems)
    yield from (
        (system, f"{home}/{path}") for system in systems for path in system.below_home if home
    )
    yield from ((system, path) for system in systems for path in system.commands)


def _name_of(file: str, folders: list[str]) -> str:
    folder = max(
        (folder.rstrip("/") for folder in folders if within(file, folder.rstrip("/"))),
        key=len,
        default="",
    )
    name = file[len(folder) + 1 :] if folder else "/".join(file.split("/")[-2:])
    return name[: -len(".lua")] if name.endswith(".lua") else name
