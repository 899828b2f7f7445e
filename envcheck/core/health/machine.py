"""Reads what the kernel says of this machine and this process, without a vendor's library.

`root` is put before every path, and is empty for the machine itself.
"""

from __future__ import annotations

import errno
import os
import re
import resource
import stat
from typing import Mapping, Sequence

from envcheck.core.health.records import UNLIMITED, Gpu, Limits, Node, Port, PortFabric

_MAX_FILE_SIZE = 1 << 16
_CAP_IPC_LOCK = 14
_FIRST_DMA_BUF_KERNEL = (5, 12)  # the first whose RDMA drivers take a DMA-BUF

_DEVICE_PATTERNS = {
    "/dev": r"nvidiactl|nvidia\d+|nvidia-uvm|kfd|cxi\d+",
    "/dev/dri": r"renderD\d+",
    "/dev/infiniband": r"uverbs\d+",
}
# By kernel module, the files that show that it is loaded
_PEER_MEMORY_MARKERS = {
    "nvidia_peermem": (
        "/sys/module/nvidia_peermem/version",
        "/sys/kernel/mm/memory_peers/nv_mem_nc/version",
    ),
    "nv_peer_mem": ("/sys/kernel/mm/memory_peers/nv_mem/version",),
}
# EFA names no link layer.
_FABRIC_BY_LINK_LAYER: dict[str, PortFabric] = {"InfiniBand": "infiniband", "Ethernet": "roce"}
_VERBS_ADAPTERS = "/sys/class/infiniband"
_SLINGSHOT_ADAPTERS = "/sys/class/cxi"
_KFD_NODES = "/sys/class/kfd/kfd/topology/nodes"
_NVIDIA_VERSION_FILE = "/proc/driver/nvidia/version"
# A Jetson up to Orin computes through nvgpu. NVIDIA's other kernel module only drives its display,
# and it has no UVM.
_NVGPU_DEVICES = ("/dev/nvgpu", "/dev/nvhost-ctrl-gpu")


def read_text(path: str) -> str:
    """Return the stripped text of a small file, or "" if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return file.read(_MAX_FILE_SIZE).decode("utf-8", "replace").strip()
    except OSError:
        return ""


def list_directory(directory: str) -> list[str]:
    """Return the names in a directory, with 2 before 10, or none if it cannot be listed."""
    try:
        return sorted(os.listdir(directory), key=lambda name: (len(name), name))
    except OSError:
        return []


def read_machine(root: str = "", *, opens: bool = False) -> Node:
    """Return the machine's devices, ports and limits.

    Without `opens`, the kernel is only asked whether it would open each device.
    """
    paths = _list_device_files(root)
    return Node(
        module=read_module_version(root),
        live=True,
        devices={path: _find_open_error(root + path, opens) for path in paths},
        ports=(*_read_verbs_ports(root), *_read_slingshot_ports(root)),
        unread=_explain_unreadable_sysfs(root),
        gpudirect=_detect_gpudirect(root),
        limits=_read_limits(root),
        lacks_uvm=_lacks_uvm(root, paths),
    )


def _list_device_files(root: str) -> list[str]:
    paths = []
    for directory, pattern in _DEVICE_PATTERNS.items():
        for name in list_directory(root + directory):
            if re.fullmatch(pattern, name):
                paths.append(f"{directory}/{name}")

    # Render nodes matter only to ROCm.
    if "/dev/kfd" in paths:
        return paths
    return [path for path in paths if not path.startswith("/dev/dri/")]


def _find_open_error(path: str, opens: bool) -> str:
    """Return why a device file cannot be opened, or "" if it can."""
    # Opening one of NVIDIA's GPUs starts it up, which takes seconds. access(2) heeds the device
    # cgroup too.
    if not opens or "/dev/nvidia" in path:
        if os.access(path, os.R_OK | os.W_OK):
            return ""
        return os.strerror(errno.EACCES)

    try:
        os.close(os.open(path, os.O_RDWR | os.O_NONBLOCK))
    except OSError as error:
        return str(error.strerror)
    return ""


def has_nvgpu(root: str = "") -> bool:
    return any(os.path.exists(root + path) for path in _NVGPU_DEVICES)


def _lacks_uvm(root: str, devices: Sequence[str]) -> bool:
    has_gpu = any(re.fullmatch(r"/dev/nvidia\d+", path) for path in devices)
    if not has_gpu or "/dev/nvidia-uvm" in devices or has_nvgpu(root):
        return False
    return not _can_make_devices(root)


def _can_make_devices(root: str) -> bool:
    """Return whether libcuda could make a device file, as root or through setuid nvidia-modprobe.

    A container has a /dev of its own, on tmpfs, and may not open a device that it was not given.
    """
    mounts = read_text(root + "/proc/self/mounts")
    dev_filesystems = re.findall(r"(?m)^\S+ /dev (\S+) ", mounts)
    has_host_dev = dev_filesystems and dev_filesystems[-1] == "devtmpfs"
    if not has_host_dev or not _is_in_initial_user_namespace(root):
        return False

    status = read_text(root + "/proc/self/status")
    if re.search(r"(?m)^Uid:\s+\d+\s+0\s", status):  # the effective user is root
        return True
    if re.search(r"(?m)^NoNewPrivs:\s+1", status):
        return False

    try:
        mode = os.stat(root + "/usr/bin/nvidia-modprobe").st_mode
    except OSError:
        return False
    return bool(mode & stat.S_ISUID)


def _is_in_initial_user_namespace(root: str) -> bool:
    uid_map = read_text(root + "/proc/self/uid_map").split()
    return uid_map in ([], ["0", "0", "4294967295"])


def read_nccl_setting(name: str, env: Mapping[str, str], root: str = "") -> str:
    """Return a setting as NCCL gets it: from `env`, the user's nccl.conf or else the system's."""
    if name in env:
        return env[name]

    user_file = env.get("NCCL_CONF_FILE") or os.path.expanduser("~/.nccl.conf")
    for path in (user_file, "/etc/nccl.conf"):
        setting = re.search(rf"(?m)^{name}=([^\r\n]*)", read_text(root + path))
        if setting:
            return setting.group(1)
    return ""


def read_module_version(root: str = "") -> str:
    """Return the version of NVIDIA's kernel module, or "" if it is not loaded."""
    return parse_module_version(read_text(root + _NVIDIA_VERSION_FILE))


