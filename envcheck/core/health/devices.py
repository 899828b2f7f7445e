"""Rules about fabric ports and device files. `envcheck.rules.node` publishes and describes them."""

from __future__ import annotations

import re
from typing import Iterable, Iterator

from envcheck.core.findings import Finding, Outcome, line
from envcheck.core.health.records import Expected, Node, Port
from envcheck.core.kinds import FabricName

FABRIC_TITLES = {"infiniband": "InfiniBand", "roce": "RoCE", "efa": "EFA", "slingshot": "Slingshot"}

_NVIDIA_GPU_DEVICE = "/dev/nvidia[0-9]+"
_VERBS_DEVICE = "/dev/infiniband/uverbs[0-9]+"
# For each kind of hardware, the job needs one device file that matches each pattern.
DEVICE_PATTERNS = {
    "cuda": ("/dev/nvidiactl", _NVIDIA_GPU_DEVICE, "/dev/nvidia-uvm"),
    "rocm": ("/dev/kfd", "/dev/dri/renderD[0-9]+"),
    "verbs": (_VERBS_DEVICE,),
    "slingshot": ("/dev/cxi[0-9]+",),
}

_LINK_FIX = (
    "Check the cable and the switch port; on InfiniBand, a port in INIT waits for a subnet manager."
)
_SYSFS_FIX = "Let this user read /sys/class."


def find_devices(node: Node, pattern: str) -> dict[str, str]:
    """Return the device files that match a pattern, each with why it cannot be opened, or ""."""
    return {path: error for path, error in node.devices.items() if re.fullmatch(pattern, path)}


def has_nvidia(node: Node) -> bool:
    # /dev/nvidiactl alone proves nothing: run as root, libcuda makes it even without a driver.
    if "/dev/nvidiactl" not in node.devices:
        return False
    return bool(node.module or find_devices(node, _NVIDIA_GPU_DEVICE))


class _PortFilter:
    """The value of NCCL_IB_HCA, which is a list of DEVICE[:PORT].

    A leading ^ excludes the ports that are listed. A device's name is a prefix, unless = leads.
    """

    def __init__(self, value: str) -> None:
        self._entries = [entry.split(":") for entry in value.lstrip("^=").split(",") if entry]
        self._is_exclusion = value.startswith("^")
        self._is_exact = value.lstrip("^").startswith("=")

    def selects(self, port: Port) -> bool:
        if not self._entries:
            return True

        is_listed = any(_is_match(entry, port, exact=self._is_exact) for entry in self._entries)
        return is_listed != self._is_exclusion

    def find_required_inactive(self, ports: list[Port]) -> list[Port]:
        """Return the ports that an entry names in full, where that entry names no active one."""
        if self._is_exclusion:
            return []

        required: set[Port] = set()
        for entry in self._entries:
            named = [port for port in ports if _is_match(entry, port, exact=True)]
            if not any(port.state == "ACTIVE" for port in named):
                required.update(named)

        return [port for port in ports if port in required]


def _is_match(entry: list[str], port: Port, *, exact: bool) -> bool:
    device = entry[0]
    number = entry[1] if len(entry) > 1 else ""
    if number not in ("", str(port.number)):
        return False

    if exact:
        return port.device == device
    return port.device.startswith(device)


def check_fabric_ports(node: Node, expected: Expected, hca: str = "") -> Iterator[Finding]:
    """Check that the expected fabric has active ports. `hca` is the value of NCCL_IB_HCA."""
    if not expected.fabric:
        return
    if expected.fabric not in ("infiniband", "roce"):
        hca = ""

    ports = [port for port in node.ports if port.fabric == expected.fabric]
    if ports:
        outcome, message, fix = _check_ports(ports, expected.fabric, hca)
    else:
        outcome, message, fix = _explain_no_ports(node, expected.fabric)

    evidence = [
        line("port", _describe_port(port), FABRIC_TITLES.get(port.fabric, ""))
        for port in node.ports
    ]
    yield Finding(
        rule="fabric-ports",
        subject=expected.fabric,
        outcome=outcome,
        message=message,
        details=tuple(evidence),
        fix=fix,
        declared=True,
    )


def _explain_no_ports(node: Node, fabric: FabricName) -> tuple[Outcome, str, str]:
    """Return the outcome, the message and the fix for a node with no port of this fabric."""
    title = FABRIC_TITLES[fabric]
    if node.unread or not all(port.fabric for port in node.ports):
        reason = node.unread or "the link layer of a port cannot be read"
        return Outcome.UNKNOWN, f"The {title} ports cannot be listed: {reason}.", _SYSFS_FIX

    message = f"There is no {title} port"
    other_fabrics = sorted({FABRIC_TITLES[port.fabric] for port in node.ports})
    if other_fabrics:
        message += ", only " + " and ".join(other_fabrics)

    fix = (
        "Load the adapter's kernel driver and give the job access to the adapter, "
        "or correct `fabric` in the matrix."
    )
    return Outcome.FAIL, f"{message}.", fix


