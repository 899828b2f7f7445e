"""The devices and launch settings of the machine on which the job runs.

What can change under a running container is judged in `core.health`, and only described here.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from envcheck.core.engine import Causes, with_subject
from envcheck.core.facts.node import Driver, Gpu, Limits, Node
from envcheck.core.findings import Finding, Outcome
from envcheck.core.health import devices, gpus
from envcheck.core.health.nvlink import nvlink as judge_nvlink
from envcheck.core.health.records import UNLIMITED, Expected
from envcheck.model.case import Case, once_per_case
from envcheck.model.stacks import stacks_used
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.kernels.endings import APIS, finds_none
from envcheck.rules.nvidia.nccl import avoids_dev_shm, nccl_setting

MIB, GIB = 1 << 20, 1 << 30
DOCKER_SHM = 64 * MIB
FEW_FILES = 1024


@rule("gpu-driver", explained_by=["device-access"], tags=[Tag.ACCELERATOR])
def gpu_driver(case: Case, causes: Causes) -> Iterator[Finding]:
    """The GPU driver gives an error, crashes or hangs when it is asked about its GPUs.

    Cause: A GPU has failed, the driver is stuck, or a container has lost its devices, which NVML reports as
    error 999. The question is put through NVML or AMD SMI, at tier `gpu` and by `health`. A driver that is
    still starting when the time is up is unknown.

    Fix: Restart the container. If the host's own tools fail too, read its kernel log, then reset or reboot.
    """
    for found in _judged(case, gpus.driver_answers):
        if found.outcome is Outcome.PASS:
            yield found
            continue
        # A driver that does not even start is `gpu-start`.
        tried = case.facts.kernels.driver(found.subject) if case.facts.kernels else None
        unstarted = tried is not None and not tried.gpus and not finds_none(tried)
        closed = causes.first_failure(about=with_subject(found.subject))
        yield replace(found, outcome=Outcome.SKIP) if unstarted or closed else found


@rule("driver-mismatch", tags=[Tag.DRIVER_MISMATCH])
def driver_mismatch(case: Case) -> Iterator[Finding]:
    """NVIDIA's kernel module and its libraries are of different releases.

    Cause: The driver's packages were upgraded while the old module stayed loaded, or a container has its own
    copy. Every digit counts. A forward-compatibility libcuda differs by design, and WSL has no such module.

    Fix: Reboot or reload the modules. In a container, remove the image's copy of the driver.
    """
    yield from _judged(case, gpus.driver_matches)


@rule("gpu-count")
def gpu_count(case: Case) -> Iterator[Finding]:
    """The job sees another number of GPUs than the matrix's `gpus`.

    Cause: It was given too few, a variable such as CUDA_VISIBLE_DEVICES hides some, or one has dropped off the
    bus. Each MIG instance counts as a GPU. Fewer fails, and more warns.

    Fix: Give the job its GPUs, or correct `gpus`.
    """
    if case.matrix.gpus is None:
        return
    node, expected = _node(case), _expected(case)
    if case.facts.tier != "gpu":
        message = f"Whether the job sees {case.matrix.gpus} GPUs is told only at tier gpu."
        yield finding("gpus", Outcome.SKIP, message, (), "Run with --tier gpu where the job runs.")
    elif node is None:
        yield finding(
            "gpus",
            Outcome.UNKNOWN,
            "The GPUs were not looked at.",
            (),
            "Validate again.",
            declared=True,
        )
    else:
        yield from (_as_started(case, node, found) for found in gpus.gpu_count(node, expected))


def _as_started(case: Case, node: Node, found: Finding) -> Finding:
    """A GPU that is listed may still be one that CUDA or HIP leaves out. One process gets few MIG instances, though."""
    expected = _expected(case)
    driver = next(each for each in gpus.relevant(node, expected) if each.gpus)
    tried = case.facts.kernels.driver(driver.stack) if case.facts.kernels else None
    explained = found.outcome is Outcome.FAIL or any(gpu.mig or gpu.error for gpu in driver.gpus)
    if explained or tried is None or not 0 < len(tried.gpus) < (expected.gpus or 0):
        return found
    message = (
        f"{APIS[driver.stack]} counts {len(tried.gpus)} of the {_gpus(case, node)} GPUs that {driver.source} lists, "
        f"and the matrix expects {expected.gpus}."
    )
    fix = "Let the job open the device file of each GPU, and look in the kernel log for one that did not start."
    return finding("gpus", Outcome.FAIL, message, (), fix, declared=True)


@rule("gpu-state")
def gpu_state(case: Case) -> Iterator[Finding]:
    """A GPU of the job is lost, needs a reset, or has faulty memory.

    Cause: It has had an uncorrected ECC error since the driver was loaded, could not remap a memory row, or
    no longer answers, or the driver asks for a recovery action such as a reset. Corrected errors, and those from
    before the last reset, do not count. A row or a page that waits for the next reset warns.

    Fix: Drain the node and reset the GPU. If it comes back, run `dcgmi diag` or the vendor's diagnostics.
    """
    yield from _judged(case, gpus.gpu_state)


@rule("nvlink")
def nvlink(case: Case) -> Iterator[Finding]:
    """The NVSwitch fabric is not ready or not healthy, or a GPU's NVLinks are down.

    Cause: Fabric Manager is not running on the host, or is of another version than the driver; CUDA then fails
    with error 802. Or one GPU is degraded, or has lost all the links that the others on its board have. Fewer
    links, and a fabric with limited capacity, warn. PCIe cards need neither Fabric Manager nor a bridge.

    Fix: Start nvidia-fabricmanager of the driver's very version on the host. Reset a GPU that has lost its links.
    """
    yield from _judged(case, judge_nvlink)


@rule("fabric-ports", tags=[Tag.FABRIC])
def fabric_ports(case: Case) -> Iterator[Finding]:
    """The matrix's `fabric` has no active port where the job runs, or a port that NCCL_IB_HCA names is down.

    Cause: The adapter's driver is not loaded, a cable or a switch port is down, or InfiniBand has no subnet
    manager. Other ports may be down, as those without a cable are.

    Fix: Bring the port up, or correct `fabric` or NCCL_IB_HCA.
    """
    node = _node(case)
    if node and node.live and (_runs_jobs(case, node) or case.facts.tier == "gpu"):
        yield from devices.fabric_ports(node, _expected(case), nccl_setting(case, "NCCL_IB_HCA"))
    elif case.matrix.fabric:
        message = "Ports are judged only on a node or in a running container that has GPUs or fabric devices."
        yield finding(case.matrix.fabric, Outcome.SKIP, message, (), "Validate there too.")


@rule("gpudirect")
def gpudirect(case: Case) -> Iterator[Finding]:
    """InfiniBand or RoCE adapters cannot reach the memory of NVIDIA GPUs, so traffic is copied through the host's.

    Cause: No peer-memory module is loaded, and DMA-BUF, which does without, needs NVIDIA's open kernel module
    and Linux 5.12. The job runs, more slowly.

    Fix: Run `modprobe nvidia-peermem` on the host, or install the open kernel module.
    """
    node = _node(case)
    if node is None or case.matrix.fabric not in ("infiniband", "roce") or not node.module:
        return
    if _gpus(case, node) and any(port.state == "ACTIVE" for port in node.ports):
        if node.gpudirect:
            yield finding(
                "cuda", Outcome.PASS, f"The kernel offers GPUDirect RDMA through {node.gpudirect}."
            )
        else:
            message = "GPUDirect RDMA is off: nvidia_peermem is not loaded, and this kernel and driver lack DMA-BUF."
            fix = "Run `modprobe nvidia-peermem` on the host, or use the open kernel module on Linux 5.12 or later."
            yield finding("cuda", Outcome.WARN, message, (), fix)


@rule("device-access", tags=[Tag.FABRIC])
def device_access(case: Case) -> Iterator[Finding]:
    """The job may not open the device files of its GPUs or its fabric.

    Cause: The container was not given them, or the job's user is not in the group that owns them. A group of
    the same name in the image is not that group. rocm-smi works even so, and nvidia-smi without /dev/nvidia-uvm.

    Fix: Pass the devices with --device, and add the owning group by its number with --group-add.
    """
    node = _node(case)
    if node and _runs_jobs(case, node):
        yield from devices.device_access(node, _expected(case))


@rule("shared-memory", tags=[Tag.LAUNCH_LIMITS])
def shared_memory(case: Case) -> Iterator[Finding]:
    """/dev/shm is too small for a job with several GPUs.

    Cause: Containers get 64 MiB by default, and NCCL and RCCL keep buffers there for each pair of ranks. That
    size fails, and under 1 GiB warns. NCCL 2.24 and later prefer other memory from driver 560 on, so there it
    only warns. With NCCL_SHM_DISABLE=1 it does not matter.

    Fix: Use --shm-size=1g or more, or --ipc=host; in a pod, mount an emptyDir with `medium: Memory` there.
    """
    for node, limits in _launches(case):
        count = _gpus(case, node)
        if count < 2 or nccl_setting(case, "NCCL_SHM_DISABLE") == "1" or limits.shm is None:
            continue
        message = (
            f"/dev/shm holds {_size(limits.shm)}" if limits.shm else "There is no /dev/shm"
        ) + f", for {count} GPUs."
        fix = "Use --shm-size=1g or more, or --ipc=host; in a pod, mount an emptyDir with `medium: Memory` there."
        if 0 < limits.shm <= DOCKER_SHM and avoids_dev_shm(case):
            message += " This NCCL prefers other memory, but runs out where NUMA calls are denied, as in Docker."
            yield finding("/dev/shm", Outcome.WARN, message, (), fix)
        elif limits.shm <= DOCKER_SHM:
            yield finding(
                "/dev/shm",
                Outcome.FAIL,
                message + ' Collectives fail with "No space left on device".',
                (),
                fix,
            )
        elif limits.shm < GIB:
            yield finding(
                "/dev/shm",
                Outcome.WARN,
                message + " Collectives and data loaders may run out.",
                (),
                fix,
            )
        else:
            yield finding("/dev/shm", Outcome.PASS, message)


@rule("locked-memory", tags=[Tag.LAUNCH_LIMITS])
def locked_memory(case: Case) -> Iterator[Finding]:
    """The job may not lock the memory that RDMA registers.

    Cause: Its memlock limit is low and it lacks CAP_IPC_LOCK, so ibv_reg_mr fails with "Cannot allocate memory".
    The limit comes from whatever starts the job, and not from limits.conf in an image. From 1 GiB it only warns.

    Fix: Use --ulimit memlock=-1 or --cap-add IPC_LOCK; under Slurm, set LimitMEMLOCK=infinity for slurmd.
    """
    for node, limits in _launches(case):
        if not _uses_rdma(case, node):
            continue
        if limits.memlock == UNLIMITED or limits.ipc_lock:
            why = (
                "memlock is unlimited"
                if limits.memlock == UNLIMITED
                else "the job has CAP_IPC_LOCK"
            )
            yield finding("memlock", Outcome.PASS, f"RDMA can register memory: {why}.")
        else:
            outcome, when = (
                (Outcome.FAIL, "") if limits.memlock < GIB else (Outcome.WARN, " beyond that")
            )
            message = (
                f"memlock is {_size(limits.memlock)} and the job lacks CAP_IPC_LOCK, "
                f'so ibv_reg_mr fails{when} with "Cannot allocate memory".'
            )
            fix = "Use --ulimit memlock=-1 or --cap-add IPC_LOCK; under Slurm, set LimitMEMLOCK=infinity for slurmd."
            yield finding("memlock", outcome, message, (), fix)


@rule("open-files")
def open_files(case: Case) -> Iterator[Finding]:
    """A job with several GPUs or RDMA cannot raise its limit on open files above 1024.

    Cause: Each connection between ranks, and each tensor that a data loader shares, takes a descriptor. The
    hard limit is judged, since a process can raise the soft one itself.

    Fix: Use --ulimit nofile=65536, or raise LimitNOFILE for the service that starts the job.
    """
    for node, limits in _launches(case):
        if _gpus(case, node) > 1 or _uses_rdma(case, node):
            most = "unlimited" if limits.open_files == UNLIMITED else limits.open_files
            message = f"The hard limit on open files is {most}."
            if 0 <= limits.open_files <= FEW_FILES:
                fix = "Use --ulimit nofile=65536, or raise LimitNOFILE for the service that starts the job."
                yield finding(
                    "nofile",
                    Outcome.WARN,
                    message + ' Large jobs fail with "Too many open files".',
                    (),
                    fix,
                )
            else:
                yield finding("nofile", Outcome.PASS, message)


@once_per_case
def _node(case: Case) -> Node | None:
    """Where there is no management library, the GPUs are those on which a kernel was tried."""
    node, kernels = case.facts.node, case.facts.kernels
    if node is None or kernels is None:
        return node

    def completed(driver: Driver) -> Driver:
        tried = kernels.driver(driver.stack)
        if driver.state != "absent" or tried is None or not tried.gpus:
            return driver
        seen = tuple(Gpu(gpu.index, gpu.model, bus=gpu.bus) for gpu in tried.gpus)
        return Driver(
            driver.stack, "CUDA" if driver.stack == "cuda" else "HIP", "answered", gpus=seen
        )

    return replace(node, drivers=tuple(map(completed, node.drivers)))


@once_per_case
def _expected(case: Case) -> Expected:
    """Where the matrix names no accelerator, a target that is built for one expects that one."""
    node = _node(case)
    used = stacks_used(case) if node and (node.devices or node.drivers) else set()
    accelerator = case.matrix.accelerator or (min(used) if len(used) == 1 else None)
    return Expected(accelerator, case.matrix.gpus, case.matrix.fabric)


def _judged(case: Case, judge: Callable[[Node, Expected], Iterator[Finding]]) -> Iterator[Finding]:
    node = _node(case)
    if node:
        yield from judge(node, _expected(case))


def _gpus(case: Case, node: Node) -> int:
    """How many whole or parted GPUs the job has. Below tier gpu, the device files and the variables tell."""
    expected = _expected(case)
    if node.drivers:
        return len(gpus.used(node, expected))  # NCCL does not join the MIG instances of one
    nvidia = sum(
        not refusal for refusal in devices.matching(node, devices.GROUPS["cuda"][1]).values()
    )
    chosen = case.facts.env.get("CUDA_VISIBLE_DEVICES")
    if chosen is not None:
        nvidia = min(
            nvidia, len([word for word in chosen.split(",") if word.strip() not in ("", "-1")])
        )
    amd = len(case.facts.rocm.nodes) if case.facts.rocm and "/dev/kfd" in node.devices else 0
    return {None: nvidia or amd, "cuda": nvidia, "rocm": amd}.get(expected.accelerator, 0)


def _runs_jobs(case: Case, node: Node) -> bool:
    """Whether this is where the job runs, and not a CI runner. Every container sees the host's ports in sysfs."""
    # The Ethernet adapters of Azure's machines, GitHub's runners among them, have verbs devices too.
    ethernet = {port.fabric for port in node.ports} == {"roce"} and case.matrix.fabric != "roce"
    adapters = devices.matching(node, devices.GROUPS["verbs"][0]) and not ethernet
    others = "/dev/kfd" in node.devices or devices.matching(node, devices.GROUPS["slingshot"][0])
    return node.live and bool(devices.has_nvidia(node) or adapters or others or _gpus(case, node))


def _launches(case: Case) -> Iterator[tuple[Node, Limits]]:
    node = _node(case)
    if node and node.limits and _runs_jobs(case, node):
        yield node, node.limits


def _uses_rdma(case: Case, node: Node) -> bool:
    """NCCL takes any active port by itself, with or without a `fabric` in the matrix."""
    opens = not all(devices.matching(node, devices.GROUPS["verbs"][0]).values())
    linked = not node.ports or any(port.state == "ACTIVE" for port in node.ports)
    return (
        opens
        and linked
        and (bool(case.matrix.fabric) or nccl_setting(case, "NCCL_IB_DISABLE") != "1")
    )


def _size(size: int) -> str:
    unit, name = (GIB, "GiB") if size >= GIB else (MIB, "MiB") if size >= MIB else (1024, "KiB")
    return f"{size / unit:.4g} {name}"
