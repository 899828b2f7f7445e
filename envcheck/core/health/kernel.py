"""`health --kernel`: the probe of tier gpu, on every GPU at once."""

from __future__ import annotations

import json
import os
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from envcheck.core.findings import Finding, Outcome
from envcheck.core.health.drivers import unanswered
from envcheck.core.health.machine import names
from envcheck.core.knowledge.gpu_errors import by_code
from envcheck.core.probes.child import run_child
from envcheck.core.probes.protocol import answers, script

_BUSY = (2, 46)  # out of memory, and held in exclusive mode: what the container's own job does to a sound GPU
_FIX = "Look in the host's kernel log for Xid or amdgpu errors."
_LACKS = "--kernel needs a Python with ctypes, and libcuda, or HIP with hiprtc and a writable TMPDIR."


def run_kernel(stack: str, cwd: str, seconds: float) -> list[Finding]:
    deadline = time.monotonic() + seconds
    library = "libcuda.so.1" if stack == "cuda" else _in_rocm("libamdhip64")
    request = {"stack": stack, "library": library, "compilers": [_in_rocm("libhiprtc"), library]}

    def ask(gpu: int | None) -> dict[str, Any]:
        return _ask({**request, "gpu": gpu, "deadline": deadline}, cwd, deadline - time.monotonic())

    start = ask(None)
    if start["result"] != "ok":
        return [_trouble("gpu-start", stack, start, stack)]
    if not start["count"]:
        return [Finding("gpu-missing", "gpu", Outcome.FAIL, f"{library} counts no GPU.", (), _FIX)]
    with ThreadPoolExecutor(start["count"]) as pool:
        runs = list(pool.map(ask, range(start["count"])))
    bad = [_trouble("gpu-kernel", f"{stack}:{at}", run, stack) for at, run in enumerate(runs) if run["result"] != "ok"]
    return bad or [Finding("gpu-kernel", stack, Outcome.PASS, "A kernel gave the right values on each.")]


def _in_rocm(stem: str) -> str:
    """The copy in torch's wheel or in ROCm's folder, or else a name for the loader to find."""
    folders = [*(f"{site}/torch/lib" for site in sys.path), f"{os.environ.get('ROCM_PATH') or '/opt/rocm'}/lib"]
    folders += [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), f"/usr/lib/{os.uname().machine}-linux-gnu"]
    found = (f"{at}/{name}" for at in folders for name in names(at) if re.fullmatch(rf"{stem}\.so(\.\d+)?", name))
    return next(found, f"{stem}.so")


def _ask(request: dict[str, object], cwd: str, seconds: float) -> dict[str, Any]:
    argv = [sys.executable, "-I", "-S", "-B", "-c", script("kernel_probe"), json.dumps(request)]
    env = {name: value for name, value in os.environ.items() if name != "CUDA_DISABLE_PTX_JIT"}
    ended = run_child(argv, env={**env, "CUDA_CACHE_DISABLE": "1"}, cwd=cwd, timeout=seconds, keep=4096)
    said = {key: value for line in answers(ended.answer.decode("utf-8", "replace")) for key, value in line.items()}
    if "result" not in said:
        said["result"], said["detail"] = unanswered(ended, said.pop("step", ""))
    return said


def _trouble(rule: str, subject: str, said: dict[str, Any], stack: str) -> Finding:
    code, step, detail = said.get("code"), said.get("step", ""), said.get("detail", "")
    known = by_code(stack, code)
    if said["result"] == "wrong":
        text = f"wrong values from {step}: {detail}."
    elif code:
        text = f"{step} gives {known.label}. {known.cause}" if known else f"{step} gives error {code}."
    else:
        text = f"{detail}."
    outcome = Outcome.WARN if code in _BUSY else Outcome.FAIL
    fix = known.fix if known else _LACKS if said["result"] in ("unable", "absent", "unknown") else _FIX
    return Finding(rule, subject, outcome, f"On {subject}, {text}", (), fix)
