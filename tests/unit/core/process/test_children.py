"""Ending all children at once."""

import subprocess
import sys

END_ALL = """
import os, sys
from concurrent.futures import ThreadPoolExecutor
from envcheck.core.process.child import end_all_children, run_child

def start(script):
    return run_child(["/bin/sh", "-c", script], env=os.environ, cwd="/", timeout=1000)

os.mkfifo(sys.argv[1])
running = ThreadPoolExecutor().submit(start, f"echo > {sys.argv[1]}; sleep 1000")
open(sys.argv[1]).read()
end_all_children()
print(running.result().status)
start("true")
"""


def test_end_all_ends_children_and_refuses_new_ones(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", END_ALL, tmp_path / "up"], capture_output=True, text=True
    )
    assert done.stdout == "-15\n"
    assert "the collector is stopping" in done.stderr
