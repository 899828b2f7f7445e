"""Rules about the driver and the GPUs. `envcheck.rules.node` publishes and describes them."""

from __future__ import annotations

from typing import Iterator

from envcheck.core.findings import Evidence, Finding, Outcome, file_line, line
from envcheck.core.health.probing import BEFORE_FIRST_STEP, EXIT_STEP, SLOW_FIX, START_FIX
from envcheck.core.health.records import VENDORS, Driver, Expected, Gpu, Node

NVML_VERSION_MISMATCH = 18  # NVML_ERROR_LIB_RM_VERSION_MISMATCH

RESET_FIX = (
    "Drain the node and reset the GPU or reboot. If the fault returns, "
    "run `dcgmi diag` or the vendor's diagnostics."
)
_REBOOT_FIX = "Drain the node and reboot it."
_KERNEL_LOG_FIX = (
    "Check the host's kernel log for Xid or amdgpu errors, then reset the GPUs or reboot."
)
_STAND_IN_FIX = "Take the stand-in out of LD_PRELOAD, and delete any copy of it on the search path."
_ACCESS_FIX = "Give this user and this container read and write access to /dev/nvidia*."
_LOST_DEVICES_FIX = (
    "If nvidia-smi works on the host, the container has lost its devices, as happens when systemd "
    "reloads: restart it, and pass GPUs through CDI. Otherwise look for Xid errors in the kernel "
    "log."
)
_FIX_BY_NVML_ERROR = {
    4: _ACCESS_FIX,  # NVML_ERROR_NO_PERMISSION
    17: _ACCESS_FIX,  # NVML_ERROR_OPERATING_SYSTEM
    999: _LOST_DEVICES_FIX,  # NVML_ERROR_UNKNOWN
}

# By nvmlDeviceGpuRecoveryAction_t: the outcome, what the driver asks for, and the fix
_RECOVERY_ACTIONS = {
    1: (Outcome.FAIL, "a reset", RESET_FIX),
    2: (Outcome.FAIL, "a reboot of the node", _REBOOT_FIX),
    3: (
        Outcome.FAIL,
        "an end to its peer-to-peer traffic",
        "Stop the jobs that use it, then check it again.",
    ),
    4: (Outcome.FAIL, "a drain and a reset", RESET_FIX),
    5: (
        Outcome.WARN,
        "a recovery of its IMEX domain",
        "Restart nvidia-imex on the nodes of this NVLink domain.",
    ),
    6: (Outcome.FAIL, "a reset of its PCIe bus", _REBOOT_FIX),
    7: (Outcome.FAIL, "a reboot of the system", _REBOOT_FIX),
}


def select_drivers(node: Node, expected: Expected) -> list[Driver]:
    """Return the drivers of the job's GPUs.

    If the matrix names no accelerator, NVIDIA's GPUs come before a CPU's built-in Radeon.
    """
    if expected.accelerator:
        return [driver for driver in node.drivers if driver.stack == expected.accelerator]

    for driver in node.drivers:
        if driver.gpus or driver.state in ("error", "crash", "hang", "slow"):
            return [driver]
    return list(node.drivers)


def find_driver_with_gpus(node: Node, expected: Expected) -> Driver | None:
    for driver in select_drivers(node, expected):
        if driver.gpus:
            return driver
    return None


def list_visible_gpus(node: Node, expected: Expected) -> list[Gpu]:
    """Return the GPUs that the job sees."""
    gpus = []
    for driver in select_drivers(node, expected):
        if driver.state == "answered":
            gpus += [gpu for gpu in driver.gpus if gpu.seen]
    return gpus


def describe_gpus(gpus: list[Gpu]) -> str:
    """Return a phrase such as "2 x NVIDIA H100"."""
    counts: dict[str, int] = {}
    for gpu in gpus:
        name = gpu.model or "GPU"
        if gpu.mig:
            name += " MIG instance"
        counts[name] = counts.get(name, 0) + gpu.seen

    return " and ".join(f"{count} x {name}" for name, count in counts.items())


def explain_hidden_gpus(driver: Driver) -> list[str]:
    """Return the reasons why the job sees fewer GPUs than the driver has."""
    reasons = []
    total = 0
    visible = 0
    for gpu in driver.gpus:
        total += len(gpu.instances) if gpu.mig else 1
        visible += gpu.seen
        if gpu.mig and not gpu.instances:
            reasons.append(f"GPU {gpu.index} is in MIG mode and has no instance")

    if visible < total:
        reasons.append(f"{driver.selection} leaves {visible} of {total}")
    return reasons


