"""The environment of a running container's main process, from /proc."""

from __future__ import annotations

import os
from typing import NamedTuple

from envcheck.core.job import programs

_INITS = (*programs.INITS, "init")
_WAITING = (*programs.SHELLS, *programs.WRAPPERS, "su")


class Process(NamedTuple):
    env: dict[str, str]
    workdir: str
    is_shell: bool  # /proc shows what a process started with, not what a shell has exported since


def main_process() -> Process:
    """Process 1, or what it runs if it is an init, a shell or a wrapper. Raises OSError."""
    children, pid = _children(), 1
    while pid in children:
        names = _names(pid)
        if names[0] in _INITS:
            pid = children[pid][0]  # later children are orphans that it adopted
        elif names[0] in _WAITING or (
            names[0].startswith("python") and names[1] in programs.WRAPPERS
        ):
            pid = children[pid][-1]  # earlier children run in the background
        else:
            break
    env = parse_environ(_read(pid, "environ"))
    return Process(env, os.readlink(f"/proc/{pid}/cwd"), _names(pid)[0] in programs.SHELLS)


def parse_environ(data: bytes) -> dict[str, str]:
    pairs = (os.fsdecode(entry).partition("=") for entry in data.split(b"\0"))
    return {name: value for name, equals, value in pairs if name and equals}


def _children() -> dict[int, list[int]]:
    """The living children of each process, oldest first."""
    found = []
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        try:
            fields = _read(pid, "stat").rpartition(b")")[2].split()  # proc(5), from field 3 on
        except OSError:  # it has ended
            continue
        if fields and fields[0] != b"Z":
            found.append((int(fields[19]), pid, int(fields[1])))
    children: dict[int, list[int]] = {}
    for _, pid, parent in sorted(found):
        children.setdefault(parent, []).append(pid)
    return children


def _names(pid: int) -> list[str]:
    """The file names of a process's first two arguments."""
    words = [*os.fsdecode(_read(pid, "cmdline")).split("\0"), ""][:2]
    return [os.path.basename(word).lstrip("-") for word in words]


def _read(pid: int, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read()
