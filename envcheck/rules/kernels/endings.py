"""Describe how a probe of a GPU, of its driver or of a framework ended."""

import re

from envcheck.core.facts.kernels import Driver, Ending
from envcheck.core.findings import Evidence, Finding, Outcome, line
from envcheck.core.health.probing import BEFORE_FIRST_STEP, SLOW_FIX, START_FIX
from envcheck.core.kinds import Stack
from envcheck.core.subjects.kernels.data import NO_DEVICE_CODES, find_error_by_code
from envcheck.rules.engine.define import finding

API_NAMES = {"cuda": "CUDA", "rocm": "HIP"}
RAISE_TIMEOUT_HINT = "If the machine is only slow, raise --timeout."

_KERNEL_LOG_ERRORS = {"cuda": "Xid errors", "rocm": "amdgpu errors"}
_HEADERS = {"cuda": "cuda.h", "rocm": "hip_runtime_api.h"}
_VERB_BY_RESULT = {"crash": "crashed", "hang": "hung", "exit": "ended the process"}
_MAX_LINE_LENGTH = 400
_MAX_STDERR_LINES = 3

# A word that tells of trouble, or glog's prefix for an error or a warning, such as "E0412 "
_TROUBLE = re.compile(r"error|fail|fault|unable|cannot|could not|^[EFW]\d{4} ", re.IGNORECASE)


def has_no_library_or_device(driver: Driver) -> bool:
    """Return whether a driver has no GPU because there is no library or no device.

    A driver that has none because it broke does not count.
    """
    if driver.gpus:
        return False
    return (
        driver.start.result in ("ok", "absent")
        or driver.start.code in NO_DEVICE_CODES[driver.stack]
    )


def explain_driver_failure(stack: Stack, ending: Ending) -> tuple[str, str]:
    """Return what went wrong in a call of the driver, as sentences, and the fix."""
    step = ending.step
    read_log = f"Look for {_KERNEL_LOG_ERRORS[stack]} in the kernel log"

    error = find_error_by_code(stack, ending.code)
    if error:
        return f"{step} returned {error.label}. {error.cause}", error.fix

    if ending.result == "error" and ending.code is None:
        fix = "Replace this file with the vendor's own library."
        return f"{step} could not be called: {ending.detail}.", fix

    if ending.result == "error":
        fix = f"{_HEADERS[stack]} describes this code. {read_log}."
        return f"{step} returned error {ending.code}.", fix

    if ending.result == "wrong":
        fix = f"Take this GPU out of service and run the vendor's diagnostics. {read_log}."
        return f"wrong values from {step}: {ending.detail}.", fix

    if step == BEFORE_FIRST_STEP:
        fix = START_FIX
    elif step.startswith("hiprtc"):
        fix = "Use a ROCm that supports this GPU: hiprtc crashes on a target that it does not know."
    else:
        fix = (
            f"{read_log}, and check that the library is from the same release as the kernel driver."
        )
        if ending.result == "hang":
            fix += f" {RAISE_TIMEOUT_HINT}"

    return describe_stop(ending), fix


def describe_stop(ending: Ending) -> str:
    """Return a sentence that says in which step a probe stopped, and how."""
    verb = _VERB_BY_RESULT.get(ending.result, "failed")
    detail = cut_to_first_line(ending.detail).removesuffix(".")
    return f"{ending.step} {verb}: {detail}."


def cut_to_first_line(text: str) -> str:
    first_line, _, _ = text.strip().partition("\n")
    return first_line[:_MAX_LINE_LENGTH]


def quote_stderr(ending: Ending) -> list[Evidence]:
    """Return the last lines of stderr that tell of trouble, or else its very last line."""
    lines = [text.strip() for text in ending.stderr.splitlines() if text.strip()]
    troubling = [text for text in lines if _TROUBLE.search(text)]

    shown = troubling[-_MAX_STDERR_LINES:] or lines[-1:]
    return [line("stderr", text[:_MAX_LINE_LENGTH]) for text in shown]


def report_timeout(subject: str, question: str, ending: Ending) -> Finding:
    """Return the `unknown` for a probe that ran out of time, which is no fault and no pass."""
    message = f"Cannot determine whether {question}: the timeout expired during {ending.step}."
    evidence = quote_stderr(ending)
    return finding(subject, Outcome.UNKNOWN, message, evidence, fix=SLOW_FIX, declared=True)


def defer_to_cause(subject: str, message: str, cause: Finding) -> Finding:
    """Return a `skip` that points to the finding of another rule, which reports the cause."""
    return finding(subject, Outcome.SKIP, f"{message} See {cause.rule} {cause.subject}.")
