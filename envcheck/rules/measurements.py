"""Compares measurements with the references that a matrix gives for them."""

import math
from collections.abc import Iterator
from fnmatch import fnmatchcase

from envcheck.core.facts.target import Facts, Measurement
from envcheck.core.findings import Finding, Outcome, line
from envcheck.core.plan import Check
from envcheck.core.subjects.device.gpus import Gpu
from envcheck.matrix import Host
from envcheck.matrix.figures import FIGURES
from envcheck.matrix.gpu_names import find_gpu
from envcheck.matrix.model import Reference
from envcheck.model.case import Case
from envcheck.model.own_hosts import own_hosts
from envcheck.model.wording import format_list
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag


@rule("reference", tags=[Tag.RUNS])
def reference(case: Case) -> Iterator[Finding]:
    """A measured figure is outside the tolerance of its [[reference]].

    Cause: The node or the image has become slower or faster, or the reference is for another
    machine. A reference that names a host applies only on a machine with that host's GPU and node
    name.

    Fix: Look for what changed: the transport, a PCIe or NVLink link, a library. If the new figure
    is right, update it.
    """
    for row in case.matrix.reference:
        host = case.matrix.hosts[row.host] if row.host else None
        checks = [check for check in case.matrix.check if row.figure in check.figures]
        tier = checks[0].tier if checks else FIGURES[row.figure]

        if case.is_below_tier(tier):
            message = f"{row.figure} was not measured: it needs tier {tier}."
            fix = f"Run with --tier {tier}."
            yield finding(row.figure, Outcome.SKIP, message, fix=fix, host=host)
        elif host and not _is_this_machine(case, host):
            message = (
                f"{row.figure} was not checked against the reference for {host.name}, because "
                "this machine does not match that host."
            )
            yield finding(row.figure, Outcome.SKIP, message, host=host)
        elif host or not _has_host_reference(case, row.figure):
            yield from _judge_reference(case, row, host, checks)


def _judge_reference(
    case: Case, row: Reference, host: Host | None, checks: list[Check]
) -> Iterator[Finding]:
    """Yield the verdict on one reference. `checks` are those that would measure its figure."""
    measurements = [measured for measured in case.facts.figures if measured.name == row.figure]
    if measurements:
        yield _compare_measurements(row, measurements, host)
        return

    # A check that ran and gave no measurement has failed, which its own rule reports.
    checks_run = {result.name for result in case.facts.checks}
    if any(check.name in checks_run for check in checks):
        return

    message = f"{row.figure} has a reference, but was not measured."
    fix = (
        "Fix the problem that prevented the measurement, or limit the reference to a host where "
        "it can be measured."
    )
    yield finding(row.figure, Outcome.UNKNOWN, message, fix=fix, declared=True, host=host)


def _compare_measurements(
    row: Reference, measurements: list[Measurement], host: Host | None
) -> Finding:
    outliers = [measured for measured in measurements if not _is_in_bounds(row, measured.value)]
    described = _describe_measurements(outliers or measurements)
    message = (
        f"{row.figure} is {described}; the reference is {row.value:g}, so {_describe_bounds(row)}."
    )
    evidence = [
        line("measured", f"{measured.value:g}", measured.unit, measured.of)
        for measured in measurements
    ]

    if not outliers:
        return finding(row.figure, Outcome.PASS, message, evidence=evidence, host=host)

    fix = "Find what changed on this node or in this image, or update the reference."
    return finding(row.figure, Outcome.FAIL, message, evidence=evidence, fix=fix, host=host)


def _describe_measurements(measurements: list[Measurement]) -> str:
    """Return the first value with its unit, and what all of them were measured on."""
    first = measurements[0]
    value = f"{first.value:g} {first.unit}".strip()
    if not first.of:
        return value

    devices = [measured.of for measured in measurements]
    return f"{value} on {format_list(devices)}"


def _describe_bounds(row: Reference) -> str:
    bounds = []
    if row.lowest is not None:
        bounds.append(f"at least {row.lowest:g}")
    if row.highest is not None:
        bounds.append(f"at most {row.highest:g}")
    return format_list(bounds)


def _is_in_bounds(row: Reference, value: float) -> bool:
    """Return whether a value is between the bounds or on one of them.

    That allows for rounding: 10% below 201 is not exactly 180.9 in binary.
    """
    if row.lowest is not None and value < row.lowest:
        return math.isclose(value, row.lowest)
    if row.highest is not None and value > row.highest:
        return math.isclose(value, row.highest)
    return not math.isnan(value)


def _has_host_reference(case: Case, figure: str) -> bool:
    """Return whether this machine's host has a reference that replaces the general one."""
    for row in case.matrix.reference:
        if row.figure != figure or not row.host:
            continue
        if _is_this_machine(case, case.matrix.hosts[row.host]):
            return True
    return False


def _is_this_machine(case: Case, host: Host) -> bool:
    if host.nodes is not None and not fnmatchcase(case.facts.system.hostname, host.nodes):
        return False
    if host.gpu is None:
        return True
    return any(_is_declared_gpu(gpu, host.gpu) for gpu in _find_job_gpus(case))


def _is_declared_gpu(gpu: Gpu, declared: Gpu) -> bool:
    # AMD's topology gives only the target, and a host may be declared by its architecture alone.
    if declared.model == declared.arch or declared.stack == "rocm":
        return gpu.arch.partition(":")[0] == declared.arch.partition(":")[0]
    return gpu.model == declared.model


def _find_job_gpus(case: Case) -> list[Gpu]:
    """Return the job's own GPUs if they were queried, or else those of the machine.

    The machine's come from /proc/driver, which has all of the host's, and under WSL or gVisor none.
    """
    gpus = []
    for name in filter(None, _list_gpu_names(case.facts)):
        gpu = find_gpu(name, case.matrix.vendor.all_gpus)
        if gpu:
            gpus.append(gpu)

    if gpus:
        return gpus
    return [host.gpu for host in own_hosts(case.facts, case.matrix) if host.gpu]


def _list_gpu_names(facts: Facts) -> list[str]:
    """Return the models and architectures that the drivers gave for the job's GPUs."""
    names: list[str] = []
    if facts.node:
        for driver in facts.node.drivers:
            names += [gpu.model for gpu in driver.gpus if gpu.seen]

    if facts.kernels:
        for runtime in facts.kernels.drivers:
            for gpu in runtime.gpus:
                names += [gpu.model, gpu.arch]

    return names
