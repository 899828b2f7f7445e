"""What a launcher on this machine needs of the network: its own addresses, and logins on its peers.

The request is JSON on stdin, and the answer JSON on stdout after the request's mark. It runs in the job's Python too,
which may be 3.6.
"""

import json
import socket
import subprocess
import sys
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
        done = subprocess.run(argv, stdin=nothing, stdout=nothing, stderr=subprocess.PIPE, timeout=seconds)
    except OSError as error:
        return f"ssh cannot be started: {error.strerror}"
    except subprocess.TimeoutExpired:
        return f"no answer in {seconds:g} s"
    lines = done.stderr.decode("utf-8", "replace").strip().splitlines() or [f"exit status {done.returncode}"]
    return lines[-1][:300] if done.returncode else ""


def answer(request: "dict[str, Any]") -> "dict[str, Any]":
    with ThreadPoolExecutor(AT_ONCE) as pool:
        refusals = list(pool.map(lambda argv: log_in(argv, request["seconds"]), request["logins"]))
    return {"addresses": addresses(), "port": free_port(), "refusals": refusals}


if __name__ == "__main__":
    asked = json.load(sys.stdin)
    print(f"\n{asked['mark']}{json.dumps(answer(asked))}")
