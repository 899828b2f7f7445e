"""The text formats of Lmod and Environment Modules: modulerc files, and the output of `module -t avail`.

A modulerc file is a Tcl or Lua program. Only its plain statements are read, and the rest is passed over.
"""

from __future__ import annotations

import re
from typing import Iterator, NamedTuple

COOKIE = b"#%Module"
_TCL = re.compile(
    r"(module-(?:version|alias|virtual|hide|forbid)|hide-version|set\s+ModulesVersion)\s+([^#;]*)"
)
_LUA = re.compile(r"(module_version|module_alias|hide_version)\s*\((.*)")
_LISTED = re.compile(r"(\S+?)(?:\(([^()]*)\))?(?:\s+<([^<>]*)>)?")


class Statement(NamedTuple):
    kind: str  # alias, virtual, hide or forbid
    name: str
    target: str = ""  # of an alias


class Listed(NamedTuple):
    name: str
    folder: str
    alias: bool = False
    target: str = ""  # of an alias, where the listing tells
    symbols: tuple[str, ...] = ()  # other names for its version, such as "default"
    tags: tuple[str, ...] = ()  # H is hidden, and F forbidden


def statements(text: str, package: str = "") -> Iterator[Statement]:
    """`package` is the module whose folder the file is in."""
    for line in text.splitlines():
        tcl, lua = _TCL.match(line.strip()), _LUA.match(line.strip())
        if tcl:
            verb, words = tcl.group(1), [word.strip('"{}') for word in tcl.group(2).split()]
        elif lua:
            verb, words = (
                lua.group(1),
                re.findall(r"""["']([^"']*)["']""", lua.group(2).partition(")")[0]),
            )
        else:
            continue
        if words and not any(re.search(r"[$\[]", word) for word in words):
            found = _statement(re.split(r"[-_\s]+", verb), words, package)
            # An indented line may be under a condition, and is believed only where it adds a name.
            yield from (each for each in found if not (line[0].isspace() and _restricts(each)))


def listing(text: str) -> Iterator[Listed]:
    folder = ""
    for line in map(str.strip, text.splitlines()):
        found = _LISTED.fullmatch(line)
        if line.endswith(":"):
            folder = line[:-1] if line.startswith("/") else ""
        elif found and not found.group(1).endswith("/"):
            name, marks, tags = found.groups("")
            if marks.startswith("@"):
                yield Listed(name, folder, alias=True, target=marks[1:])
            else:
                yield Listed(name, folder, symbols=_split(marks), tags=_split(tags))


def release(first_line: str) -> str | None:
    """The CDT or CPE release at the top of a modulerc file."""
    found = re.match(r"#%Module[\d.]*[ \t]+(?:CDT|CPE)[ \t]+([0-9]+\.[0-9][\w.-]*)", first_line)
    return found.group(1) if found else None


def _statement(verb: list[str], words: list[str], package: str) -> Iterator[Statement]:
    names = [
        re.sub(r"^\.?/", lambda _: package + "/", word)
        for word in words
        if word and not word.startswith("--")
    ]
    options = {word for word in words if word.startswith("--")}
    if not names:
        return
    if verb[0] == "set":
        yield Statement("alias", f"{package}/default", f"{package}/{names[0]}")
    elif verb == ["module", "version"]:
        yield from (
            Statement("alias", f"{names[0].rpartition('/')[0]}/{each}", names[0])
            for each in names[1:]
        )
    elif verb[1] in ("alias", "virtual"):
        yield from (Statement(verb[1], names[0], target) for target in names[1:2])
    elif options <= {"--hard"}:  # the others limit it to some users or dates
        yield from (
            Statement("forbid" if options or verb[1] == "forbid" else "hide", name)
            for name in names
        )


def _restricts(statement: Statement) -> bool:
    return statement.kind in ("hide", "forbid") or statement.name.endswith("/default")


def _split(text: str) -> tuple[str, ...]:
    return tuple(filter(None, text.split(":")))
