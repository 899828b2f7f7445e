"""Rules about fabric ports and device files. `envcheck.rules.node` publishes and describes them."""

from __future__ import annotations

import re
from typing import Iterator

from envcheck.core.findings import Finding, Outcome, line
from envcheck.core.health.records import Expected, Node, Port
from envcheck.core.kinds import FabricName

TITLES = {"infiniband": "InfiniBand", "roce": "RoCE", "efa": "EFA", "slingshot": "Slingshot"}
# The job needs one device of each group.
GROUPS = {
    "cuda": ("/dev/nvidiactl", "/dev/nvidia[0-9]+", "/dev/nvidia-uvm"),
    "rocm": ("/dev/kfd", "/dev/dri/renderD[0-9]+"),
    "verbs": ("/dev/infiniband/uverbs[0-9]+",),
    "slingshot": ("/dev/cxi[0-9]+",),
}
_LINK = (
    "Check the cable and the switch port; on InfiniBand, a port in INIT waits for a subnet manager."
)


def matching(node: Node, pattern: str) -> dict[str, str]:
    return {path: refusal for path, refusal in node.devices.items() if re.fullmatch(pattern, path)}


def has_nvidia(node: Node) -> bool:
    """/dev/nvidiactl alone proves nothing: run as root, libcuda makes it even where there is no driver."""
    return "/dev/nvidiactl" in node.devices and bool(
        node.module or matching(node, GROUPS["cuda"][1])
    )


def fabric_ports(node: Node, expected: Expected, hca: str = "") -> Iterator[Finding]:
    """`hca` is NCCL_IB_HCA."""
    if expected.fabric:
        outcome, message, fix = _ports(
            node, expected.fabric, hca if expected.fabric in ("infiniband", "roce") else ""
        )
        evidence = tuple(
            line("port", _spell(port), TITLES.get(port.fabric, "")) for port in node.ports
        )
        yield Finding("fabric-ports", expected.fabric, outcome, message, evidence, fix, True)


def _ports(node: Node, fabric: FabricName, hca: str) -> tuple[Outcome, str, str]:
    title = TITLES[fabric]
    ports = [port for port in node.ports if port.fabric == fabric]
    if not ports and (node.unread or not all(port.fabric for port in node.ports)):
        message = f"The {title} ports cannot be listed: {node.unread or 'the link layer of a port cannot be read'}."
        return Outcome.UNKNOWN, message, "Let this user read /sys/class."
    if not ports:
        others = " and ".join(sorted({TITLES[port.fabric] for port in node.ports}))
        fix = "Load the adapter's kernel driver and give the job the adapter, or correct `fabric` in the matrix."
        return (
            Outcome.FAIL,
            f"There is no {title} port" + (f", only {others}." if others else "."),
            fix,
        )
    entries = [entry.split(":") for entry in hca.lstrip("^=").split(",") if entry]
    exact, excluding = hca.lstrip("^").startswith("="), hca.startswith("^")
    chosen = [
        port
        for port in ports
        if not entries or any(_names(e, port, exact) for e in entries) != excluding
    ]
    if not chosen:
        return (
            Outcome.FAIL,
            f"NCCL_IB_HCA={hca} selects none of the {title} ports.",
            "Correct or unset NCCL_IB_HCA.",
        )
    active = [port for port in chosen if port.state == "ACTIVE"]
    if not active and not all(port.state for port in chosen):
        if fabric == "slingshot":
            return (
                Outcome.SKIP,
                "The Slingshot adapters are there; their links cannot be seen from this network.",
                "",
            )
        return (
            Outcome.UNKNOWN,
            f"The state of the {title} ports cannot be read.",
            "Let this user read /sys/class.",
        )
    if not active:
        return Outcome.FAIL, f"No {title} port is active: {', '.join(map(_spell, chosen))}.", _LINK
    dead = [
        entry
        for entry in entries
        if not excluding and not any(_names(entry, port, True) for port in active)
    ]
    named = [port for port in chosen if any(_names(entry, port, True) for entry in dead)]
    if named:
        return (
            Outcome.FAIL,
            f"NCCL_IB_HCA names ports that are not active: {', '.join(map(_spell, named))}.",
            _LINK,
        )
    # A port that is down may simply have no cable. One with a link was meant to be used.
    stuck = [
        port
        for port in chosen
        if port.state != "ACTIVE" and port.physical in ("LinkUp", "LinkErrorRecovery")
    ]
    if stuck:
        return (
            Outcome.WARN,
            f"{title} ports have a link and are not active: {', '.join(map(_spell, stuck))}.",
            _LINK,
        )
    return Outcome.PASS, f"{len(active)} of {len(chosen)} {title} ports active.", ""