def check_driver_answers(node: Node, expected: Expected) -> Iterator[Finding]:
    """Check that the driver answers, without an error, a crash or a hang."""
    for driver in select_drivers(node, expected):
        finding = _check_driver_answer(driver, expected)
        if finding:
            yield finding


def _check_driver_answer(driver: Driver, expected: Expected) -> Finding | None:
    vendor = VENDORS[driver.stack]
    evidence = []
    if driver.library:
        evidence.append(file_line("library", driver.library))

    def report(outcome: Outcome, message: str, fix: str = "", declared: bool = False) -> Finding:
        return Finding(
            rule="gpu-driver",
            subject=driver.stack,
            outcome=outcome,
            message=message,
            details=tuple(evidence),
            fix=fix,
            declared=declared,
        )

    if driver.state == "answered" and driver.gpus:
        evidence.extend(map(_make_gpu_evidence, driver.gpus))
        title = f"{vendor}'s driver {driver.version}".rstrip()
        return report(Outcome.PASS, f"{title} answers through {driver.source}.")

    if driver.state == "unknown":
        message = f"{vendor}'s driver could not be queried: {driver.detail}."
        fix = (
            "Fix the error above. The probe needs a Python with ctypes that starts in the job's "
            "environment."
        )
        declared = bool(expected.accelerator or expected.gpus)
        return report(Outcome.UNKNOWN, message, fix, declared)

    if driver.state == "slow":
        message = f"{vendor}'s driver has not answered yet: {driver.detail}."
        return report(Outcome.UNKNOWN, message, SLOW_FIX, declared=True)

    if driver.state in ("error", "crash", "hang") and not _has_version_mismatch(driver):
        message, fix = _explain_driver_failure(driver)
        return report(Outcome.FAIL, message, fix)

    return None


def _explain_driver_failure(driver: Driver) -> tuple[str, str]:
    """Return the message and the fix."""
    vendor = VENDORS[driver.stack]
    if driver.step == BEFORE_FIRST_STEP:
        return f"{vendor}'s driver could not be queried: {driver.detail}.", START_FIX

    if driver.source == "stand-in":
        return f"{vendor}'s driver is not in use: {driver.detail}.", _STAND_IN_FIX

    if driver.step == EXIT_STEP:
        message = (
            f"A process that has used {vendor}'s driver does not exit cleanly: {driver.detail}."
        )
        fix = (
            "Check LD_PRELOAD, and that the driver's libraries are from the same release as the "
            "kernel module."
        )
        return message, fix

    message = f"{vendor}'s driver does not answer: {driver.detail}."
    if driver.source == "NVML" and driver.code in _FIX_BY_NVML_ERROR:
        return message, _FIX_BY_NVML_ERROR[driver.code]
    return message, _KERNEL_LOG_FIX


def _has_version_mismatch(driver: Driver) -> bool:
    return driver.source == "NVML" and driver.code == NVML_VERSION_MISMATCH


def check_driver_matches(node: Node, expected: Expected) -> Iterator[Finding]:
    """Check that NVIDIA's libraries are of the same release as its kernel module."""
    if expected.accelerator not in (None, "cuda"):
        return

    mismatches = _list_mismatched_libraries(node)
    if mismatches:
        outcome = Outcome.FAIL
        message = (
            "Driver/library version mismatch: NVIDIA's kernel module is "
            f"{node.module or 'of one release'}, and {' and '.join(mismatches)}."
        )
        fix = (
            "After an upgrade of the driver, reboot or reload its modules. In a container, remove "
            "the image's copy."
        )
    elif node.module and node.libraries:
        outcome = Outcome.PASS
        message = f"NVIDIA's kernel module and its libraries are all {node.module}."
        fix = ""
    else:
        return

    evidence = [file_line("library", path, version) for path, version in node.libraries.items()]
    yield Finding(
        rule="driver-mismatch",
        subject="cuda",
        outcome=outcome,
        message=message,
        details=tuple(evidence),
        fix=fix,
    )


