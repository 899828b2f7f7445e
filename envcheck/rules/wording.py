"""How findings speak of files, versions and search paths."""

import posixpath
from collections.abc import Iterable, Sequence

from envcheck.core.facts import Copy, Facts
from envcheck.core.knowledge.components import BY_NAME
from envcheck.core.sonames import library_name

_ROUTES = {
    "cache": "ld.so.cache",
    "default": "default folder",
    "path": "opened by its path",
    "package": "opened first by the Python package",
    "observed": "seen in the running process",
    "elsewhere": "on no search path",
}


def route(copy: Copy) -> str:
    """The setting through which the loader gets to a file."""
    if copy.via == "ld_library_path":
        return f"LD_LIBRARY_PATH, entry {copy.entry}" + ("" if copy.folder else " (empty)")
    if copy.via in ("rpath", "runpath"):
        return f"{copy.via.upper()} of {base(copy.owner)}"
    return copy.owner if copy.via == "preload" else _ROUTES.get(copy.via, copy.via)


def base(path: str) -> str:
    return posixpath.basename(path)


def version_of(facts: Facts, path: str) -> str:
    """A component's version, or else what the file name says."""
    known = facts.installation(path)
    if known and known[1].version:
        return known[1].version
    name = library_name(path)
    return name.suffix if name and "." in name.suffix else ""


def titled(facts: Facts, path: str) -> str:
    """ "NCCL 2.14.3", or the path of a file that is no component's."""
    known = facts.installation(path)
    return f"{BY_NAME[known[0]].title} {known[1].version}" if known and known[1].version else path


def copies(facts: Facts, rows: Iterable[tuple[str, Copy]]) -> list[str]:
    """Evidence lines of label, path, version and route, in columns."""
    return columns([(label, copy.path, version_of(facts, copy.path), route(copy)) for label, copy in rows])


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        line(row[0], "  ".join(cell.ljust(width) for cell, width in zip(row[1:], widths[1:], strict=True) if width))
        for row in rows
    ]


def line(label: str, text: str) -> str:
    return f"{label:<8} {text}".rstrip()


def listed(names: Sequence[str], most: int = 3, total: int = 0) -> str:
    """ "a, b and 4 more"."""
    more = max(total, len(names)) - min(most, len(names))
    shown = [*names[:most], *([f"{more} more"] if more > 0 else [])]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def count(number: int, one: str, many: str = "") -> str:
    return f"{number} {one if number == 1 else many or one + 's'}"


def undo(copy: Copy) -> str:
    """How to stop the loader from taking a file, as the start of a sentence."""
    folder = copy.folder or posixpath.dirname(copy.path)
    if copy.via == "ld_library_path":
        return f"Remove {folder} from LD_LIBRARY_PATH"
    if copy.via == "preload":
        return f"Remove {folder} from {copy.owner}"
    if copy.via == "cache":
        return f"Take {folder} out of /etc/ld.so.conf.d and run ldconfig"
    return f"Remove or upgrade {copy.path}"


def prefer(winner: Copy, better: Copy) -> str:
    """How to make `better` load instead. LD_LIBRARY_PATH comes too late to beat an RPATH or a preload."""
    folder = better.folder if better.via == "elsewhere" else posixpath.dirname(better.path)
    if winner.via == "ld_library_path" and better.via != "elsewhere":
        return f"{undo(winner)}, or uninstall {winner.path}."
    if winner.via in ("ld_library_path", "runpath", "cache", "default"):
        return f"Put {folder} first on LD_LIBRARY_PATH, or upgrade {winner.path}."
    if winner.via == "preload":
        return f"{undo(winner)}."
    return f"{undo(winner)}, or set LD_PRELOAD={better.path}. LD_LIBRARY_PATH cannot override how it is found."
