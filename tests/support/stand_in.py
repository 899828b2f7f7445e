"""A pretended GPU, and ways to run code that sees it."""

import json
import os
import subprocess
import sys

from envcheck.core.stand_in.session import PretendedGpu, open_stand_in

H100 = PretendedGpu(model="NVIDIA H100", arch="sm_90", driver="580.65.06", cuda="13.0")
UUID = "GPU-656e7663-6865-636b-2d73-74616e64696e"

COUNT_GPUS = """
import ctypes
count = ctypes.c_int()
ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(count))
print(count.value)
"""

# For a Python that can import envcheck.core, and that need not be this one
COUNT_GPUS_IN_A_CHILD = f"""
import subprocess, sys
from envcheck.core.stand_in.session import PretendedGpu, StandInUnavailable, open_stand_in
try:
    with open_stand_in({H100!r}, {{}}) as env:
        subprocess.run([sys.executable, "-c", {COUNT_GPUS!r}], env=env)
except StandInUnavailable as error:
    print(error)
"""

_PRELUDE = """
import ctypes, json
from ctypes import CDLL, byref, c_char_p, c_int, c_size_t, c_void_p, create_string_buffer
cuda = CDLL("libcuda.so.1")
def answer(*values):
    print(json.dumps(values))
"""


def run_with_gpu(*argv, gpu=H100, **variables):
    """Run a command that has to end well and quietly, and return its output."""
    with open_stand_in(gpu, {"PATH": os.defpath, **variables}) as env:
        done = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=60)

    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def ask(code, **settings):
    """Run Python code that has ctypes and `cuda`, and return the values that it gives `answer`."""
    return json.loads(run_with_gpu(sys.executable, "-c", _PRELUDE + code, **settings))