def _list_mismatched_libraries(node: Node) -> list[str]:
    """Return a clause for each library that is not of the kernel module's release."""
    mismatches = []
    for path, version in node.libraries.items():
        if node.module and version != node.module:
            mismatches.append(f"{path} is {version}")
    if mismatches:
        return mismatches

    for driver in node.drivers:
        if _has_version_mismatch(driver):
            library = driver.library or "NVML"
            return [f"{library} is from a different release (NVML error {NVML_VERSION_MISMATCH})"]
    return []


def check_gpu_count(node: Node, expected: Expected) -> Iterator[Finding]:
    """Check that the job sees as many GPUs as expected. Having none at all is `gpu-missing`."""
    gpus = list_visible_gpus(node, expected)
    if expected.gpus is None or not gpus:
        return

    visible = sum(gpu.seen for gpu in gpus)
    message = f"The job sees {describe_gpus(gpus)}, and the matrix expects {expected.gpus}"
    if visible == expected.gpus:
        yield Finding("gpu-count", "gpus", Outcome.PASS, f"{message}.")
        return

    if visible > expected.gpus:
        fix = "Give the job only its own GPUs, or correct `gpus` in the matrix."
        yield Finding("gpu-count", "gpus", Outcome.WARN, f"{message}.", fix=fix, declared=True)
        return

    reasons = []
    for driver in select_drivers(node, expected):
        reasons += explain_hidden_gpus(driver)
    if reasons:
        message += ": " + "; ".join(reasons)

    yield Finding(
        rule="gpu-count",
        subject="gpus",
        outcome=Outcome.FAIL,
        message=f"{message}.",
        details=tuple(map(_make_gpu_evidence, gpus)),
        fix=(
            "Give the job all of its GPUs. If the host itself has too few, "
            "check its kernel log for a lost GPU."
        ),
        declared=True,
    )


def check_gpu_state(node: Node, expected: Expected) -> Iterator[Finding]:
    """Check each of the job's GPUs for faults."""
    for gpu in list_visible_gpus(node, expected):
        outcome, description, fix = _assess_gpu(gpu)
        yield Finding(
            rule="gpu-state",
            subject=f"GPU {gpu.index}",
            outcome=outcome,
            message=f"GPU {gpu.index} {description}.",
            details=(_make_gpu_evidence(gpu),),
            fix=fix,
        )


def _assess_gpu(gpu: Gpu) -> tuple[Outcome, str, str]:
    """Return the outcome, the rest of a sentence about the GPU, and the fix."""
    if gpu.error:
        return Outcome.FAIL, f"is lost or needs a reset: {gpu.error}", RESET_FIX
    if gpu.ecc:
        errors = "error" if gpu.ecc == 1 else "errors"
        description = f"has had {gpu.ecc} uncorrected ECC {errors} since the driver was loaded"
        return Outcome.FAIL, description, RESET_FIX
    if gpu.remapping == "failed":
        return Outcome.FAIL, "has faulty memory that it could not remap", RESET_FIX

    if gpu.recovery:
        unlisted = (Outcome.FAIL, f"recovery action {gpu.recovery}", RESET_FIX)
        outcome, action, fix = _RECOVERY_ACTIONS.get(gpu.recovery, unlisted)
        return outcome, f"has had a fault, and the driver asks for {action}", fix

    if gpu.remapping:
        return Outcome.WARN, "has a faulty memory row, which its next reset will remap", RESET_FIX
    if gpu.retirement_pending:
        return Outcome.WARN, "has a faulty memory page, which its next reset will retire", RESET_FIX
    if gpu.doubts:
        return Outcome.UNKNOWN, f"may not be healthy: {'; '.join(gpu.doubts)}", RESET_FIX

    if gpu.ecc is None:
        return Outcome.SKIP, "answers, but none of its ECC counters can be read", ""
    return Outcome.PASS, "answers, and has had no uncorrected ECC error", ""


def _make_gpu_evidence(gpu: Gpu) -> Evidence:
    memory = f"{gpu.memory / (1 << 30):.0f} GiB" if gpu.memory else ""
    instances = f"{len(gpu.instances)} MIG instances" if gpu.mig else ""
    visibility = "" if gpu.seen else "hidden from the job"

    columns = (gpu.model, memory, gpu.bus, gpu.uuid, instances, visibility)
    return line(f"GPU {gpu.index}", *columns)
