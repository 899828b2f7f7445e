"""Whether there is a GPU, whether its driver starts, and whether it computes."""

from collections.abc import Iterator
from dataclasses import replace

from envcheck.core.engine import Causes, Selector, with_subject
from envcheck.core.facts import node
from envcheck.core.facts.kernels import Driver, Ending, GpuRun
from envcheck.core.findings import Evidence, Finding, Outcome, file_line, line
from envcheck.core.formats.sonames import stem
from envcheck.core.health.gpus import hidden
from envcheck.core.health.probing import EXIT
from envcheck.core.kinds import GPU_STACKS, Stack
from envcheck.core.subjects.kernels.data import CHOOSERS, NO_DEVICE, by_code
from envcheck.model.case import Case
from envcheck.model.stacks import stacks_used
from envcheck.model.wording import base, count, listed
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.kernels.endings import (
    APIS,
    deferred,
    explained,
    finds_none,
    first_line,
    printed,
    too_slow,
)

_STUB = 34  # CUDA_ERROR_STUB_LIBRARY
# What explains each error with which CUDA does not start
_CAUSE_OF_ERROR: dict[int | None, Selector] = {
    _STUB: "driver-stub",
    802: "nvlink",
    803: Tag.DRIVER_MISMATCH,
    804: Tag.DRIVER_MISMATCH,
}
_UNCORRECTABLE = 214  # in both CUDA and HIP


@rule(
    "gpu-missing",
    explained_by=[
        "device-access",
        "gpu-driver",
        "gpu-state",
        "driver-path",
        "driver-baked",
        Tag.LOADING,
    ],
)
def gpu_missing(case: Case, causes: Causes) -> Iterator[Finding]:
    """Tier `gpu` finds no driver, or no GPU.

    Cause: The machine has none, the container was given none, or a variable such as CUDA_VISIBLE_DEVICES hides
    them all. This fails if the tier was asked for by name or the matrix states `gpus`. Otherwise it warns, if
    the target uses a GPU at all.

    Fix: Run on a machine with a GPU that the job may use, or with `--tier exec`.
    """
    if case.facts.tier != "gpu" and (case.asked_tier != "gpu" or case.facts.tier == "static"):
        return
    if case.facts.gpu_limit:  # which `tier` reports
        return
    if case.facts.kernels is None or not case.facts.kernels.drivers:
        message = "Whether there is a GPU is not known: these facts do not cover it."
        yield finding(
            "gpu",
            Outcome.UNKNOWN,
            message,
            (),
            "Validate the target itself again.",
            declared=is_asked(case),
        )
        return
    drivers = _relevant(case)
    working = [
        f"{APIS[driver.stack]} sees {count(len(driver.gpus), 'GPU')}"
        for driver in drivers
        if driver.gpus
    ]
    if working:
        yield finding("gpu", Outcome.PASS, f"{listed(working)}.")
    elif all(map(finds_none, drivers)):
        yield _missing(
            case, causes, min(drivers, key=lambda driver: ("/" not in driver.library, driver.stack))
        )


def is_asked(case: Case) -> bool:
    return case.asked_tier == "gpu" or bool(case.matrix.gpus)


def _wanted(case: Case) -> set[Stack]:
    return {stack for stack in GPU_STACKS if stack == case.matrix.accelerator} or stacks_used(case)


def _relevant(case: Case) -> list[Driver]:
    """Those of the stacks that the target uses. One that uses neither may have either."""
    tried = {
        driver.stack: driver
        for driver in (case.facts.kernels.drivers if case.facts.kernels else ())
    }
    no_hip = Driver("rocm", "libamdhip64.so", Ending("absent"))
    return [tried.get(stack, no_hip) for stack in sorted(_wanted(case) or tried)] if tried else []


def _missing(case: Case, causes: Causes, driver: Driver) -> Finding:
    why, fix = (
        _why_absent(case, driver)
        if driver.start.result == "absent"
        else _why_no_device(case, driver)
    )
    message = f"No GPU can be used: {why}"
    cause = (
        _cause_of_absence(case, causes, driver)
        if driver.start.result == "absent"
        else _cause_on_the_node(case, causes, driver)
    )
    if cause:
        return deferred("gpu", message, cause)
    variables = [name for name in _choosers(driver.stack) if name in case.facts.env]
    outcome = Outcome.FAIL if is_asked(case) else Outcome.WARN if _wanted(case) else Outcome.SKIP
    return finding(
        "gpu",
        outcome,
        message,
        _evidence(driver),
        f"{fix} Or run with --tier exec.",
        variables=variables,
    )


