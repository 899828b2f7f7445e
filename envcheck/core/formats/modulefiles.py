"""Reads the modulerc files of Lmod and Environment Modules, and the output of `module -t avail`.

A modulerc file is a Tcl or Lua program. Only its plain statements are read. The rest is skipped.
"""

from __future__ import annotations

import re
from typing import Iterator, NamedTuple

COOKIE = b"#%Module"

# The groups of these two are the command and its arguments.
_TCL_COMMAND = re.compile(
    r"(module-(?:version|alias|virtual|hide|forbid)|hide-version|set\s+ModulesVersion)\s+([^#;]*)"
)
_LUA_CALL = re.compile(r"(module_version|module_alias|hide_version)\s*\((.*)")
_LUA_STRING = re.compile(r"""["']([^"']*)["']""")
_TCL_SUBSTITUTION = re.compile(r"[$\[]")

# A line of a listing: name(symbols) <tags>, or name(@target) for an alias
_LISTED_MODULE = re.compile(r"(\S+?)(?:\(([^()]*)\))?(?:\s+<([^<>]*)>)?")
_CRAY_RELEASE = re.compile(r"#%Module[\d.]*[ \t]+(?:CDT|CPE)[ \t]+([0-9]+\.[0-9][\w.-]*)")


class Statement(NamedTuple):
    """What a modulerc file says about one name."""

    kind: str  # alias, virtual, hide or forbid
    name: str
    target: str = ""  # of an alias


class ListedModule(NamedTuple):
    """A module or an alias in the output of `module -t avail`."""

    name: str
    directory: str
    alias: bool = False
    target: str = ""  # of an alias, where the listing tells
    symbols: tuple[str, ...] = ()  # other names for its version, such as "default"
    tags: tuple[str, ...] = ()  # H is hidden, and F forbidden


def parse_modulerc(text: str, package: str = "") -> Iterator[Statement]:
    """Yield the statements of a modulerc file. `package` is the module whose directory it is in."""
    for line in text.splitlines():
        command, arguments = _split_command(line.strip())
        if not arguments or any(map(_TCL_SUBSTITUTION.search, arguments)):
            continue

        # An indented line may be under a condition, so it is believed only where it adds a name.
        is_indented = line[0].isspace()
        for statement in _interpret_command(command, arguments, package):
            if not (is_indented and _is_restriction(statement)):
                yield statement


def parse_listing(text: str) -> Iterator[ListedModule]:
    """Yield the modules and aliases in the output of `module -t avail`."""
    directory = ""
    for line in map(str.strip, text.splitlines()):
        if line.endswith(":"):
            directory = line[:-1] if line.startswith("/") else ""
            continue

        match = _LISTED_MODULE.fullmatch(line)
        if not match:
            continue

        name, symbols, tags = match.groups(default="")
        if name.endswith("/"):
            continue

        if symbols.startswith("@"):
            yield ListedModule(name, directory, alias=True, target=symbols[1:])
        else:
            yield ListedModule(
                name, directory, symbols=_split_list(symbols), tags=_split_list(tags)
            )


def parse_cray_release(first_line: str) -> str | None:
    """Return the release of Cray's CDT or CPE that the first line of a modulerc file names."""
    match = _CRAY_RELEASE.match(first_line)
    return match.group(1) if match else None


def _split_command(line: str) -> tuple[str, list[str]]:
    """Return the command on a line and its arguments. Both are empty for any other line."""
    tcl = _TCL_COMMAND.match(line)
    if tcl:
        return tcl.group(1), [word.strip('"{}') for word in tcl.group(2).split()]

    lua = _LUA_CALL.match(line)
    if lua:
        arguments = lua.group(2).partition(")")[0]
        return lua.group(1), _LUA_STRING.findall(arguments)

    return "", []


def _interpret_command(command: str, arguments: list[str], package: str) -> Iterator[Statement]:
    options = set()
    names = []
    for argument in arguments:
        if argument.startswith("--"):
            options.add(argument)
        elif argument:
            names.append(_expand_name(argument, package))

    if not names:
        return

    prefix, action = re.split(r"[-_\s]+", command)  # Tcl has module-alias, and Lua module_alias
    if prefix == "set":
        yield Statement("alias", f"{package}/default", f"{package}/{names[0]}")
    elif (prefix, action) == ("module", "version"):
        target, *symbols = names
        target_package = target.rpartition("/")[0]
        for symbol in symbols:
            yield Statement("alias", f"{target_package}/{symbol}", target)
    elif action in ("alias", "virtual"):
        if len(names) > 1:
            yield Statement(action, names[0], names[1])
    elif options <= {"--hard"}:  # the other options limit it to some users or dates
        kind = "forbid" if options or action == "forbid" else "hide"
        for name in names:
            yield Statement(kind, name)


def _expand_name(name: str, package: str) -> str:
    """Return the full name of a module that may be written as /1.0 or ./1.0."""
    if name.startswith(("/", "./")):
        return f"{package}/{name.partition('/')[2]}"
    return name


def _is_restriction(statement: Statement) -> bool:
    return statement.kind in ("hide", "forbid") or statement.name.endswith("/default")


def _split_list(text: str) -> tuple[str, ...]:
    return tuple(filter(None, text.split(":")))
