"""What a launcher on this machine needs of the network: its own addresses, and logins on its peers.

It also leaves variables for a rank in a private file, and removes that.

The request is JSON on stdin, and the answer JSON on stdout after the request's mark. It runs in the job's Python too,
which may be 3.6.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from typing import Any

AT_ONCE = 32


def addresses() -> "list[str]":
    try:
        return socket.gethostbyname_ex(socket.gethostname())[2]
    except OSError:
        return []


def free_port() -> int:
    with socket.socket() as handle:
        handle.bind(("", 0))  # it never listens
        return int(handle.getsockname()[1])


def log_in(argv: "list[str]", seconds: float) -> str:
    """Why that failed, or nothing."""
    try:
        nothing = subprocess.DEVNULL
        done = subprocess.run(
            argv, stdin=nothing, stdout=nothing, stderr=subprocess.PIPE, timeout=seconds
        )
    except OSError as error:
        return f"ssh cannot be started: {error.strerror}"
    except subprocess.TimeoutExpired:
        return f"no answer in {seconds:g} s"
    lines = done.stderr.decode("utf-8", "replace").strip().splitlines() or [
        f"exit status {done.returncode}"
    ]
    return lines[-1][:300] if done.returncode else ""


def save(variables: "dict[str, str]") -> str:
    """Return the path of a new file that only this user may read, or nothing if none can be written."""
    for directory in ("/tmp", "/dev/shm"):
        with contextlib.suppress(OSError):
            descriptor, path = tempfile.mkstemp(prefix="envcheck-", dir=directory)
            with os.fdopen(descriptor, "w") as file:
                json.dump(variables, file)
            return path
    return ""


def answer(request: "dict[str, Any]") -> "dict[str, Any]":
    if "save" in request:
        return {"path": save(request["save"])}
    if "remove" in request:
        os.unlink(request["remove"])
        return {}

    with ThreadPoolExecutor(AT_ONCE) as pool:
        refusals = list(pool.map(lambda argv: log_in(argv, request["seconds"]), request["logins"]))
    return {"addresses": addresses(), "port": free_port(), "refusals": refusals}


if __name__ == "__main__":
    asked = json.load(sys.stdin)
    print(f"\n{asked['mark']}{json.dumps(answer(asked))}")