def _listed(case: Case, stack: Stack) -> node.Driver:
    """What the management library said."""
    drivers = case.facts.node.drivers if case.facts.node else ()
    return next((driver for driver in drivers if driver.stack == stack), node.Driver())


def _cause_on_the_node(case: Case, causes: Causes, driver: Driver) -> Finding | None:
    lost = {f"GPU {gpu.index}" for gpu in _listed(case, driver.stack).gpus if gpu.error}
    cause = causes.first_failure("device-access", "gpu-driver", about=with_subject(driver.stack))
    return cause or causes.first_failure("gpu-state", about=with_subject(*lost))


def _cause_of_absence(case: Case, causes: Causes, driver: Driver) -> Finding | None:
    if driver.stack == "cuda":
        return causes.first_failure("driver-path", "driver-baked")
    problems = [problem for entry in case.entry_points for problem in entry.problems]
    names = {
        base(problem.name) or base(problem.consumer)
        for problem in problems
        if "libamdhip64" in (stem(problem.name), stem(problem.consumer))
    }
    return causes.first_failure(
        Tag.LOADING, about=lambda cause: not names.isdisjoint(cause.plain_subjects)
    )


def _why_absent(case: Case, driver: Driver) -> tuple[str, str]:
    detail = driver.start.detail
    if detail and not detail.startswith(
        f"{driver.library}: cannot open shared object file: No such file"
    ):
        return (
            f"{driver.library} does not load: {first_line(detail)}.",
            "Reinstall it, with the libraries it needs.",
        )
    if driver.stack == "rocm":
        return "there is no libamdhip64.so.", "Install the HIP runtime."
    either = "" if _wanted(case) else " There is no libamdhip64.so either."
    fix = (
        "Run on a machine with an NVIDIA GPU and its driver. A container needs --gpus or a CDI device, "
        "and `compute` in NVIDIA_DRIVER_CAPABILITIES if that is set."
    )
    return f"the driver's libcuda.so.1 is on no search path.{either}", fix


def _choosers(stack: Stack) -> tuple[str, ...]:
    """Return the variables that can hide GPUs from the job."""
    if stack == "rocm":
        return ("ROCR_VISIBLE_DEVICES", *CHOOSERS[stack])
    return CHOOSERS[stack]


def _why_no_device(case: Case, driver: Driver) -> tuple[str, str]:
    start, env = driver.start, case.facts.env
    known = by_code(driver.stack, start.code or NO_DEVICE[driver.stack][0])
    assert known is not None
    said = (
        f"{start.step} returned {known.label}."
        if start.code
        else f"{APIS[driver.stack]} counts 0 GPUs."
    )
    names = _choosers(driver.stack)
    chosen = {name: f"{name}={env[name]!r}" for name in names if name in env}
    hiding = [
        name for name in chosen if not env[name].strip().startswith((*"0123456789", "GPU-", "MIG-"))
    ]
    if hiding:
        return (
            f"{said} {chosen[hiding[0]]} hides them all.",
            f"Unset {hiding[0]}, or list the job's GPUs in it.",
        )
    managed = _listed(case, driver.stack)
    if any(gpu.mig and not gpu.instances for gpu in managed.gpus):
        fix = "Create instances with `nvidia-smi mig -cgi PROFILE -C` and give the job one, or switch MIG off."
        return f"{said} {listed(hidden(managed))}.", fix
    also = f" Check that {listed(list(chosen.values()))} names a GPU that is there." * bool(chosen)
    return f"{said} {known.cause}", known.fix + also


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
)
def gpu_start(case: Case, causes: Causes) -> Iterator[Finding]:
    """The CUDA driver or HIP loads, and does not start.

    Cause: cuInit or hipInit returns an error other than "no device", crashes or hangs. The usual ones are 34 (a
    stub), 802 (Fabric Manager is down), and 803 and 804 (the library does not fit the kernel module). A crash
    when the process exits counts too. A crash of the other vendor's library only warns.

    Fix: The finding gives the fix for the error.
    """
    needed = [driver for driver in _relevant(case) if not finds_none(driver)]
    if not _wanted(case) and any(driver.gpus for driver in needed):
        needed = []

    unstarted = [driver for driver in needed if not driver.gpus]
    unable = [driver for driver in unstarted if driver.start.result == "unable"]
    for driver in unstarted:
        if driver not in unable[1:]:  # they share their cause
            yield _not_started(case, causes, driver)

    for driver in case.facts.kernels.drivers if case.facts.kernels else ():
        if driver not in needed and driver.start.result == "crash":
            found = _not_started(case, causes, driver)
            yield replace(found, outcome=Outcome.WARN) if found.outcome is Outcome.FAIL else found


