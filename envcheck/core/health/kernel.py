"""`health --kernel`, which runs the kernel probe of tier gpu on every GPU at once."""

from __future__ import annotations

import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Sequence

from envcheck.core.findings import Finding, Outcome
from envcheck.core.health.machine import list_directory, list_rocm_homes
from envcheck.core.health.probing import BEFORE_FIRST_STEP, SLOW_FIX, START_FIX, Timeouts, run_probe
from envcheck.core.kinds import Stack
from envcheck.core.subjects.kernels.data import find_error_by_code

# Out of memory, and held in exclusive mode. The container's own job does this to a healthy GPU.
_BUSY_CODES = (2, 46)

_KERNEL_LOG_FIX = "Check the host's kernel log for Xid or amdgpu errors."
_PREREQUISITES_FIX = (
    "--kernel needs a Python with ctypes, and libcuda, or HIP with hiprtc and a writable TMPDIR."
)


def run_kernel(
    stack: Stack, rocm_wheels: Sequence[str], cwd: str, timeouts: Timeouts
) -> list[Finding]:
    """Return a finding for each GPU on which a kernel fails, or one that says that none did."""
    library = "libcuda.so.1" if stack == "cuda" else _find_rocm_library("libamdhip64", rocm_wheels)
    compilers = [_find_rocm_library("libhiprtc", rocm_wheels), library]

    def probe_gpu(gpu: int | None) -> dict[str, Any]:
        request = {
            "stack": stack,
            "library": library,
            "compilers": compilers,
            "gpu": gpu,
            "deadline": timeouts.deadline,
        }
        return _run_kernel_probe(json.dumps(request), cwd, timeouts)

    start = probe_gpu(gpu=None)  # this only starts the driver and counts the GPUs
    if start["result"] != "ok":
        return [_report_failure(rule="gpu-start", subject=stack, answer=start, stack=stack)]
    if not start["count"]:
        message = f"{library} finds no GPU."
        return [Finding("gpu-missing", "gpu", Outcome.FAIL, message, fix=_KERNEL_LOG_FIX)]

    with ThreadPoolExecutor(start["count"]) as pool:
        answers = list(pool.map(probe_gpu, range(start["count"])))

    failures = []
    for index, answer in enumerate(answers):
        if answer["result"] != "ok":
            failures.append(_report_failure("gpu-kernel", f"{stack}:{index}", answer, stack))

    if failures:
        return failures
    return [
        Finding(
            "gpu-kernel", stack, Outcome.PASS, "A test kernel gave correct results on each GPU."
        )
    ]


def _find_rocm_library(stem: str, rocm_wheels: Sequence[str]) -> str:
    """Return the first copy of one of ROCm's libraries, or else a name for the loader to find."""
    for directory in _list_rocm_directories(rocm_wheels):
        for name in list_directory(directory):
            if re.fullmatch(rf"{stem}\.so(\.\d+)?", name):
                return f"{directory}/{name}"
    return f"{stem}.so"


def _list_rocm_directories(rocm_wheels: Sequence[str]) -> list[str]:
    # Wheels come first, since they load their own copy: a framework's, or that of AMD's
    # rocm-sdk-core.
    prefixes = []
    for site in sys.path:
        for package in rocm_wheels:
            prefixes.append(f"{site}/{package}")

    for site in sys.path:
        for name in list_directory(site):
            if name.startswith("_rocm_sdk_core"):
                prefixes.append(f"{site}/{name}")

    prefixes += list_rocm_homes(os.environ)

    directories = [f"{prefix}/lib" for prefix in prefixes]
    directories += os.environ.get("LD_LIBRARY_PATH", "").split(":")
    directories += [f"{sys.prefix}/lib", f"/usr/lib/{os.uname().machine}-linux-gnu", "/usr/lib64"]
    return directories


def _run_kernel_probe(request: str, cwd: str, timeouts: Timeouts) -> dict[str, Any]:
    """Return the lines of the probe's answer merged into one, with any crash or hang as result."""
    env = dict(os.environ)
    env.pop("CUDA_DISABLE_PTX_JIT", None)
    env["CUDA_CACHE_DISABLE"] = "1"

    lines, failure = run_probe(
        "subjects.kernels.kernel_probe", [request], env=env, cwd=cwd, timeouts=timeouts
    )

    answer: dict[str, Any] = {}
    for line in lines:
        answer.update(line)

    if failure and answer.get("result", "ok") == "ok":
        answer.update(result=failure.state, step=failure.step, detail=failure.detail)
    return answer


def _report_failure(rule: str, subject: str, answer: dict[str, Any], stack: Stack) -> Finding:
    code = answer.get("code")
    step = answer.get("step", "")
    detail = answer.get("detail", "")
    known_error = find_error_by_code(stack, code)

    if answer["result"] == "wrong":
        description = f"wrong values from {step}: {detail}."
    elif code and known_error:
        description = f"{step} gives {known_error.label}. {known_error.cause}"
    elif code:
        description = f"{step} returns error {code}."
    else:
        description = f"{detail}."

    return Finding(
        rule=rule,
        subject=subject,
        outcome=Outcome.WARN if code in _BUSY_CODES else Outcome.FAIL,
        message=f"On {subject}, {description}",
        fix=known_error.fix if known_error else _choose_fix(answer["result"], step),
    )


def _choose_fix(result: str, step: str) -> str:
    if result in ("unable", "absent", "unknown"):
        return _PREREQUISITES_FIX
    if result == "slow":
        return SLOW_FIX
    if step == BEFORE_FIRST_STEP:
        return START_FIX
    return _KERNEL_LOG_FIX