def parse_module_version(banner: str) -> str:
    """Return the version of NVIDIA's kernel module, given the text of its file in /proc."""
    match = re.search(r"NVRM version:.*?\s(\d{3,}(?:\.\d+)+)\s", banner)
    return match.group(1) if match else ""


def list_rocm_homes(env: Mapping[str, str]) -> list[str]:
    """Return the directories in which ROCm may be installed, best first."""
    homes = (env.get("ROCM_PATH"), env.get("ROCM_HOME"), "/opt/rocm")
    return [home for home in homes if home]


def has_kfd(root: str = "") -> bool:
    """Return whether KFD, which is AMD's kernel driver for compute, shows a topology."""
    return bool(list_directory(root + _KFD_NODES))


def read_kfd(root: str = "") -> tuple[Gpu, ...]:
    """Return the AMD GPUs whose render node the job was given, as ROCm's runtime numbers them."""
    if not os.path.exists(root + "/dev/kfd"):
        return ()

    gpus: list[Gpu] = []
    for number in list_directory(root + _KFD_NODES):
        gpu = _read_kfd_node(root, f"{root}{_KFD_NODES}/{number}", index=len(gpus))
        if gpu:
            gpus.append(gpu)
    return tuple(gpus)


def _read_kfd_node(root: str, directory: str, index: int) -> Gpu | None:
    """Return the GPU of a node of the topology, or None if it is a CPU or is not the job's."""
    properties = _read_kfd_properties(directory)
    gfx_version = properties.get("gfx_target_version")
    render_node = f"renderD{properties.get('drm_render_minor')}"
    if not gfx_version or not os.path.exists(f"{root}/dev/dri/{render_node}"):
        return None

    uuid = ""
    if properties.get("unique_id"):
        uuid = f"GPU-{properties['unique_id']:016x}"

    bus = ""
    if "location_id" in properties:
        bus = _format_pci_address(properties.get("domain", 0), properties["location_id"])

    device = f"{root}/sys/class/drm/{render_node}/device"
    return Gpu(
        index=index,
        model=read_text(device + "/product_name") or _format_gfx_target(gfx_version),
        uuid=uuid,
        bus=bus,
        memory=_read_kfd_properties(directory + "/mem_banks/0").get("size_in_bytes"),
        ecc=_count_uncorrected_errors(device),
    )


def _read_kfd_properties(directory: str) -> dict[str, int]:
    pairs = re.findall(r"(?m)^(\w+) ([0-9]{1,20})$", read_text(directory + "/properties"))
    return {name: int(value) for name, value in pairs}


def _format_gfx_target(version: int) -> str:
    """Return a name such as gfx90a for 90010."""
    major = version // 10000
    minor = version // 100 % 100
    stepping = version % 100
    return f"gfx{major}{minor:x}{stepping:x}"


def _format_pci_address(domain: int, location: int) -> str:
    bus = (location >> 8) & 0xFF
    device = (location >> 3) & 0x1F
    function = location & 7
    return f"{domain:04x}:{bus:02x}:{device:02x}.{function}"


