"""Starts the ranks of an all-reduce, passes on what they report, and leaves no process or file behind.

The request is JSON on stdin. Launchers put their daemons and ranks in sessions of their own, out of reach of a
signal to the group, so this process adopts its orphaned descendants and ends them itself. Launchers also listen on
every interface and have no setting against it, so they get a network that has only loopback.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from typing import Any

SCRATCH = "@SCRATCH@"  # in commands and variables
ROOM = 40 << 20  # for two ranks' shared memory
TICK = 0.02
PR_SET_CHILD_SUBREAPER = 36
CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
SIOCGIFFLAGS, SIOCSIFFLAGS, IFF_UP = 0x8913, 0x8914, 1
_IFREQ = struct.Struct("16sH22x")


class Unable(Exception):
    """This machine does not allow the test."""


def is_up(name: str) -> bool:
    with socket.socket() as handle:
        return bool(
            _IFREQ.unpack(fcntl.ioctl(handle, SIOCGIFFLAGS, _IFREQ.pack(name.encode(), 0)))[1]
            & IFF_UP
        )


def confine(libc: Any) -> None:
    if {name for _, name in socket.if_nameindex() if is_up(name)} == {"lo"}:
        return
    user, group = os.geteuid(), os.getegid()
    if libc.unshare(CLONE_NEWNET):
        if libc.unshare(CLONE_NEWUSER | CLONE_NEWNET):
            raise Unable(
                "its launcher would listen on the network, and this user may not make a network namespace"
            )
        for name, text in (
            ("setgroups", "deny"),
            ("uid_map", f"{user} {user} 1"),
            ("gid_map", f"{group} {group} 1"),
        ):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, _IFREQ.pack(b"lo", IFF_UP))


def make_scratch(folders: list[str]) -> str:
    for folder in folders:
        with contextlib.suppress(OSError):
            if shutil.disk_usage(folder).free >= ROOM:
                return tempfile.mkdtemp(prefix="envcheck-", dir=folder)
    raise Unable(f"none of {', '.join(folders)} is writable with {ROOM >> 20} MB free")


def children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


def end_descendants() -> None:
    """Each one that dies hands its children to this process. An unreaped child's number is no other's."""
    deadline = time.monotonic() + 2
    with contextlib.suppress(ChildProcessError):
        while time.monotonic() < deadline:
            for pid in children():
                with contextlib.suppress(OSError):
                    if os.waitpid(pid, os.WNOHANG)[0] == 0:
                        os.kill(pid, signal.SIGKILL)
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                time.sleep(TICK / 4)


def start(request: dict[str, Any], scratch: str) -> list[subprocess.Popen[bytes]]:
    task = json.dumps({**request["task"], "report": f"{scratch}/report", "began": time.monotonic()})
    for name, text in (("rank.py", request["script"]), ("task", task), ("report", "")):
        with open(f"{scratch}/{name}", "w", encoding="utf-8") as file:
            file.write(text)
    argv = [word.replace(SCRATCH, scratch) for word in request["argv"]]
    env = {name: value.replace(SCRATCH, scratch) for name, value in request["env"].items()}
    # The pipe stays open and empty: Hydra dies of SIGPIPE if it passes on an end of input to ranks that have left.
    return [
        subprocess.Popen(argv, env={**env, **own}, stdin=subprocess.PIPE)
        for own in request["copies"]
    ]


def watch(
    request: dict[str, Any], processes: list[subprocess.Popen[bytes]], report: str
) -> int | None:
    """The exit status, or None at the deadline."""
    deadline, done = time.monotonic() + request["seconds"], False
    while time.monotonic() < deadline:
        statuses = [process.poll() for process in processes]
        if any(statuses) or None not in statuses:
            return next(filter(None, statuses), 0)
        with open(report, "rb") as file:
            if not done and file.read().count(b'"step": "done"') >= request["task"]["ranks"]:
                deadline, done = time.monotonic() + request["linger"], True
        time.sleep(TICK)
    return 0 if done else None


def run(request: dict[str, Any]) -> bytes:
    import ctypes

    libc = ctypes.CDLL(None)
    if libc.prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))) or not os.path.exists(
        "/proc/self/stat"
    ):
        raise Unable("the processes that it starts could not be followed")
    if request["confine"]:
        confine(libc)
    scratch = make_scratch(request["folders"])
    try:
        processes = start(request, scratch)
        status = watch(request, processes, f"{scratch}/report")
        with open(f"{scratch}/report", "rb") as file:
            return file.read() + b"\n" + json.dumps({"status": status}).encode()
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        end_descendants()
        shutil.rmtree(scratch, ignore_errors=True)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with os.fdopen(int(os.environ["ENVCHECK_ANSWER_FD"]), "wb") as out:
        try:
            out.write(run(json.load(sys.stdin)))
        except (Unable, OSError, ImportError) as error:
            out.write(json.dumps({"ended": "skipped", "detail": str(error)}).encode())


if __name__ == "__main__":
    main()
