"""`health --kernel`: the probe of tier gpu, on every GPU at once."""

from __future__ import annotations

import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Sequence

from envcheck.core.findings import Finding, Outcome
from envcheck.core.health.machine import names
from envcheck.core.health.probing import BEFORE_FIRST_STEP, SLOW_FIX, START_FIX, Timeouts, run_probe
from envcheck.core.kinds import Stack
from envcheck.core.subjects.kernels.data import by_code

_BUSY = (
    2,
    46,
)  # out of memory, and held in exclusive mode: what the container's own job does to a sound GPU
_FIX = "Look in the host's kernel log for Xid or amdgpu errors."
_LACKS = (
    "--kernel needs a Python with ctypes, and libcuda, or HIP with hiprtc and a writable TMPDIR."
)


def run_kernel(
    stack: Stack, rocm_wheels: Sequence[str], cwd: str, timeouts: Timeouts
) -> list[Finding]:
    library = "libcuda.so.1" if stack == "cuda" else _in_rocm("libamdhip64", rocm_wheels)
    request = {
        "stack": stack,
        "library": library,
        "compilers": [_in_rocm("libhiprtc", rocm_wheels), library],
    }

    def ask(gpu: int | None) -> dict[str, Any]:
        return _ask({**request, "gpu": gpu, "deadline": timeouts.deadline}, cwd, timeouts)

    start = ask(None)
    if start["result"] != "ok":
        return [_trouble("gpu-start", stack, start, stack)]
    if not start["count"]:
        return [Finding("gpu-missing", "gpu", Outcome.FAIL, f"{library} counts no GPU.", (), _FIX)]
    with ThreadPoolExecutor(start["count"]) as pool:
        runs = list(pool.map(ask, range(start["count"])))
    bad = [
        _trouble("gpu-kernel", f"{stack}:{at}", run, stack)
        for at, run in enumerate(runs)
        if run["result"] != "ok"
    ]
    return bad or [
        Finding("gpu-kernel", stack, Outcome.PASS, "A kernel gave the right values on each.")
    ]


def _in_rocm(stem: str, rocm_wheels: Sequence[str]) -> str:
    """Return the first copy of one of ROCm's libraries, or else a name for the loader to find."""
    for directory in _rocm_directories(rocm_wheels):
        for name in names(directory):
            if re.fullmatch(rf"{stem}\.so(\.\d+)?", name):
                return f"{directory}/{name}"
    return f"{stem}.so"


def _rocm_directories(rocm_wheels: Sequence[str]) -> list[str]:
    """Wheels come first, since they load their own copy: a framework's, or the one in AMD's rocm-sdk-core."""
    wheels = [f"{site}/{package}" for site in sys.path for package in rocm_wheels]
    wheels += [
        f"{site}/{name}"
        for site in sys.path
        for name in names(site)
        if name.startswith("_rocm_sdk_core")
    ]
    homes = [os.environ.get("ROCM_PATH"), os.environ.get("ROCM_HOME"), "/opt/rocm"]

    directories = [f"{prefix}/lib" for prefix in (*wheels, *homes) if prefix]
    directories += os.environ.get("LD_LIBRARY_PATH", "").split(":")
    return [
        *directories,
        f"{sys.prefix}/lib",
        f"/usr/lib/{os.uname().machine}-linux-gnu",
        "/usr/lib64",
    ]


def _ask(request: dict[str, object], cwd: str, timeouts: Timeouts) -> dict[str, Any]:
    env = {name: value for name, value in os.environ.items() if name != "CUDA_DISABLE_PTX_JIT"}
    env["CUDA_CACHE_DISABLE"] = "1"
    lines, failure = run_probe(
        "subjects.kernels.kernel_probe", [json.dumps(request)], env=env, cwd=cwd, timeouts=timeouts
    )

    said = {key: value for line in lines for key, value in line.items()}
    if failure and said.get("result", "ok") == "ok":
        said.update(result=failure.state, step=failure.step, detail=failure.detail)
    return said


def _trouble(rule: str, subject: str, said: dict[str, Any], stack: Stack) -> Finding:
    code, step, detail = said.get("code"), said.get("step", ""), said.get("detail", "")
    known = by_code(stack, code)
    if said["result"] == "wrong":
        text = f"wrong values from {step}: {detail}."
    elif code:
        text = (
            f"{step} gives {known.label}. {known.cause}" if known else f"{step} gives error {code}."
        )
    else:
        text = f"{detail}."
    outcome = Outcome.WARN if code in _BUSY else Outcome.FAIL
    fix = known.fix if known else _choose_fix(said["result"], step)
    return Finding(rule, subject, outcome, f"On {subject}, {text}", (), fix)


def _choose_fix(result: str, step: str) -> str:
    if result in ("unable", "absent", "unknown"):
        return _LACKS
    if result == "slow":
        return SLOW_FIX
    return START_FIX if step == BEFORE_FIRST_STEP else _FIX