def _count_uncorrected_errors(device: str) -> int | None:
    """Return the sum of an AMD GPU's counters of uncorrected errors, or None if it has none."""
    counts = []
    for name in list_directory(device + "/ras"):
        if name.endswith("_err_count"):
            counts += re.findall(r"(?m)^ue: *([0-9]{1,20})$", read_text(f"{device}/ras/{name}"))

    if not counts:
        return None
    return sum(map(int, counts))


def _explain_unreadable_sysfs(root: str) -> str:
    """Return why the ports cannot be listed, or "" if they can."""
    for directory in (root + "/sys/class", root + _VERBS_ADAPTERS):
        if os.path.isdir(directory) and not os.access(directory, os.R_OK | os.X_OK):
            return f"{directory} is not readable"

    if not list_directory(root + "/sys"):
        return "/sys is not mounted"
    return ""


def _read_verbs_ports(root: str) -> list[Port]:
    ports = []
    for device in list_directory(root + _VERBS_ADAPTERS):
        directory = f"{root}{_VERBS_ADAPTERS}/{device}/ports"
        for number in list_directory(directory):
            if number.isdecimal():
                ports.append(_read_verbs_port(f"{directory}/{number}", device, int(number)))
    return ports


def _read_verbs_port(directory: str, device: str, number: int) -> Port:
    def read_attribute(name: str) -> str:
        # A state follows its number, as in "4: ACTIVE".
        return read_text(f"{directory}/{name}").rpartition(": ")[2]

    link_layer = read_attribute("link_layer")
    rate = re.match(r"[0-9]{1,9}(\.[0-9]+)?", read_attribute("rate"))

    return Port(
        device=device,
        number=number,
        fabric=_FABRIC_BY_LINK_LAYER.get(link_layer, "efa") if link_layer else "",
        state=read_attribute("state"),
        physical=read_attribute("phys_state"),
        rate=float(rate.group()) if rate else 0,
    )


def _read_slingshot_ports(root: str) -> list[Port]:
    ports = []
    for device in list_directory(root + _SLINGSHOT_ADAPTERS):
        state = _read_interface_state(f"{root}{_SLINGSHOT_ADAPTERS}/{device}/device/net")
        ports.append(Port(device=device, number=1, fabric="slingshot", state=state))
    return ports


def _read_interface_state(directory: str) -> str:
    """Return the state of an adapter's network interfaces. Another network namespace shows none."""
    states = {read_text(f"{directory}/{name}/operstate") for name in list_directory(directory)}
    if "up" in states:
        return "ACTIVE"
    if "down" in states:
        return "DOWN"
    return ""


def _detect_gpudirect(root: str) -> str:
    """Return the mechanism that gives RDMA adapters access to GPU memory, or "" if none does."""
    for module, markers in _PEER_MEMORY_MARKERS.items():
        if any(os.path.exists(root + marker) for marker in markers):
            return module

    release = read_text(root + "/proc/sys/kernel/osrelease")
    kernel_version = tuple(map(int, re.findall("[0-9]+", release)[:2]))
    has_open_module = "Open Kernel Module" in read_text(root + _NVIDIA_VERSION_FILE)
    if has_open_module and kernel_version >= _FIRST_DMA_BUF_KERNEL:
        return "DMA-BUF"
    return ""


def _read_limits(root: str) -> Limits:
    soft_memlock, _ = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    _, hard_open_files = resource.getrlimit(resource.RLIMIT_NOFILE)

    return Limits(
        shm=_read_shm_size(root),
        memlock=_normalise_limit(soft_memlock),
        ipc_lock=_has_ipc_lock(root),
        open_files=_normalise_limit(hard_open_files),
    )


def _normalise_limit(limit: int) -> int:
    return UNLIMITED if limit == resource.RLIM_INFINITY else limit


def _read_shm_size(root: str) -> int | None:
    try:
        usage = os.statvfs(root + "/dev/shm")
    except FileNotFoundError:
        return 0
    except OSError:
        return None

    # A tmpfs without a limit has no blocks.
    return usage.f_blocks * usage.f_frsize or None


def _has_ipc_lock(root: str) -> bool:
    match = re.search(r"CapEff:\s*([0-9a-f]+)", read_text(root + "/proc/self/status"))
    # A capability that is held only in a user namespace, as under rootless Podman, does not lift
    # the limit on locked memory.
    if not match or not _is_in_initial_user_namespace(root):
        return False

    capabilities = int(match.group(1), 16)
    return bool(capabilities & (1 << _CAP_IPC_LOCK))


def choose_working_directory() -> str:
    """Return a directory in which a probe can start."""
    return "." if os.access(".", os.X_OK) else "/"
