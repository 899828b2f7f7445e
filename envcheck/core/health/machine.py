"""What the kernel says of this machine and this process, read without a vendor's library.

`root` stands before every path, and is empty for the machine itself.
"""

from __future__ import annotations

import errno
import os
import re
import resource
import stat
from typing import Mapping, Sequence

from envcheck.core.health.records import UNLIMITED, Gpu, Limits, Node, Port, PortFabric

CAP_IPC_LOCK = 14
DMA_BUF_KERNEL = (5, 12)  # the first whose RDMA drivers take a DMA-BUF
_DEVICES = {
    "/dev": r"nvidiactl|nvidia\d+|nvidia-uvm|kfd|cxi\d+",
    "/dev/dri": r"renderD\d+",
    "/dev/infiniband": r"uverbs\d+",
}
_PEER_MEMORY = {
    "nvidia_peermem": (
        "/sys/module/nvidia_peermem/version",
        "/sys/kernel/mm/memory_peers/nv_mem_nc/version",
    ),
    "nv_peer_mem": ("/sys/kernel/mm/memory_peers/nv_mem/version",),
}
_LINK_LAYERS: dict[str, PortFabric] = {
    "InfiniBand": "infiniband",
    "Ethernet": "roce",
}  # EFA names none
_KFD_NODES = "/sys/class/kfd/kfd/topology/nodes"
# A Jetson up to Orin computes through nvgpu. NVIDIA's other kernel module only drives its display, and it has no UVM.
_NVGPU_DEVICES = ("/dev/nvgpu", "/dev/nvhost-ctrl-gpu")


def text(path: str) -> str:
    """Empty if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return file.read(1 << 16).decode("utf-8", "replace").strip()
    except OSError:
        return ""


def names(folder: str) -> list[str]:
    """Empty if it cannot be listed."""
    try:
        return sorted(os.listdir(folder), key=lambda name: (len(name), name))
    except OSError:
        return []


def read_machine(root: str = "", *, opens: bool = False) -> Node:
    """Without `opens`, the kernel is only asked whether it would open each device."""
    paths = [
        f"{at}/{name}"
        for at, shape in _DEVICES.items()
        for name in names(root + at)
        if re.fullmatch(shape, name)
    ]
    paths = [path for path in paths if "/dev/kfd" in paths or not path.startswith("/dev/dri/")]
    adapters = root + "/sys/class/infiniband"
    hidden = [folder for folder in (root + "/sys/class", adapters) if _is_closed(folder)]
    return Node(
        module=module_version(root),
        live=True,
        devices={path: _refusal(root + path, opens) for path in paths},
        ports=(*_verbs_ports(adapters), *_slingshot_ports(root + "/sys/class/cxi")),
        unread=f"{hidden[0]} may not be read"
        if hidden
        else ""
        if names(root + "/sys")
        else "/sys is not mounted",
        gpudirect=_gpudirect(root),
        limits=_limits(root),
        lacks_uvm=_lacks_uvm(root, paths),
    )


def has_nvgpu(root: str = "") -> bool:
    return any(os.path.exists(root + path) for path in _NVGPU_DEVICES)


def _lacks_uvm(root: str, devices: Sequence[str]) -> bool:
    has_gpu = any(re.fullmatch(r"/dev/nvidia\d+", path) for path in devices)
    if not has_gpu or "/dev/nvidia-uvm" in devices or has_nvgpu(root):
        return False
    return not _can_make_devices(root)


def _can_make_devices(root: str) -> bool:
    """Whether libcuda could make a device file that it lacks, as root or through the setuid nvidia-modprobe.

    A container has a /dev of its own, on tmpfs, and may not open a device that it was not given.
    """
    filesystems = re.findall(r"(?m)^\S+ /dev (\S+) ", text(root + "/proc/self/mounts"))
    if filesystems[-1:] != ["devtmpfs"] or not _in_initial_user_namespace(root):
        return False

    status = text(root + "/proc/self/status")
    if re.search(r"(?m)^Uid:\s+\d+\s+0\s", status):
        return True
    if re.search(r"(?m)^NoNewPrivs:\s+1", status):
        return False
    try:
        return bool(os.stat(root + "/usr/bin/nvidia-modprobe").st_mode & stat.S_ISUID)
    except OSError:
        return False


def _in_initial_user_namespace(root: str) -> bool:
    return text(root + "/proc/self/uid_map").split() in ([], ["0", "0", "4294967295"])


def nccl_setting(name: str, env: Mapping[str, str], root: str = "") -> str:
    """Return a variable as NCCL gets it: from the environment, or else the user's nccl.conf, or else the system's."""
    if name in env:
        return env[name]

    own_file = env.get("NCCL_CONF_FILE") or os.path.expanduser("~/.nccl.conf")
    for path in (own_file, "/etc/nccl.conf"):
        setting = re.search(rf"(?m)^{name}=([^\r\n]*)", text(root + path))
        if setting:
            return setting.group(1)
    return ""


def module_version(root: str = "") -> str:
    return stated_module(text(root + "/proc/driver/nvidia/version"))


def stated_module(banner: str) -> str:
    """The version of NVIDIA's kernel module, from the text of its file in /proc."""
    found = re.search(r"NVRM version:.*?\s(\d{3,}(?:\.\d+)+)\s", banner)
    return found.group(1) if found else ""


