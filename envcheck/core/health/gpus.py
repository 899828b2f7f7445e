"""Rules about the driver and the GPUs. `envcheck.rules.node` publishes and describes them."""

from __future__ import annotations

from typing import Iterator

from envcheck.core.findings import Evidence, Finding, Outcome, file_line, line
from envcheck.core.health.probing import BEFORE_FIRST_STEP, EXIT, SLOW_FIX, START_FIX
from envcheck.core.health.records import VENDORS, Driver, Expected, Gpu, Node

MISMATCH = 18  # NVML_ERROR_LIB_RM_VERSION_MISMATCH
RESET = "Drain the node and reset the GPU or reboot. If it comes back, run `dcgmi diag` or the vendor's diagnostics."
_LOGS = "Look in the host's kernel log for Xid or amdgpu errors, then reset the GPUs or reboot."
_ACCESS = "Give this user and this container read and write access to /dev/nvidia*."
_FIXES = {
    4: _ACCESS,
    17: _ACCESS,
    999: (
        "If nvidia-smi works on the host, the container has lost its devices, as happens when systemd reloads: "
        "restart it, and pass GPUs through CDI. Otherwise look for Xid errors in the kernel log."
    ),
}
_REBOOT = "Drain the node and reboot it."
# By nvmlDeviceGpuRecoveryAction_t: the outcome, what the driver asks for, and the fix
_RECOVERY_ACTIONS = {
    1: (Outcome.FAIL, "a reset", RESET),
    2: (Outcome.FAIL, "a reboot of the node", _REBOOT),
    3: (
        Outcome.FAIL,
        "an end to its peer-to-peer traffic",
        "End the jobs that use it, then check it again.",
    ),
    4: (Outcome.FAIL, "a drain and a reset", RESET),
    5: (
        Outcome.WARN,
        "a recovery of its IMEX domain",
        "Restart nvidia-imex on the nodes of this NVLink domain.",
    ),
    6: (Outcome.FAIL, "a reset of its PCIe bus", _REBOOT),
    7: (Outcome.FAIL, "a reboot of the system", _REBOOT),
}


def relevant(node: Node, expected: Expected) -> list[Driver]:
    """The drivers of the job's GPUs. With no accelerator named, NVIDIA's come before a CPU's built-in Radeon."""
    if expected.accelerator:
        return [driver for driver in node.drivers if driver.stack == expected.accelerator]
    present = [
        driver
        for driver in node.drivers
        if driver.gpus or driver.state in ("error", "crash", "hang", "slow")
    ]
    return present[:1] or list(node.drivers)


def used(node: Node, expected: Expected) -> list[Gpu]:
    answered = [driver for driver in relevant(node, expected) if driver.state == "answered"]
    return [gpu for driver in answered for gpu in driver.gpus if gpu.seen]


def describe(gpus: list[Gpu]) -> str:
    """Such as "2 x NVIDIA H100"."""
    counts: dict[str, int] = {}
    for gpu in gpus:
        name = (gpu.model or "GPU") + " MIG instance" * gpu.mig
        counts[name] = counts.get(name, 0) + gpu.seen
    return " and ".join(f"{count} x {name}" for name, count in counts.items())


def hidden(driver: Driver) -> list[str]:
    """Why the job sees fewer GPUs than the driver has."""
    empty = [
        f"GPU {gpu.index} is in MIG mode and has no instance"
        for gpu in driver.gpus
        if gpu.mig and not gpu.instances
    ]
    total = sum(len(gpu.instances) if gpu.mig else 1 for gpu in driver.gpus)
    seen = sum(gpu.seen for gpu in driver.gpus)
    return empty + [f"{driver.selection} leaves {seen} of {total}"] * (seen < total)


def driver_answers(node: Node, expected: Expected) -> Iterator[Finding]:
    for driver in relevant(node, expected):
        vendor, evidence = (
            VENDORS[driver.stack],
            (file_line("library", driver.library),) * bool(driver.library),
        )
        if driver.state == "answered" and driver.gpus:
            title = f"{vendor}'s driver {driver.version}".rstrip()
            message = f"{title} answers through {driver.source}."
            yield Finding(
                "gpu-driver",
                driver.stack,
                Outcome.PASS,
                message,
                evidence + tuple(map(_row, driver.gpus)),
            )
        elif driver.state == "unknown":
            message = f"{vendor}'s driver could not be asked: {driver.detail}."
            fix = "Remove that cause. The probe needs a Python with ctypes that starts in the job's environment."
            declared = bool(expected.accelerator or expected.gpus)
            yield Finding(
                "gpu-driver", driver.stack, Outcome.UNKNOWN, message, evidence, fix, declared
            )
        elif driver.state == "slow":
            message = f"{vendor}'s driver has not answered yet: {driver.detail}."
            yield Finding(
                "gpu-driver",
                driver.stack,
                Outcome.UNKNOWN,
                message,
                evidence,
                SLOW_FIX,
                declared=True,
            )
        elif driver.state in ("error", "crash", "hang") and not _refused(driver):
            message, fix = _explain_failure(driver)
            yield Finding("gpu-driver", driver.stack, Outcome.FAIL, message, evidence, fix)


