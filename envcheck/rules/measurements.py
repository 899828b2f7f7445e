"""Measured figures, compared with their references."""

import math
from collections.abc import Iterator
from fnmatch import fnmatchcase

from envcheck.core.findings import Finding, Outcome, line
from envcheck.core.plan import Check
from envcheck.core.subjects.device.gpus import Gpu
from envcheck.matrix import Host
from envcheck.matrix.figures import FIGURES
from envcheck.matrix.gpu_names import find_gpu
from envcheck.matrix.model import Reference
from envcheck.model.case import Case
from envcheck.model.own_hosts import own_hosts
from envcheck.model.wording import listed
from envcheck.rules.engine.define import finding, rule


@rule("reference")
def reference(case: Case) -> Iterator[Finding]:
    """A measured figure is outside the tolerance of its [[reference]].

    Cause: The node or the image has become slower or faster, or the reference is for another machine. One that
    names a host applies only on a machine with that host's GPU and node name.

    Fix: Look for what changed: the transport, a PCIe or NVLink link, a library. If the new figure is right, update it.
    """
    for row in case.matrix.reference:
        host = case.matrix.hosts[row.host] if row.host else None
        checks = [each for each in case.matrix.check if row.figure in each.figures]
        tier = checks[0].tier if checks else FIGURES[row.figure]
        if case.leaves_out(tier):
            message = f"{row.figure} was not measured: it needs tier {tier}."
            yield finding(
                row.figure, Outcome.SKIP, message, (), f"Run with --tier {tier}.", host=host
            )
        elif host and not _is_this_machine(case, host):
            message = f"{row.figure} was not held to the reference of {host.name}, since this machine is not one."
            yield finding(row.figure, Outcome.SKIP, message, host=host)
        elif host or not _has_own(case, row):
            yield from _compare(case, row, host, checks)


def _compare(
    case: Case, row: Reference, host: Host | None, checks: list[Check]
) -> Iterator[Finding]:
    figures = [figure for figure in case.facts.figures if figure.name == row.figure]
    if not figures:
        if not any(
            ran.name == each.name for each in checks for ran in case.facts.checks
        ):  # which then failed
            message = f"{row.figure} has a reference, and was not measured."
            fix = "Mend what kept it from being measured, or give the reference a host on which it can be."
            yield finding(row.figure, Outcome.UNKNOWN, message, (), fix, declared=True, host=host)
        return
    off = [figure for figure in figures if not _within(row, figure.value)]
    bounds = [
        f"{word} {bound:g}"
        for word, bound in (("at least", row.lowest), ("at most", row.highest))
        if bound is not None
    ]
    shown = (off or figures)[0]
    where = f" on {listed([figure.of for figure in off or figures])}" if shown.of else ""
    message = (
        f"{row.figure} is {f'{shown.value:g} {shown.unit}'.strip()}{where}; the reference is {row.value:g}, "
        f"so {listed(bounds)}."
    )
    evidence = [line("measured", f"{figure.value:g}", figure.unit, figure.of) for figure in figures]
    fix = "Find what changed on this node or in this image, or update the reference." if off else ""
    yield finding(
        row.figure, Outcome.FAIL if off else Outcome.PASS, message, evidence, fix, host=host
    )


def _within(row: Reference, value: float) -> bool:
    """The bounds count, though 10% below 201 is not exactly 180.9 in binary."""
    low, high = (value if bound is None else bound for bound in (row.lowest, row.highest))
    return low <= value <= high or math.isclose(value, low if value < low else high)


def _has_own(case: Case, row: Reference) -> bool:
    """Whether this machine's host has a reference that replaces the general one."""
    others = (other for other in case.matrix.reference if other.figure == row.figure and other.host)
    return any(_is_this_machine(case, case.matrix.hosts[other.host or ""]) for other in others)


def _is_this_machine(case: Case, host: Host) -> bool:
    if host.nodes is not None and not fnmatchcase(case.facts.system.hostname, host.nodes):
        return False
    if host.gpu is None:
        return True
    # AMD's topology gives only the target, and a host may be declared by its architecture alone.
    by_arch = host.gpu.model == host.gpu.arch or host.gpu.stack == "rocm"
    return any(
        gpu.arch.partition(":")[0] == host.gpu.arch.partition(":")[0]
        if by_arch
        else gpu.model == host.gpu.model
        for gpu in _own_gpus(case)
    )


def _own_gpus(case: Case) -> list[Gpu]:
    """The job's own, where they were asked. /proc/driver has all of the host's, and under WSL or gVisor none."""
    node, kernels = case.facts.node, case.facts.kernels
    names = [
        gpu.model for driver in (node.drivers if node else ()) for gpu in driver.gpus if gpu.seen
    ]
    tried = [gpu for driver in (kernels.drivers if kernels else ()) for gpu in driver.gpus]
    names += [name for gpu in tried for name in (gpu.model, gpu.arch)]
    found = [
        gpu for name in filter(None, names) if (gpu := find_gpu(name, case.matrix.vendor.all_gpus))
    ]
    return found or [own.gpu for own in own_hosts(case.facts, case.matrix) if own.gpu]
