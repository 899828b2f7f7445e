"""The rule that each GPU must copy memory and run a small kernel correctly."""

from collections.abc import Iterator
from dataclasses import replace

from envcheck.core.engine import Causes, with_subject
from envcheck.core.facts.kernels import Driver, GpuRun
from envcheck.core.findings import Evidence, Finding, Outcome, file_line, line
from envcheck.model.case import Case
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.kernels.drivers import (
    find_management_report,
    find_wanted_stacks,
    is_gpu_required,
    list_tried_drivers,
)
from envcheck.rules.kernels.endings import (
    cut_to_first_line,
    defer_to_cause,
    explain_driver_failure,
    quote_stderr,
    report_timeout,
)

_UNCORRECTABLE_ECC_ERROR = 214  # in both CUDA and HIP

_NO_KERNEL_FIXES = {
    "cuda": "Free some memory on the machine, and run it again.",
    "rocm": "Install hiprtc and comgr of a ROCm that supports this GPU, and make TMPDIR writable.",
}


@rule("gpu-kernel", explained_by=["gpu-state"], tags=[Tag.ON_GPU])
def gpu_kernel(case: Case, causes: Causes) -> Iterator[Finding]:
    """A GPU does not copy memory or run a small kernel correctly.

    Cause: Each visible GPU gets a process of its own, which copies 32 MiB each way and runs one
    kernel, and checks every value. An error, a wrong value, a crash or a hang is traced to its
    call. This is only a warning on a GPU from a vendor that the target is not built for.

    Fix: The finding gives the fix for the error. A GPU that gives wrong values must be taken out of
    service.
    """
    for driver in list_tried_drivers(case):
        for gpu in driver.gpus:
            verdict = _judge_gpu(case, causes, driver, gpu)
            if verdict.outcome is not Outcome.PASS and _is_of_other_vendor(case, driver):
                verdict = replace(verdict, outcome=Outcome.WARN)
            yield verdict


def _is_of_other_vendor(case: Case, driver: Driver) -> bool:
    wanted = find_wanted_stacks(case)
    return bool(wanted) and driver.stack not in wanted


def _judge_gpu(case: Case, causes: Causes, driver: Driver, gpu: GpuRun) -> Finding:
    name = driver.name(gpu)
    title = _format_title(gpu)
    ending = gpu.ending

    evidence = [file_line("library", driver.library), *_describe_copy_speeds(case, name)]
    if ending.result == "ok":
        message = f"{title} ran a kernel, and the results are correct."
        return finding(name, Outcome.PASS, message, evidence)

    if ending.result == "slow":
        return report_timeout(name, f"{title} runs a kernel", ending)

    evidence += quote_stderr(ending)
    if ending.result == "unable":
        message = f"No kernel could be compiled for {title}: {cut_to_first_line(ending.detail)}"
        fix = _NO_KERNEL_FIXES[driver.stack]
        declared = is_gpu_required(case)
        return finding(name, Outcome.UNKNOWN, message, evidence, fix=fix, declared=declared)

    reason, fix = explain_driver_failure(driver.stack, ending)
    message = f"On {title}, {reason}"

    cause = causes.first_failure(about=with_subject(*_list_state_subjects(case, driver, gpu)))
    if cause:
        return defer_to_cause(name, message, cause)
    return finding(name, Outcome.FAIL, message, evidence, fix=fix)


def _format_title(gpu: GpuRun) -> str:
    details = [detail for detail in (gpu.model, gpu.arch, gpu.bus) if detail]
    if details:
        return f"GPU {gpu.index} ({', '.join(details)})"
    return f"GPU {gpu.index}"


def _describe_copy_speeds(case: Case, gpu_name: str) -> list[Evidence]:
    lines = []
    for measurement in case.facts.figures:
        if measurement.of == gpu_name and measurement.name.startswith("copy-"):
            text = f"{measurement.name} {measurement.value:g} {measurement.unit}"
            lines.append(line("measured", text))

    return lines


def _list_state_subjects(case: Case, driver: Driver, gpu: GpuRun) -> list[str]:
    """Return the subjects under which gpu-state may report on the same card."""
    cards = find_management_report(case, driver.stack).gpus

    # NVML pads the PCI domain to eight digits.
    matching = [card for card in cards if gpu.bus and card.bus.lower().endswith(gpu.bus.lower())]

    # Without a matching address, only an ECC error links the two.
    if not matching and gpu.ending.code == _UNCORRECTABLE_ECC_ERROR:
        matching = [card for card in cards if card.ecc]

    return [f"GPU {card.index}" for card in matching]
