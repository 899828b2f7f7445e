"""The rule about NVLinks and the NVSwitch fabric. `envcheck.rules.node` publishes and describes it."""

from __future__ import annotations

import re
from typing import Iterator, Sequence

from envcheck.core.findings import Finding, Outcome
from envcheck.core.health.gpus import RESET, relevant, used
from envcheck.core.health.records import Driver, Expected, Gpu, Node

# The models whose NVLinks are wired on the board. A card has active links only if someone has fitted a bridge.
# Source: NVIDIA/open-gpu-kernel-modules 595.45.04, g_nv_name_released.h.
_BOARD_MODEL = re.compile(r"SXM|PG50\d|\b(G?B[123]00|G?H[128]00|H20)\b(?!.*(PCIe|NVL))")
_NOT_READY = ("not started", "in progress", "failed")
_FABRIC_FIX = "Read Fabric Manager's log and `nvidia-smi -q` on the host. " + RESET
_LINKS_FIX = "See `nvidia-smi nvlink --status`. " + RESET


def nvlink(node: Node, expected: Expected) -> Iterator[Finding]:
    """Judge the job's GPUs. Those that are hidden from it only show what a sound one looks like."""
    gpus = [gpu for gpu in used(node, expected) if not gpu.error]
    if not gpus:
        return

    driver = next(driver for driver in relevant(node, expected) if driver.gpus)
    fabric = _judge_fabric(gpus, driver)
    if fabric:
        yield fabric
    if fabric and fabric.outcome is Outcome.FAIL:
        return

    links = _judge_links(
        [gpu for gpu in gpus if not gpu.mig], driver
    )  # MIG mode switches the links off
    if links:
        yield links


def _judge_fabric(gpus: Sequence[Gpu], driver: Driver) -> Finding | None:
    def verdict(outcome: Outcome, message: str, fix: str = _FABRIC_FIX) -> Finding:
        return Finding(rule="nvlink", subject="fabric", outcome=outcome, message=message, fix=fix)

    states = ", ".join(f"GPU {gpu.index}: {gpu.fabric}" for gpu in gpus if gpu.fabric in _NOT_READY)
    if states:
        message = f"The NVSwitch fabric is not ready ({states}), so CUDA fails with error 802 or has no NVLink."
        fix = f"On the host, start nvidia-fabricmanager of the driver's very version, {driver.version}, and read its log."
        return verdict(Outcome.FAIL, message, fix)

    degraded = _name([gpu for gpu in gpus if gpu.fabric == "degraded"])
    if degraded and any(gpu.fabric == "completed" for gpu in driver.gpus):
        return verdict(
            Outcome.FAIL, f"The driver has left {degraded} out of the NVSwitch fabric, as degraded."
        )
    if degraded:
        message = (
            f"No GPU is in the NVSwitch fabric: {degraded} may be degraded, or was given no NVLink."
        )
        return verdict(Outcome.UNKNOWN, message)

    unhealthy = _name([gpu for gpu in gpus if gpu.fabric_health == "unhealthy"])
    if unhealthy:
        return verdict(
            Outcome.FAIL, f"The driver reports the NVSwitch fabric of {unhealthy} as unhealthy."
        )

    limited = _name([gpu for gpu in gpus if gpu.fabric_health == "limited"])
    if limited:
        return verdict(
            Outcome.WARN,
            f"The NVSwitch fabric of {limited} has limited capacity, which slows collectives.",
        )

    if any(gpu.fabric for gpu in gpus):
        return verdict(Outcome.PASS, "The NVSwitch fabric is ready.", fix="")
    return None


def _judge_links(gpus: Sequence[Gpu], driver: Driver) -> Finding | None:
    def verdict(outcome: Outcome, message: str, fix: str = _LINKS_FIX) -> Finding:
        return Finding(rule="nvlink", subject="links", outcome=outcome, message=message, fix=fix)

    def most_links(gpu: Gpu) -> int:
        return max(peer.links or 0 for peer in driver.gpus if peer.model == gpu.model)

    # With all of its links down, a GPU may answer that it has none. One that failed to answer has doubts.
    counted = [gpu for gpu in gpus if gpu.links is not None or (most_links(gpu) and not gpu.doubts)]
    wired = [gpu for gpu in counted if gpu.links or gpu.fabric or _BOARD_MODEL.search(gpu.model)]

    short = [gpu for gpu in wired if (gpu.links or 0) < most_links(gpu)]
    counts = ", ".join(
        f"GPU {gpu.index} has {gpu.links or 0} of {most_links(gpu)}" for gpu in short
    )
    if len(gpus) > 1 and not all(gpu.links for gpu in short):
        return verdict(
            Outcome.FAIL,
            f"A GPU has lost all of its NVLinks, and so holds back every collective: {counts}.",
        )
    if short:
        return verdict(Outcome.WARN, f"NVLinks are down, which slows collectives: {counts}.")

    if any(gpu.links for gpu in wired):
        return verdict(
            Outcome.PASS, "No GPU has fewer active NVLinks than another of its model.", fix=""
        )
    if len(wired) > 1:  # some virtual machines are set up so
        return verdict(
            Outcome.WARN, f"No NVLink of {_name(wired)} is active, so collectives go over PCIe."
        )
    return None


def _name(gpus: Sequence[Gpu]) -> str:
    return ", ".join(f"GPU {gpu.index}" for gpu in gpus)