def has_kfd(root: str = "") -> bool:
    return bool(names(root + _KFD_NODES))


def read_kfd(root: str = "") -> tuple[Gpu, ...]:
    """AMD's GPUs as ROCm's runtime numbers them: those of the topology whose render node the job was given."""
    gpus: list[Gpu] = []
    for number in names(root + _KFD_NODES) if os.path.exists(root + "/dev/kfd") else ():
        folder = f"{root}{_KFD_NODES}/{number}"
        stated = _properties(folder)
        version, render = (
            stated.get("gfx_target_version"),
            f"renderD{stated.get('drm_render_minor')}",
        )
        if version and os.path.exists(f"{root}/dev/dri/{render}"):
            device = f"{root}/sys/class/drm/{render}/device"
            counters = [
                text(f"{device}/ras/{name}")
                for name in names(device + "/ras")
                if name.endswith("_err_count")
            ]
            errors = re.findall(r"(?m)^ue: *([0-9]{1,20})$", "\n".join(counters))
            gpu = Gpu(
                len(gpus),
                text(device + "/product_name")
                or f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}",
                f"GPU-{stated['unique_id']:016x}" if stated.get("unique_id") else "",
                _bus(stated.get("domain", 0), stated["location_id"])
                if "location_id" in stated
                else "",
                memory=_properties(folder + "/mem_banks/0").get("size_in_bytes"),
                ecc=sum(map(int, errors)) if errors else None,
            )
            gpus.append(gpu)
    return tuple(gpus)


def _bus(domain: int, location: int) -> str:
    return f"{domain:04x}:{location >> 8 & 0xFF:02x}:{location >> 3 & 0x1F:02x}.{location & 7}"


def _properties(folder: str) -> dict[str, int]:
    return {
        name: int(value)
        for name, value in re.findall(r"(?m)^(\w+) ([0-9]{1,20})$", text(folder + "/properties"))
    }


def _is_closed(folder: str) -> bool:
    return os.path.isdir(folder) and not os.access(folder, os.R_OK | os.X_OK)


def _refusal(path: str, opens: bool) -> str:
    # Opening one of NVIDIA's GPUs starts it up, which takes seconds. access(2) heeds the device cgroup too.
    if not opens or "/dev/nvidia" in path:
        return "" if os.access(path, os.R_OK | os.W_OK) else os.strerror(errno.EACCES)
    try:
        os.close(os.open(path, os.O_RDWR | os.O_NONBLOCK))
    except OSError as error:
        return str(error.strerror)
    return ""


def _verbs_ports(adapters: str) -> list[Port]:
    ports = []
    for device in names(adapters):
        for number in filter(str.isdecimal, names(f"{adapters}/{device}/ports")):
            layer, state, physical, rate = (
                text(f"{adapters}/{device}/ports/{number}/{name}").rpartition(": ")[
                    2
                ]  # "4: ACTIVE"
                for name in ("link_layer", "state", "phys_state", "rate")
            )
            speed = re.match(r"[0-9]{1,9}(\.[0-9]+)?", rate)
            fabric = _LINK_LAYERS.get(layer, "efa") if layer else ""
            ports.append(
                Port(
                    device,
                    int(number),
                    fabric,
                    state,
                    physical,
                    float(speed.group()) if speed else 0,
                )
            )
    return ports


def _slingshot_ports(adapters: str) -> list[Port]:
    """The state is that of the adapter's network interface, which another network namespace does not show."""
    ports = []
    for device in names(adapters):
        folder = f"{adapters}/{device}/device/net"
        states = {text(f"{folder}/{name}/operstate") for name in names(folder)}
        ports.append(
            Port(
                device,
                1,
                "slingshot",
                "ACTIVE" if "up" in states else "DOWN" if "down" in states else "",
            )
        )
    return ports


def _gpudirect(root: str) -> str:
    for name, markers in _PEER_MEMORY.items():
        if any(os.path.exists(root + marker) for marker in markers):
            return name
    kernel = tuple(map(int, re.findall("[0-9]+", text(root + "/proc/sys/kernel/osrelease"))[:2]))
    is_open = "Open Kernel Module" in text(root + "/proc/driver/nvidia/version")
    return "DMA-BUF" if is_open and kernel >= DMA_BUF_KERNEL else ""


def _limits(root: str) -> Limits:
    try:
        usage = os.statvfs(root + "/dev/shm")
        shm = usage.f_blocks * usage.f_frsize or None  # a tmpfs without a limit has no blocks
    except OSError as error:
        shm = 0 if error.errno == errno.ENOENT else None
    effective = re.search(r"CapEff:\s*([0-9a-f]+)", text(root + "/proc/self/status"))
    # A capability that is held only in a user namespace, as under rootless Podman, does not lift the limit.
    initial = _in_initial_user_namespace(root)
    ipc_lock = bool(effective and initial and int(effective.group(1), 16) >> CAP_IPC_LOCK & 1)
    limits = (
        resource.getrlimit(resource.RLIMIT_MEMLOCK)[0],
        resource.getrlimit(resource.RLIMIT_NOFILE)[1],
    )
    memlock, files = (UNLIMITED if limit == resource.RLIM_INFINITY else limit for limit in limits)
    return Limits(shm, memlock, ipc_lock, files)


def working_directory() -> str:
    return "." if os.access(".", os.X_OK) else "/"
