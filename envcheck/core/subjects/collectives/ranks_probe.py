"""Starts the ranks of an all-reduce, passes on their reports, and leaves no process or file behind.

The request is JSON on stdin, and run_allreduce.py makes it.

Launchers put their daemons and ranks in sessions of their own, out of reach of a signal to the
group, so this process adopts its orphaned descendants and kills them itself. Launchers also listen
on every interface and have no setting against it, so they get a network that has only loopback.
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

SCRATCH = "@SCRATCH@"  # stands for the temporary directory, in commands and variables
MIN_FREE_BYTES = 40 << 20  # for two ranks' shared memory
POLL_INTERVAL = 0.02  # seconds
KILL_TIMEOUT = 2  # seconds

# From Linux's headers
PR_SET_CHILD_SUBREAPER = 36
CLONE_NEWUSER = 0x10000000
CLONE_NEWNET = 0x40000000
SIOCGIFFLAGS = 0x8913
SIOCSIFFLAGS = 0x8914
IFF_UP = 1
IFREQ = struct.Struct("16sH22x")  # the name and the flags of an interface


class Unable(Exception):
    """This machine does not allow the test."""


def is_interface_up(name: str) -> bool:
    with socket.socket() as handle:
        reply = fcntl.ioctl(handle, SIOCGIFFLAGS, IFREQ.pack(name.encode(), 0))
    _, flags = IFREQ.unpack(reply)
    return bool(flags & IFF_UP)


def isolate_network(libc: Any) -> None:
    """Move this process to a network namespace that has only loopback, unless it is in one."""
    interfaces = {name for _, name in socket.if_nameindex() if is_interface_up(name)}
    if interfaces == {"lo"}:
        return

    if libc.unshare(CLONE_NEWNET) != 0:
        unshare_without_privileges(libc)

    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, IFREQ.pack(b"lo", IFF_UP))


def unshare_without_privileges(libc: Any) -> None:
    """Make a network namespace inside a new user namespace, where this user keeps its IDs."""
    user = os.geteuid()
    group = os.getegid()
    if libc.unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0:
        raise Unable(
            "its launcher would listen on the network, "
            "and this user is not allowed to create a network namespace"
        )

    write_file("/proc/self/setgroups", "deny")
    write_file("/proc/self/uid_map", f"{user} {user} 1")
    write_file("/proc/self/gid_map", f"{group} {group} 1")


def write_file(path: str, text: str) -> None:
    with open(path, "w", encoding="utf-8") as file:
        file.write(text)


def make_scratch_directory(parents: list[str]) -> str:
    for parent in parents:
        with contextlib.suppress(OSError):
            if shutil.disk_usage(parent).free >= MIN_FREE_BYTES:
                return tempfile.mkdtemp(prefix="envcheck-", dir=parent)
    raise Unable(f"none of {', '.join(parents)} is writable with {MIN_FREE_BYTES >> 20} MB free")


def list_children() -> list[int]:
    children = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as file:
            fields_after_name = file.read().rpartition(b")")[2].split()
            parent_pid = int(fields_after_name[1])
            if parent_pid == os.getpid():
                children.append(int(pid))
    return children


def kill_descendants() -> None:
    """Kill this process's children until it has none. Each that dies leaves its own to this one."""
    deadline = time.monotonic() + KILL_TIMEOUT

    with contextlib.suppress(ChildProcessError):  # no child is left
        while time.monotonic() < deadline:
            for pid in list_children():
                with contextlib.suppress(OSError):
                    # Until a child is reaped, no other process can get its ID.
                    if not try_reap(pid):
                        os.kill(pid, signal.SIGKILL)

            if not try_reap(-1):
                time.sleep(POLL_INTERVAL / 4)


def try_reap(pid: int) -> bool:
    """Reap a child if it has ended, and return whether it had. -1 stands for any child."""
    reaped_pid, _ = os.waitpid(pid, os.WNOHANG)
    return reaped_pid != 0


def start_processes(request: dict[str, Any], scratch: str) -> list[subprocess.Popen[bytes]]:
    """Write the ranks' files, and start the launcher or else the ranks themselves."""
    report = f"{scratch}/report"
    rank_request = {**request["rank_request"], "report": report, "began": time.monotonic()}
    write_file(f"{scratch}/rank.py", request["rank_script"])
    write_file(f"{scratch}/task", json.dumps(rank_request))
    write_file(report, "")

    argv = [word.replace(SCRATCH, scratch) for word in request["argv"]]
    env = {name: value.replace(SCRATCH, scratch) for name, value in request["env"].items()}

    # The pipe stays open and empty, because Hydra dies of SIGPIPE if it passes on an end of input
    # to ranks that have exited.
    return [
        subprocess.Popen(argv, env={**env, **variables}, stdin=subprocess.PIPE)
        for variables in request["process_variables"]
    ]


def wait_for_processes(
    request: dict[str, Any], processes: list[subprocess.Popen[bytes]], report: str
) -> int | None:
    """Return the exit status, or None at the deadline.

    Once every rank has reported that it is done, the processes have only a short time left to exit,
    and the status is 0 if they do not.
    """
    deadline = time.monotonic() + request["timeout"]
    is_done = False

    while time.monotonic() < deadline:
        statuses = [process.poll() for process in processes]
        for status in statuses:
            if status:
                return status
        if None not in statuses:
            return 0

        with open(report, "rb") as file:
            done_count = file.read().count(b'"step": "done"')
        if not is_done and done_count >= request["rank_request"]["ranks"]:
            is_done = True
            deadline = time.monotonic() + request["exit_timeout"]

        time.sleep(POLL_INTERVAL)

    return 0 if is_done else None


def run_ranks(request: dict[str, Any]) -> bytes:
    """Return the lines that the ranks reported, followed by one with the exit status."""
    import ctypes  # here, so that a Python without it only skips the test

    libc = ctypes.CDLL(None)
    is_subreaper = libc.prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    if not is_subreaper or not os.path.exists("/proc/self/stat"):
        raise Unable("the processes that it starts could not be tracked")

    if request["isolate_network"]:
        isolate_network(libc)

    scratch = make_scratch_directory(request["scratch_parents"])
    report = f"{scratch}/report"
    try:
        processes = start_processes(request, scratch)
        status = wait_for_processes(request, processes, report)
        with open(report, "rb") as file:
            return file.read() + b"\n" + json.dumps({"status": status}).encode()
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        kill_descendants()
        shutil.rmtree(scratch, ignore_errors=True)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    with os.fdopen(int(os.environ["ENVCHECK_ANSWER_FD"]), "wb") as answer:
        try:
            answer.write(run_ranks(json.load(sys.stdin)))
        except (Unable, OSError, ImportError) as error:
            answer.write(json.dumps({"ended": "skipped", "detail": str(error)}).encode())


if __name__ == "__main__":
    main()
