"""Removes a container, a temporary directory or a Slurm job once envcheck is done or is killed.

    python sweeper.py DESCRIPTOR COMMAND...

It waits for its stdin to close, and then runs the command that removes the thing. DESCRIPTOR is a
pipe that stays open as long as any process that may still be creating the thing. So the command is
repeated until that pipe closes too.
"""

from __future__ import annotations

import select
import subprocess
import sys
import time

SWEEP_TIMEOUT = 600.0
RETRY_INTERVAL = 0.2


def main(creators_pipe: int, remove_argv: list[str]) -> None:
    sys.stdin.buffer.read()

    deadline = time.monotonic() + SWEEP_TIMEOUT
    while time.monotonic() < deadline:
        # Nothing is written to the pipe, so it becomes readable only when it closes.
        closed_pipes, _, _ = select.select([creators_pipe], [], [], RETRY_INTERVAL)
        removal = subprocess.run(remove_argv, capture_output=True, timeout=SWEEP_TIMEOUT)

        if b"in progress" in removal.stderr:  # the engine is removing it, as --rm asked
            time.sleep(RETRY_INTERVAL)
        elif closed_pipes:
            return


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
