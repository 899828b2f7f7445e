"""The rule about NVLinks and the NVSwitch fabric. `envcheck.rules.node` publishes it."""

from __future__ import annotations

import re
from typing import Iterator, Sequence

from envcheck.core.findings import Finding, Outcome
from envcheck.core.health.gpus import RESET_FIX, find_driver_with_gpus, list_visible_gpus
from envcheck.core.health.records import Driver, Expected, Gpu, Node

# The models whose NVLinks are wired on the board. A card has active links only if someone has
# fitted a bridge. Source: NVIDIA/open-gpu-kernel-modules 595.45.04, g_nv_name_released.h.
_BOARD_MODEL = re.compile(r"SXM|PG50\d|\b(G?B[123]00|G?H[128]00|H20)\b(?!.*(PCIe|NVL))")
_NOT_READY = ("not started", "in progress", "failed")
_FABRIC_FIX = "Read Fabric Manager's log and `nvidia-smi -q` on the host. " + RESET_FIX
_LINKS_FIX = "See `nvidia-smi nvlink --status`. " + RESET_FIX


def check_nvlink(node: Node, expected: Expected) -> Iterator[Finding]:
    """Check the fabric and the links of the job's GPUs.

    The GPUs that are hidden from the job only show what a healthy one looks like.
    """
    driver = find_driver_with_gpus(node, expected)
    gpus = [gpu for gpu in list_visible_gpus(node, expected) if not gpu.error]
    if not driver or not gpus:
        return

    fabric_finding = _check_fabric(gpus, driver)
    if fabric_finding:
        yield fabric_finding
        if fabric_finding.outcome is Outcome.FAIL:
            return

    # MIG mode switches the links off.
    whole_gpus = [gpu for gpu in gpus if not gpu.mig]
    links_finding = _check_links(whole_gpus, driver)
    if links_finding:
        yield links_finding


def _check_fabric(gpus: Sequence[Gpu], driver: Driver) -> Finding | None:
    def report(outcome: Outcome, message: str, fix: str = _FABRIC_FIX) -> Finding:
        return Finding(rule="nvlink", subject="fabric", outcome=outcome, message=message, fix=fix)

    not_ready = [f"GPU {gpu.index}: {gpu.fabric}" for gpu in gpus if gpu.fabric in _NOT_READY]
    if not_ready:
        message = (
            f"The NVSwitch fabric is not ready ({', '.join(not_ready)}), so CUDA fails with error "
            "802 or has no NVLink."
        )
        fix = (
            "On the host, start nvidia-fabricmanager of exactly the driver's version, "
            f"{driver.version}, and read its log."
        )
        return report(Outcome.FAIL, message, fix)

    degraded = _name_gpus([gpu for gpu in gpus if gpu.fabric == "degraded"])
    if degraded and any(gpu.fabric == "completed" for gpu in driver.gpus):
        message = f"The driver has left {degraded} out of the NVSwitch fabric, as degraded."
        return report(Outcome.FAIL, message)
    if degraded:
        message = (
            f"No GPU is in the NVSwitch fabric: {degraded} may be degraded, or was given no NVLink."
        )
        return report(Outcome.UNKNOWN, message)

    unhealthy = _name_gpus([gpu for gpu in gpus if gpu.fabric_health == "unhealthy"])
    if unhealthy:
        message = f"The driver reports the NVSwitch fabric of {unhealthy} as unhealthy."
        return report(Outcome.FAIL, message)

    limited = _name_gpus([gpu for gpu in gpus if gpu.fabric_health == "limited"])
    if limited:
        message = f"The NVSwitch fabric of {limited} has limited capacity, which slows collectives."
        return report(Outcome.WARN, message)

    if any(gpu.fabric for gpu in gpus):
        return report(Outcome.PASS, "The NVSwitch fabric is ready.", fix="")
    return None


def _check_links(gpus: Sequence[Gpu], driver: Driver) -> Finding | None:
    def report(outcome: Outcome, message: str, fix: str = _LINKS_FIX) -> Finding:
        return Finding(rule="nvlink", subject="links", outcome=outcome, message=message, fix=fix)

    wired = [gpu for gpu in gpus if _should_have_links(gpu, driver)]

    shortfalls = []
    has_isolated_gpu = False
    for gpu in wired:
        active = gpu.links or 0
        usual = _count_most_links(gpu.model, driver)
        if active < usual:
            shortfalls.append(f"GPU {gpu.index} has {active} of {usual}")
            if not active:
                has_isolated_gpu = True

    counts = ", ".join(shortfalls)
    if has_isolated_gpu and len(gpus) > 1:
        message = f"A GPU has lost all of its NVLinks, which slows every collective: {counts}."
        return report(Outcome.FAIL, message)
    if shortfalls:
        return report(Outcome.WARN, f"NVLinks are down, which slows collectives: {counts}.")

    if any(gpu.links for gpu in wired):
        message = "No GPU has fewer active NVLinks than another of its model."
        return report(Outcome.PASS, message, fix="")
    if len(wired) > 1:  # some virtual machines are set up so
        message = f"No NVLink of {_name_gpus(wired)} is active, so collectives go over PCIe."
        return report(Outcome.WARN, message)
    return None


def _should_have_links(gpu: Gpu, driver: Driver) -> bool:
    # With all of its links down, a GPU may answer that it has none, which only its peers show to be
    # wrong. One that failed to answer has doubts.
    if gpu.links is None and (gpu.doubts or not _count_most_links(gpu.model, driver)):
        return False
    return bool(gpu.links or gpu.fabric or _BOARD_MODEL.search(gpu.model))


def _count_most_links(model: str, driver: Driver) -> int:
    """Return the highest number of active links that any GPU of this model has."""
    return max(gpu.links or 0 for gpu in driver.gpus if gpu.model == model)


def _name_gpus(gpus: Sequence[Gpu]) -> str:
    return ", ".join(f"GPU {gpu.index}" for gpu in gpus)
