"""Removes a container, a temporary folder or a Slurm job once envcheck is done with it, or has been killed.

    python sweeper.py DESCRIPTOR COMMAND...

It waits for its stdin to close, then runs the command that removes the thing. DESCRIPTOR stays open while
a process lives that may still be making it, so it goes on until that closes too.
"""

from __future__ import annotations

import select
import subprocess
import sys
import time

PATIENCE = 600.0
PAUSE = 0.2


def main(clients: int, remove: list[str]) -> None:
    sys.stdin.buffer.read()
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        clients_gone = select.select([clients], [], [], PAUSE)[0]
        said = subprocess.run(remove, capture_output=True, timeout=PATIENCE).stderr
        if b"in progress" in said:  # the engine is removing it, as --rm asked
            time.sleep(PAUSE)
        elif clients_gone:
            return


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
