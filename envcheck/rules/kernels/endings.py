"""How the ending of a probe is worded."""

import re

from envcheck.core.facts.kernels import Driver, Ending
from envcheck.core.findings import Evidence, Finding, Outcome, line
from envcheck.core.health.probing import BEFORE_FIRST_STEP, SLOW_FIX, START_FIX
from envcheck.core.kinds import Stack
from envcheck.core.subjects.kernels.data import NO_DEVICE, by_code
from envcheck.rules.engine.define import finding

APIS = {"cuda": "CUDA", "rocm": "HIP"}
_LOGS = {"cuda": "Xid errors", "rocm": "amdgpu errors"}
_ALARMING = re.compile(r"error|fail|fault|unable|cannot|could not|^[EFW]\d{4} ", re.I)


def finds_none(driver: Driver) -> bool:
    """Whether it has no GPU for want of a library or a device, and not because it broke."""
    start = driver.start
    return not driver.gpus and (
        start.result in ("ok", "absent") or start.code in NO_DEVICE[driver.stack]
    )


def explained(stack: Stack, ending: Ending) -> tuple[str, str]:
    """What went wrong in a call of the driver, as sentences, and the fix."""
    step, log = ending.step, f"Look for {_LOGS[stack]} in the kernel log"
    known = by_code(stack, ending.code)
    if known:
        return f"{step} returned {known.label}. {known.cause}", known.fix
    if ending.result == "error" and ending.code is None:
        return (
            f"{step} could not be called: {ending.detail}.",
            "Put the vendor's own library in this file's place.",
        )
    if ending.result == "error":
        header = "cuda.h" if stack == "cuda" else "hip_runtime_api.h"
        return f"{step} returned error {ending.code}.", f"{header} describes this code. {log}."
    if ending.result == "wrong":
        fix = f"Take this GPU out of service and run the vendor's diagnostics. {log}."
        return f"wrong values from {step}: {ending.detail}.", fix
    if step == BEFORE_FIRST_STEP:
        return stopped(ending), START_FIX
    if step.startswith("hiprtc"):
        return stopped(
            ending
        ), "Use a ROCm that supports this GPU: hiprtc crashes on a target that it does not know."
    slow = " If the machine is only slow, raise --timeout." * (ending.result == "hang")
    return stopped(
        ending
    ), f"{log}, and check that the library is of the kernel driver's release.{slow}"


def too_slow(subject: str, question: str, ending: Ending) -> Finding:
    """Running out of time is no fault, and no pass either."""
    message = f"Whether {question} is not known: the time was up during {ending.step}."
    return finding(subject, Outcome.UNKNOWN, message, printed(ending), SLOW_FIX, declared=True)


def stopped(ending: Ending) -> str:
    verb = {"crash": "crashed", "hang": "hung", "exit": "ended the process"}.get(
        ending.result, "failed"
    )
    return f"{ending.step} {verb}: {first_line(ending.detail).removesuffix('.')}."


def first_line(text: str) -> str:
    return text.strip().partition("\n")[0][:400]


def printed(ending: Ending) -> list[Evidence]:
    """The last lines of stderr that tell of trouble, or else its very last."""
    lines = [text.strip() for text in ending.stderr.splitlines() if text.strip()]
    alarming = [text for text in lines if _ALARMING.search(text)]
    return [line("stderr", text[:400]) for text in alarming[-3:] or lines[-1:]]


def deferred(subject: str, message: str, cause: Finding) -> Finding:
    return finding(subject, Outcome.SKIP, f"{message} See {cause.rule} {cause.subject}.")
