"""How findings speak of files, versions and search paths."""

import posixpath
from collections.abc import Iterable, Sequence

from envcheck.core.components.table import BY_NAME
from envcheck.core.facts.loading import Copy
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Evidence, line
from envcheck.core.formats.sonames import library_name

_ROUTES = {
    "cache": "ld.so.cache",
    "default": "default folder",
    "path": "opened by its path",
    "package": "opened first by the Python package",
    "observed": "seen in the running process",
    "elsewhere": "on no search path",
}
_LABELS_OF_GOOD_COPIES = ("hidden", "sound")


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


def copies(facts: Facts, rows: Iterable[tuple[str, Copy]]) -> list[Evidence]:
    """Return a line with the path, the version and the route of each copy."""
    return [
        copy_line(label, copy, version_of(facts, copy.path), route(copy)) for label, copy in rows
    ]


def copy_line(label: str, copy: Copy, *notes: str) -> Evidence:
    """Return a line about a copy, which blames it and the setting that leads to it, unless it is the good one."""
    if label in _LABELS_OF_GOOD_COPIES:
        return line(label, copy.path, *notes)
    return line(
        label,
        copy.path,
        *notes,
        paths=filter(None, [copy.path, copy.folder]),
        variables=variables_of(copy),
    )


def variables_of(copy: Copy) -> list[str]:
    """Return the variable through which the loader gets to a file, if there is one."""
    if copy.via == "ld_library_path":
        return ["LD_LIBRARY_PATH"]
    if copy.via == "preload" and copy.owner == "LD_PRELOAD":
        return ["LD_PRELOAD"]
    return []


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


def frame_lines(frames: Sequence[str]) -> list[Evidence]:
    """Return a line for each of the innermost frames of a traceback. A frame reads "file:line in function"."""
    return [line("at", frame, paths=[frame.rpartition(":")[0]]) for frame in frames[-4:]]