def _explain_failure(driver: Driver) -> tuple[str, str]:
    vendor = VENDORS[driver.stack]
    if driver.step == BEFORE_FIRST_STEP:
        return f"{vendor}'s driver could not be asked: {driver.detail}.", START_FIX
    if driver.step == EXIT:
        fix = (
            "Check LD_PRELOAD, and that the driver's libraries are of the kernel module's release."
        )
        return (
            f"A process that has used {vendor}'s driver does not end cleanly: {driver.detail}.",
            fix,
        )

    fix = _FIXES.get(driver.code or 0, _LOGS) if driver.source == "NVML" else _LOGS
    return f"{vendor}'s driver does not answer: {driver.detail}.", fix


def driver_matches(node: Node, expected: Expected) -> Iterator[Finding]:
    if expected.accelerator not in (None, "cuda"):
        return
    odd = {
        path: version
        for path, version in node.libraries.items()
        if node.module and version != node.module
    }
    refused = [driver for driver in node.drivers if _refused(driver)]
    evidence = tuple(
        file_line("library", path, version) for path, version in node.libraries.items()
    )
    if odd or refused:
        culprits = [f"{path} is {version}" for path, version in odd.items()]
        culprits = culprits or [
            f"{refused[0].library or 'NVML'} is of another release (NVML error {MISMATCH})"
        ]
        module = f"is {node.module}" if node.module else "is of one release"
        message = f"Driver/library version mismatch: NVIDIA's kernel module {module}, and {' and '.join(culprits)}."
        fix = "After an upgrade of the driver, reboot or reload its modules. In a container, remove the image's copy."
        yield Finding("driver-mismatch", "cuda", Outcome.FAIL, message, evidence, fix)
    elif node.module and node.libraries:
        message = f"NVIDIA's kernel module and its libraries are all {node.module}."
        yield Finding("driver-mismatch", "cuda", Outcome.PASS, message, evidence)


def gpu_count(node: Node, expected: Expected) -> Iterator[Finding]:
    """Having none at all is `gpu-missing`."""
    gpus = used(node, expected)
    if expected.gpus is None or not gpus:
        return
    seen = sum(gpu.seen for gpu in gpus)
    message = f"The job sees {describe(gpus)}, and the matrix expects {expected.gpus}"
    if seen == expected.gpus:
        yield Finding("gpu-count", "gpus", Outcome.PASS, message + ".")
    elif seen > expected.gpus:
        fix = "Give the job only its own GPUs, or correct `gpus` in the matrix."
        yield Finding("gpu-count", "gpus", Outcome.WARN, message + ".", (), fix, True)
    else:
        reasons = "; ".join(
            reason for driver in relevant(node, expected) for reason in hidden(driver)
        )
        fix = "Give the job all of its GPUs. If the host itself has too few, look in its kernel log for a lost one."
        message += f": {reasons}." if reasons else "."
        yield Finding("gpu-count", "gpus", Outcome.FAIL, message, tuple(map(_row, gpus)), fix, True)


def gpu_state(node: Node, expected: Expected) -> Iterator[Finding]:
    for gpu in used(node, expected):
        outcome, text, fix = _state(gpu)
        yield Finding(
            "gpu-state", f"GPU {gpu.index}", outcome, f"GPU {gpu.index} {text}.", (_row(gpu),), fix
        )


def _refused(driver: Driver) -> bool:
    return driver.source == "NVML" and driver.code == MISMATCH


def _state(gpu: Gpu) -> tuple[Outcome, str, str]:
    """Return the outcome, the rest of a sentence about the GPU, and the fix."""
    if gpu.error:
        return Outcome.FAIL, f"is lost or needs a reset: {gpu.error}", RESET
    if gpu.ecc:
        errors = "error" if gpu.ecc == 1 else "errors"
        return (
            Outcome.FAIL,
            f"has had {gpu.ecc} uncorrected ECC {errors} since the driver was loaded",
            RESET,
        )
    if gpu.remapping == "failed":
        return Outcome.FAIL, "has faulty memory that it could not remap", RESET

    if gpu.recovery:
        unlisted = (Outcome.FAIL, f"recovery action {gpu.recovery}", RESET)
        outcome, action, fix = _RECOVERY_ACTIONS.get(gpu.recovery, unlisted)
        return outcome, f"has had a fault, and the driver asks for {action}", fix

    if gpu.remapping:
        return Outcome.WARN, "has a faulty memory row, which its next reset will remap", RESET
    if gpu.retirement_pending:
        return Outcome.WARN, "has a faulty memory page, which its next reset will retire", RESET
    if gpu.doubts:
        return Outcome.UNKNOWN, f"may not be sound: {'; '.join(gpu.doubts)}", RESET

    if gpu.ecc is None:
        return Outcome.SKIP, "answers, and no ECC counter of it can be read", ""
    return Outcome.PASS, "answers, and has had no uncorrected ECC error", ""


def _row(gpu: Gpu) -> Evidence:
    memory = f"{gpu.memory / (1 << 30):.0f} GiB" if gpu.memory else ""
    mig = f"{len(gpu.instances)} MIG instances" if gpu.mig else ""
    cells = (gpu.model, memory, gpu.bus, gpu.uuid, mig, "" if gpu.seen else "hidden from the job")
    return line(f"GPU {gpu.index}", *cells)
