"""The rule that the CUDA driver, or HIP, must start."""

from collections.abc import Iterator
from dataclasses import replace

from envcheck.core.engine import Causes, Selector
from envcheck.core.facts.kernels import Driver
from envcheck.core.findings import Finding, Outcome
from envcheck.core.health.probing import EXIT_STEP
from envcheck.model.case import Case
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.kernels.drivers import (
    describe_start,
    find_cause_on_node,
    find_management_report,
    find_relevant_drivers,
    find_wanted_stacks,
    is_gpu_required,
    list_tried_drivers,
)
from envcheck.rules.kernels.endings import (
    API_NAMES,
    cut_to_first_line,
    defer_to_cause,
    explain_driver_failure,
    has_no_library_or_device,
    report_timeout,
)

_CUDA_ERROR_STUB_LIBRARY = 34

# The rules that can explain each error with which CUDA does not start
_CAUSES_BY_CUDA_ERROR: dict[int | None, Selector] = {
    _CUDA_ERROR_STUB_LIBRARY: "driver-stub",
    802: "nvlink",  # Fabric Manager is down
    803: Tag.DRIVER_MISMATCH,  # the library does not fit the kernel module
    804: Tag.DRIVER_MISMATCH,  # the GPU has no forward compatibility
}


@rule(
    "gpu-start",
    explained_by=[
        "device-access",
        "gpu-driver",
        "gpu-state",
        "driver-stub",
        "nvlink",
        Tag.DRIVER_MISMATCH,
    ],
    tags=[Tag.ON_GPU],
)
def gpu_start(case: Case, causes: Causes) -> Iterator[Finding]:
    """The CUDA driver or HIP loads, but fails to initialize.

    Cause: cuInit or hipInit returns an error other than "no device", crashes or hangs. The usual
    ones are 34 (a stub), 802 (Fabric Manager is down), and 803 and 804 (the library does not match
    the kernel module). A crash when the process exits counts too. A crash of the other vendor's
    library is only a warning.

    Fix: The finding gives the fix for the error.
    """
    needed = _find_needed_drivers(case)
    unstarted = [driver for driver in needed if not driver.gpus]

    # If the probe itself cannot run, that is one cause for all the drivers.
    untried = [driver for driver in unstarted if driver.start.result == "unable"]
    for driver in unstarted:
        if driver not in untried[1:]:
            yield _report_not_started(case, causes, driver)

    for driver in list_tried_drivers(case):
        if driver in needed or driver.start.result != "crash":
            continue

        verdict = _report_not_started(case, causes, driver)
        if verdict.outcome is Outcome.FAIL:
            verdict = replace(verdict, outcome=Outcome.WARN)
        yield verdict


def _find_needed_drivers(case: Case) -> list[Driver]:
    """Return the drivers that have to start. Those that just find no GPU are gpu-missing's."""
    drivers = [
        driver for driver in find_relevant_drivers(case) if not has_no_library_or_device(driver)
    ]

    # A target that is built for neither vendor needs only one of them to work.
    if not find_wanted_stacks(case) and any(driver.gpus for driver in drivers):
        return []
    return drivers


def _report_not_started(case: Case, causes: Causes, driver: Driver) -> Finding:
    stack = driver.stack
    start = driver.start
    api = API_NAMES[stack]

    if start.result == "unable":
        message = f"Cannot determine whether {api} starts: {cut_to_first_line(start.detail)}"
        fix = (
            "Make sure that the Python that runs the collector has the ctypes module and can "
            "start with the job's libraries."
        )
        return finding(stack, Outcome.UNKNOWN, message, fix=fix, declared=is_gpu_required(case))

    if _is_only_slow(case, driver):
        return report_timeout(stack, f"{api} starts", start)

    reason, fix = explain_driver_failure(stack, start)
    symptom = "does not exit cleanly" if start.step == EXIT_STEP else "does not start"
    message = f"{api} {symptom}: {reason}"

    cause = _find_cause_of_error(causes, driver) or find_cause_on_node(case, causes, driver)
    if cause:
        return defer_to_cause(stack, message, cause)

    evidence = describe_start(driver)
    variables = ["LD_LIBRARY_PATH"] if start.code == _CUDA_ERROR_STUB_LIBRARY else []
    return finding(stack, Outcome.FAIL, message, evidence, fix=fix, variables=variables)


def _is_only_slow(case: Case, driver: Driver) -> bool:
    if driver.start.result == "hang":
        # NVML brings the GPUs up just as CUDA does. A time too short for it is too short for CUDA.
        return find_management_report(case, driver.stack).state == "slow"
    return driver.start.result == "slow"


def _find_cause_of_error(causes: Causes, driver: Driver) -> Finding | None:
    if driver.stack == "cuda" and driver.start.code in _CAUSES_BY_CUDA_ERROR:
        return causes.first_failure(_CAUSES_BY_CUDA_ERROR[driver.start.code])
    return None
