"""Which module system a job has, and what it has loaded."""

from __future__ import annotations

from typing import Iterator

from envcheck.core.context import TargetContext
from envcheck.core.facts.modules import Loaded
from envcheck.core.filesystem import Unreadable, is_within
from envcheck.core.redaction import redact
from envcheck.core.subjects.modules.data import LMOD, SYSTEMS, ModuleSystem


def find_system(context: TargetContext) -> tuple[ModuleSystem | None, str]:
    """Return the module system and the path of its command, as far as they are found.

    A Cray has both systems installed, and the job's variables tell which is in use.
    """
    for system, path in _list_candidate_commands(context.env):
        if is_visible_file(context, path):
            return system, path

    systems = _find_systems_in_use(context.env)
    if systems:
        return systems[0], ""
    return None, ""


def read_loaded_modules(env: dict[str, str]) -> tuple[Loaded, ...]:
    """Return the loaded modules, with their files if those can be matched to the names."""
    files = split_list(redact(env.get("_LMFILES_", ""), env))
    if "LOADEDMODULES" in env:
        names = split_list(redact(env["LOADEDMODULES"], env))
    else:
        directories = split_list(env.get("MODULEPATH", ""))
        names = [_derive_module_name(file, directories) for file in files]

    if len(files) != len(names):
        return tuple(map(Loaded, names))
    return tuple(map(Loaded, names, files))


def split_list(value: str) -> list[str]:
    """Return the elements of a list with colons, without the empty ones."""
    return [element.strip() for element in value.split(":") if element.strip()]


def is_visible_file(context: TargetContext, path: str) -> bool:
    """Return whether a path is absolute, and names a file that may be looked at."""
    try:
        return path.startswith("/") and context.tree.is_file(path)
    except Unreadable:
        return False


def strip_lua_suffix(name: str) -> str:
    return name[: -len(".lua")] if name.endswith(".lua") else name


def _find_systems_in_use(env: dict[str, str]) -> list[ModuleSystem]:
    systems = [system for system in SYSTEMS if env.get(system.command_variable)]
    if not systems and "LMOD_VERSION" in env:
        return [LMOD]
    return systems


def _list_candidate_commands(env: dict[str, str]) -> Iterator[tuple[ModuleSystem, str]]:
    """Yield where a system's command may be, the most telling place first."""
    systems = _find_systems_in_use(env) or SYSTEMS
    for system in systems:
        yield system, env.get(system.command_variable, "")

    home = env.get("MODULESHOME")
    if home:
        for system in systems:
            for path in system.commands_in_home:
                yield system, f"{home}/{path}"

    for system in systems:
        for path in system.packaged_commands:
            yield system, path


def _derive_module_name(file: str, directories: list[str]) -> str:
    """Return a module's name: its path below MODULEPATH, or else the last two parts of its path."""
    roots = [directory.rstrip("/") for directory in directories]
    root = max((root for root in roots if is_within(file, root)), key=len, default="")
    if root:
        return strip_lua_suffix(file[len(root) + 1 :])
    return strip_lua_suffix("/".join(file.split("/")[-2:]))