def _check_ports(ports: list[Port], fabric: FabricName, hca: str) -> tuple[Outcome, str, str]:
    """Return the outcome, the message and the fix for the ports of one fabric."""
    title = FABRIC_TITLES[fabric]
    port_filter = _PortFilter(hca)

    selected = list(filter(port_filter.selects, ports))
    if not selected:
        message = f"NCCL_IB_HCA={hca} selects none of the {title} ports."
        return Outcome.FAIL, message, "Correct or unset NCCL_IB_HCA."

    inactive = [port for port in selected if port.state != "ACTIVE"]
    active_count = len(selected) - len(inactive)
    if not active_count:
        return _explain_no_active_port(selected, fabric)

    required = port_filter.find_required_inactive(selected)
    if required:
        message = f"NCCL_IB_HCA names ports that are not active: {_describe_ports(required)}."
        return Outcome.FAIL, message, _LINK_FIX

    # A port that is down may simply have no cable. One with a link was meant to be used.
    stuck = [port for port in inactive if port.physical in ("LinkUp", "LinkErrorRecovery")]
    if stuck:
        message = f"{title} ports have a link and are not active: {_describe_ports(stuck)}."
        return Outcome.WARN, message, _LINK_FIX

    return Outcome.PASS, f"{active_count} of {len(selected)} {title} ports active.", ""


def _explain_no_active_port(ports: list[Port], fabric: FabricName) -> tuple[Outcome, str, str]:
    title = FABRIC_TITLES[fabric]
    if all(port.state for port in ports):
        return Outcome.FAIL, f"No {title} port is active: {_describe_ports(ports)}.", _LINK_FIX

    if fabric == "slingshot":
        message = (
            "The Slingshot adapters are present, "
            "but their links are not visible from this network namespace."
        )
        return Outcome.SKIP, message, ""

    return Outcome.UNKNOWN, f"The state of the {title} ports cannot be read.", _SYSFS_FIX


def _describe_ports(ports: Iterable[Port]) -> str:
    return ", ".join(map(_describe_port, ports))


def _describe_port(port: Port) -> str:
    description = f"{port.device}:{port.number} {port.state or 'unread'}"
    if port.state == "ACTIVE" and port.rate:
        return f"{description} ({port.rate:g} Gb/s)"
    if port.physical:
        return f"{description} ({port.physical})"
    return description


def check_device_access(node: Node, expected: Expected) -> Iterator[Finding]:
    """Check that the job can open the device files of its GPUs and adapters.

    If nothing says that the job uses a GPU or an adapter, trouble with it is only a warning.
    """
    if has_nvidia(node) and expected.accelerator in (None, "cuda"):
        yield _check_access(node, "cuda", needed=True)
    elif "/dev/kfd" in node.devices and expected.accelerator in (None, "rocm"):
        yield _check_access(node, "rocm", needed=expected.accelerator == "rocm")

    if expected.fabric:
        kind = "slingshot" if expected.fabric == "slingshot" else "verbs"
        if any(port.fabric == expected.fabric for port in node.ports):
            yield _check_access(node, kind, needed=True)
    elif find_devices(node, _VERBS_DEVICE):
        yield _check_access(node, "verbs", needed=False)


def _check_access(node: Node, kind: str, *, needed: bool) -> Finding:
    usable = []
    problems = []
    for pattern in DEVICE_PATTERNS[kind]:
        name = pattern.replace("[0-9]+", "*")
        errors = list(find_devices(node, pattern).values())

        if not all(errors):
            usable.append(name)
        elif errors:
            problems.append(f"{name}: {errors[0]}")
        elif kind != "cuda":
            problems.append(f"{name}: not there")

    if problems:
        return _report_no_access(kind, problems, needed=needed)

    # Of NVIDIA's device files that are missing, only that of UVM lets NVML work and stops CUDA.
    if kind == "cuda" and _needs_missing_uvm(node):
        return _report_missing_uvm()

    return Finding("device-access", kind, Outcome.PASS, f"The job can open {', '.join(usable)}.")


def _needs_missing_uvm(node: Node) -> bool:
    # A container that only monitors the GPUs is given neither UVM nor libcuda.
    return node.lacks_uvm and not any(driver.cuda == "none" for driver in node.drivers)


def _report_missing_uvm() -> Finding:
    message = (
        "There is no /dev/nvidia-uvm, and the job cannot create it, so CUDA fails with error 999."
    )
    fix = (
        "Run `nvidia-modprobe -u -c=0` as root on the host. Then start the container again, with "
        "the driver capability compute or with --device /dev/nvidia-uvm."
    )
    return Finding(
        rule="device-access", subject="cuda", outcome=Outcome.FAIL, message=message, fix=fix
    )


def _report_no_access(kind: str, problems: list[str], *, needed: bool) -> Finding:
    if kind in ("cuda", "rocm"):
        effect = "has no GPU"
    else:
        effect = "cannot use RDMA, and NCCL falls back to TCP"

    fix = (
        "Pass the device to the container (--device), and put the job's user in the group that "
        "owns it, by number (--group-add, or supplementalGroups in a pod)."
    )
    if kind == "cuda":
        fix += (
            " A container that could open it before has lost its devices, as when systemd reloads: "
            "restart it."
        )

    return Finding(
        rule="device-access",
        subject=kind,
        outcome=Outcome.FAIL if needed else Outcome.WARN,
        message=f"The job cannot open {'; '.join(problems)}. So it {effect}.",
        fix=fix,
    )
