"""The files that the installed packages load in a rehearsal, against those on the real GPU."""

import os
import subprocess
import sys

import pytest

from envcheck.core.collect import collect
from envcheck.core.filesystem import DirectoryFileSystem
from envcheck.core.frameworks.registry import PROBE_ENV
from envcheck.core.loader.host_libraries import is_host_provided
from envcheck.core.plan import Launch, Plan, PlannedHost
from envcheck.core.rehearsal import collector

pytestmark = pytest.mark.gpu

LIST_FILES = """
import importlib, sys
importlib.import_module(sys.argv[1])
print(*(line.split()[-1] for line in open("/proc/self/maps") if " r-xp " in line), sep="\\n")
"""


def describe_real_gpu():
    query = ["nvidia-smi", "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader"]
    model, capability, driver = (
        subprocess.check_output(query, text=True).splitlines()[0].split(", ")
    )
    arch = "sm_" + capability.replace(".", "")
    return PlannedHost("real", model=model.removeprefix("NVIDIA "), arch=arch, driver=driver)


def select_packaged(paths):
    """Leave out the driver's files, and those of the system and the standard library."""
    packaged = {path for path in paths if "-packages/" in path or "/cuda" in path}
    return {path for path in packaged if not is_host_provided(os.path.basename(path))}


def test_a_rehearsal_loads_what_a_real_gpu_does(monkeypatch):
    # envcheck itself never pretends a GPU beside a real one.
    monkeypatch.setattr(collector, "_has_nvidia_gpu", lambda context: False)
    plan = Plan(tier="exec", python=sys.executable, hosts=(describe_real_gpu(),))
    facts = collect(DirectoryFileSystem("/"), Launch("node", dict(os.environ)), plan, print)

    assert facts.rehearsal, "install a framework for CUDA, such as torch, for this Python"
    (run,) = facts.rehearsal.runs
    assert not run.failure

    on_gpu = set()
    for module in {item.module for item in run.imports}:
        command = [sys.executable, "-c", LIST_FILES, module]
        output = subprocess.check_output(command, text=True, env={**PROBE_ENV, **os.environ})
        on_gpu.update(output.splitlines())

    assert select_packaged(on_gpu)
    assert select_packaged(run.files) == select_packaged(on_gpu)