def _names(entry: list[str], port: Port, exact: bool) -> bool:
    named = port.device == entry[0] if exact else port.device.startswith(entry[0])
    return named and entry[1:2] in ([], [""], [str(port.number)])


def _spell(port: Port) -> str:
    detail = f"{port.rate:g} Gb/s" if port.state == "ACTIVE" and port.rate else port.physical
    return f"{port.device}:{port.number} {port.state or 'unread'}" + (
        f" ({detail})" if detail else ""
    )


def device_access(node: Node, expected: Expected) -> Iterator[Finding]:
    """A GPU or an adapter that nothing says the job uses only warns."""
    if has_nvidia(node) and expected.accelerator in (None, "cuda"):
        yield _access(node, "cuda", True)
    elif "/dev/kfd" in node.devices and expected.accelerator in (None, "rocm"):
        yield _access(node, "rocm", expected.accelerator == "rocm")
    if expected.fabric:
        kind = "slingshot" if expected.fabric == "slingshot" else "verbs"
        if any(port.fabric == expected.fabric for port in node.ports):
            yield _access(node, kind, True)
    elif matching(node, GROUPS["verbs"][0]):
        yield _access(node, "verbs", False)


def _needs_missing_uvm(node: Node) -> bool:
    """A container that only monitors the GPUs is given neither UVM nor libcuda."""
    return node.lacks_uvm and not any(driver.cuda == "none" for driver in node.drivers)


def _access(node: Node, kind: str, needed: bool) -> Finding:
    groups = {pattern.replace("[0-9]+", "*"): matching(node, pattern) for pattern in GROUPS[kind]}
    # Of NVIDIA's device files that are missing, only that of UVM lets NVML work and stops CUDA.
    closed = {
        name: found
        for name, found in groups.items()
        if all(found.values()) and (found or kind != "cuda")
    }
    if not closed and kind == "cuda" and _needs_missing_uvm(node):
        message = (
            "There is no /dev/nvidia-uvm, and the job cannot make it. So CUDA fails with error 999."
        )
        fix = (
            "Run `nvidia-modprobe -u -c=0` as root on the host. Then start the container again, with the driver "
            "capability compute or with --device /dev/nvidia-uvm."
        )
        return Finding(
            rule="device-access", subject=kind, outcome=Outcome.FAIL, message=message, fix=fix
        )
    if not closed:
        names = ", ".join(name for name, found in groups.items() if found)
        return Finding("device-access", kind, Outcome.PASS, f"The job can open {names}.")
    reasons = [
        f"{name}: {next(iter(found.values()), 'not there')}" for name, found in closed.items()
    ]
    effect = (
        "has no GPU" if kind in ("cuda", "rocm") else "cannot use RDMA, and NCCL falls back to TCP"
    )
    fix = (
        "Pass the device to the container (--device), and put the job's user in the group that owns it, "
        "by number (--group-add, or supplementalGroups in a pod)."
    )
    if kind == "cuda":
        fix += " A container that could open it before has lost its devices, as when systemd reloads: restart it."
    message = f"The job cannot open {'; '.join(reasons)}. So it {effect}."
    return Finding(
        "device-access", kind, Outcome.FAIL if needed else Outcome.WARN, message, (), fix
    )
