"""Records of what is known of a live machine, and of what is expected of it.

`core.facts.node` publishes the former.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from envcheck.core.compat import Literal
from envcheck.core.kinds import Accelerator, FabricName, Stack

# "unknown" means that the driver could not be asked.
DriverState = Literal["absent", "answered", "error", "crash", "hang", "slow", "unknown"]

# In each of these, the empty string means that nothing was reported.
Remapping = Literal["pending", "failed", ""]
FabricRegistration = Literal["not started", "in progress", "failed", "degraded", "completed", ""]
FabricHealth = Literal["healthy", "limited", "unhealthy", ""]
PortFabric = Literal["infiniband", "roce", "efa", "slingshot", ""]

UNLIMITED = -1
VENDORS = {"cuda": "NVIDIA", "rocm": "AMD"}


@dataclass(frozen=True)
class Gpu:
    """What is None or empty was not reported."""

    index: int = 0  # as the management library numbers it
    model: str = ""
    uuid: str = ""
    bus: str = ""
    memory: int | None = None  # bytes
    ecc: int | None = None  # uncorrected errors since the driver was loaded
    remapping: Remapping = ""  # of memory rows
    mig: bool = False
    instances: tuple[str, ...] = ()  # the UUIDs of its MIG instances
    links: int | None = None  # active NVLinks
    fabric: FabricRegistration = ""  # with NVSwitches
    error: str = ""  # why it cannot be used
    doubts: tuple[str, ...] = ()  # the errors of calls that it should have answered
    seen: int = 1  # how many of the job's devices it gives
    fabric_health: FabricHealth = ""
    recovery: int = 0  # the nvmlDeviceGpuRecoveryAction_t that the driver asks for; 0 is none
    retirement_pending: bool = False  # a faulty page of memory is still in use


@dataclass(frozen=True)
class Driver:
    """What one vendor's driver said."""

    stack: Stack = "cuda"
    source: str = ""  # NVML, libcuda, stand-in, amdsmi, amd-smi or KFD; in rules also CUDA or HIP
    state: DriverState = "absent"
    code: int | None = None  # the source's error code
    detail: str = ""
    library: str = ""
    version: str = ""
    cuda: str = ""  # the newest CUDA that it runs; "none" if there is no libcuda
    gpus: tuple[Gpu, ...] = ()
    selection: str = ""  # the variables that choose among the GPUs, as NAME=value
    step: str = ""  # in which the probe crashed or ran out of time
    # The PCI addresses of the GPUs that CUDA sees. It is asked only if its order may not be NVML's.
    cuda_buses: tuple[str, ...] = ()


@dataclass(frozen=True)
class Port:
    device: str = ""
    number: int = 1
    fabric: PortFabric = ""
    state: str = ""  # ACTIVE, INIT, ARMED or DOWN; empty if it cannot be read
    physical: str = ""  # such as LinkUp, Polling or Disabled
    rate: float = 0  # Gb/s


@dataclass(frozen=True)
class Limits:
    shm: int | None = None  # the size of /dev/shm: 0 if there is none, None if it cannot be told
    memlock: int = UNLIMITED  # the soft limit, in bytes
    ipc_lock: bool = False
    open_files: int = UNLIMITED  # the hard limit


@dataclass(frozen=True)
class Node:
    """The devices and launch settings of the machine on which the job runs."""

    drivers: tuple[Driver, ...] = ()  # empty below tier gpu
    module: str = ""  # the version of NVIDIA's kernel module
    # By path, the versions of the libraries that must be of the kernel module's version
    libraries: dict[str, str] = field(default_factory=dict)

    # The rest is looked at only on a node or in a running container.
    live: bool = False
    # By path, why each device file cannot be opened; empty if it can
    devices: dict[str, str] = field(default_factory=dict)
    ports: tuple[Port, ...] = ()
    unread: str = ""  # why the ports could not be listed
    gpudirect: str = ""  # nvidia_peermem, nv_peer_mem or DMA-BUF
    limits: Limits | None = None
    # CUDA needs /dev/nvidia-uvm, which is not there, and which this job cannot make.
    lacks_uvm: bool = False


class Expected(NamedTuple):
    """The part of a matrix that the rules about a live machine need."""

    accelerator: Accelerator | None = None
    gpus: int | None = None
    fabric: FabricName | None = None
    cuda: tuple[int, ...] = ()  # the majors that the matrix accepts; empty if it names none
    waive: tuple[tuple[str, str | None], ...] = ()  # rule and subject

    # These come from `core.frameworks`, which a bundle would otherwise compile for every check.
    cuda_markers: tuple[tuple[str, str], ...] = ()  # the pattern and the file of each `CudaMarker`
    rocm_wheels: tuple[str, ...] = ()  # the packages that bundle ROCm
