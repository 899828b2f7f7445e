"""Finds what a launcher on this machine needs of the network: its addresses, and logins on peers.

On request it instead saves variables for a rank in a private file, or removes that file.

The request is JSON on stdin, and the answer is JSON on stdout, after the request's mark. This
script also runs in the job's Python, which may be 3.6.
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

MAX_PARALLEL_LOGINS = 32  # logins that are tried in parallel
MAX_ERROR_LENGTH = 300


def find_addresses() -> "list[str]":
    try:
        _, _, addresses = socket.gethostbyname_ex(socket.gethostname())
    except OSError:
        return []
    return addresses


def find_free_port() -> int:
    with socket.socket() as handle:
        handle.bind(("", 0))  # it never listens
        return int(handle.getsockname()[1])


def try_login(argv: "list[str]", timeout: float) -> str:
    """Run an ssh command, and return why it failed, or "" if it worked."""
    try:
        process = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            timeout=timeout,
        )
    except OSError as error:
        return f"ssh cannot be started: {error.strerror}"
    except subprocess.TimeoutExpired:
        return f"no answer in {timeout:g} s"

    if process.returncode == 0:
        return ""

    lines = process.stderr.decode("utf-8", "replace").strip().splitlines()
    if not lines:
        return f"exit status {process.returncode}"
    return lines[-1][:MAX_ERROR_LENGTH]


def save_variables(variables: "dict[str, str]") -> str:
    """Return the path of a new file that only this user may read, or "" if none can be written."""
    for directory in ("/tmp", "/dev/shm"):
        with contextlib.suppress(OSError):
            descriptor, path = tempfile.mkstemp(prefix="envcheck-", dir=directory)
            with os.fdopen(descriptor, "w") as file:
                json.dump(variables, file)
            return path
    return ""


def answer_request(request: "dict[str, Any]") -> "dict[str, Any]":
    if "save" in request:
        return {"path": save_variables(request["save"])}
    if "remove" in request:
        os.unlink(request["remove"])
        return {}

    timeout = request["seconds"]
    with ThreadPoolExecutor(MAX_PARALLEL_LOGINS) as pool:
        refusals = list(pool.map(lambda argv: try_login(argv, timeout), request["logins"]))
    return {"addresses": find_addresses(), "port": find_free_port(), "refusals": refusals}


def main() -> None:
    request = json.load(sys.stdin)
    answer = json.dumps(answer_request(request))
    print(f"\n{request['mark']}{answer}")


if __name__ == "__main__":
    main()
