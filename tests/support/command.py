"""The command, in a process of its own."""

import subprocess
import sys


def envcheck(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "envcheck", *map(str, arguments)], capture_output=True, text=True
    )