def _not_started(case: Case, causes: Causes, driver: Driver) -> Finding:
    start, api = driver.start, APIS[driver.stack]
    if start.result == "unable":
        fix = "Give the Python that runs the collector its ctypes module, and libraries that it can start with."
        message = f"Whether {api} starts is not known: {first_line(start.detail)}"
        return finding(driver.stack, Outcome.UNKNOWN, message, (), fix, declared=is_asked(case))

    # NVML brings the GPUs up just as CUDA does. If the time was too short for it, it is for CUDA too.
    if start.result == "slow" or (
        start.result == "hang" and _listed(case, driver.stack).state == "slow"
    ):
        return too_slow(driver.stack, f"{api} starts", start)

    why, fix = explained(driver.stack, start)
    message = (
        f"{api} does not end cleanly: {why}"
        if start.step == EXIT
        else f"{api} does not start: {why}"
    )
    cause = None
    if driver.stack == "cuda" and start.code in _CAUSE_OF_ERROR:
        cause = causes.first_failure(_CAUSE_OF_ERROR[start.code])
    cause = cause or _cause_on_the_node(case, causes, driver)
    if cause:
        return deferred(driver.stack, message, cause)
    return finding(
        driver.stack,
        Outcome.FAIL,
        message,
        _evidence(driver),
        fix,
        variables=["LD_LIBRARY_PATH"] if start.code == _STUB else [],
    )


def _evidence(driver: Driver) -> list[Evidence]:
    return [file_line("library", driver.library)] * ("/" in driver.library) + printed(driver.start)


@rule("gpu-kernel", explained_by=["gpu-state"])
def gpu_kernel(case: Case, causes: Causes) -> Iterator[Finding]:
    """A GPU does not copy memory or run a small kernel correctly.

    Cause: Each visible GPU gets a process of its own, which copies 32 MiB each way and runs one kernel, and
    checks every value. An error, a wrong value, a crash or a hang is traced to its call. It only warns
    on a GPU of the vendor that the target is not built for.

    Fix: The finding gives the fix for the error. A GPU that gives wrong values must be taken out of service.
    """
    for driver in case.facts.kernels.drivers if case.facts.kernels else ():
        for gpu in driver.gpus:
            found = _on_gpu(case, causes, driver, gpu)
            harmless = found.outcome is not Outcome.PASS and driver.stack not in (
                _wanted(case) or APIS
            )
            yield replace(found, outcome=Outcome.WARN) if harmless else found


def _on_gpu(case: Case, causes: Causes, driver: Driver, gpu: GpuRun) -> Finding:
    name, ending = driver.name(gpu), gpu.ending
    about = ", ".join(filter(None, (gpu.model, gpu.arch, gpu.bus)))
    title = f"GPU {gpu.index}" + f" ({about})" * bool(about)
    figures = [
        each for each in case.facts.figures if each.of == name and each.name.startswith("copy-")
    ]
    evidence = [
        file_line("library", driver.library),
        *(line("measured", f"{f.name} {f.value:g} {f.unit}") for f in figures),
    ]
    if ending.result == "ok":
        return finding(
            name, Outcome.PASS, f"{title} ran a kernel, and its values are right.", evidence
        )
    if ending.result == "unable":
        message = f"No kernel could be made for {title}: {first_line(ending.detail)}"
        fix = "Install hiprtc and comgr of a ROCm that supports this GPU, and make TMPDIR writable."
        fix = (
            fix if driver.stack == "rocm" else "Free some memory on the machine, and run it again."
        )
        return finding(
            name, Outcome.UNKNOWN, message, evidence + printed(ending), fix, declared=is_asked(case)
        )
    if ending.result == "slow":
        return too_slow(name, f"{title} runs a kernel", ending)

    why, fix = explained(driver.stack, ending)
    cause = causes.first_failure(about=with_subject(*_same_card(case, driver, gpu)))
    if cause:
        return deferred(name, f"On {title}, {why}", cause)
    return finding(name, Outcome.FAIL, f"On {title}, {why}", evidence + printed(ending), fix)


def _same_card(case: Case, driver: Driver, gpu: GpuRun) -> set[str]:
    """Its subject under `gpu-state`. NVML pads the PCI domain to eight digits. Without a match, only ECC tells."""
    cards = _listed(case, driver.stack).gpus
    same = [card for card in cards if gpu.bus and card.bus.lower().endswith(gpu.bus.lower())]
    alike = [card for card in cards if card.ecc and gpu.ending.code == _UNCORRECTABLE]
    return {f"GPU {card.index}" for card in same or alike}
