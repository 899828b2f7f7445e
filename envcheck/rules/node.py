"""The devices and launch settings of the machine on which the job runs.

What can change under a running container is judged in `core.health`, and only described here.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from envcheck.core.engine import Causes, with_subject
from envcheck.core.facts.node import Node
from envcheck.core.findings import Finding, Outcome
from envcheck.core.health import devices, gpus
from envcheck.core.health.nvlink import check_nvlink as judge_nvlink
from envcheck.core.health.records import UNLIMITED, Expected
from envcheck.model.case import Case
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.kernels.endings import API_NAMES, has_no_library_or_device
from envcheck.rules.node_usage import (
    count_gpus,
    effective_node,
    expected_hardware,
    has_active_port,
    is_job_machine,
    is_using_rdma,
)
from envcheck.rules.nvidia.nccl import avoids_dev_shm, get_nccl_setting

_KIB = 1 << 10
_MIB = 1 << 20
_GIB = 1 << 30
_DOCKER_SHM_SIZE = 64 * _MIB
_LOW_OPEN_FILES_LIMIT = 1024

_HealthRule = Callable[[Node, Expected], Iterator[Finding]]


def _run_health_rule(case: Case, judge: _HealthRule) -> Iterator[Finding]:
    node = effective_node(case)
    if node:
        yield from judge(node, expected_hardware(case))


@rule("gpu-driver", explained_by=["device-access"], tags=[Tag.ON_GPU, Tag.ACCELERATOR])
def gpu_driver(case: Case, causes: Causes) -> Iterator[Finding]:
    """The GPU driver returns an error, crashes or hangs when its GPUs are queried.

    Cause: A GPU has failed, the driver is stuck, or a container has lost its devices, which NVML
    reports as error 999. The query is made through NVML or AMD SMI, at tier `gpu` and by `health`.
    A driver that is still starting at the timeout is reported as `unknown`.

    Fix: Restart the container. If the host's own tools fail too, read its kernel log, then reset or
    reboot.
    """
    for verdict in _run_health_rule(case, gpus.check_driver_answers):
        if verdict.outcome is Outcome.PASS:
            yield verdict
            continue

        stack = verdict.subject
        access_failure = causes.first_failure(about=with_subject(stack))
        if access_failure or _has_failed_to_start(case, stack):
            yield replace(verdict, outcome=Outcome.SKIP)
        else:
            yield verdict


def _has_failed_to_start(case: Case, stack: str) -> bool:
    """Return whether a stack's driver does not even start, which `gpu-start` reports."""
    if case.facts.kernels is None:
        return False

    runtime = case.facts.kernels.driver(stack)
    return runtime is not None and not runtime.gpus and not has_no_library_or_device(runtime)


@rule("driver-mismatch", tags=[Tag.ON_GPU, Tag.DRIVER_MISMATCH])
def driver_mismatch(case: Case) -> Iterator[Finding]:
    """NVIDIA's kernel module and its libraries are from different releases.

    Cause: The driver's packages were upgraded while the old module stayed loaded, or a container
    has its own copy. The versions must match exactly. A forward-compatibility libcuda differs by
    design, and WSL has no such module.

    Fix: Reboot or reload the modules. In a container, remove the image's copy of the driver.
    """
    yield from _run_health_rule(case, gpus.check_driver_matches)


@rule("gpu-count", tags=[Tag.ON_GPU])
def gpu_count(case: Case) -> Iterator[Finding]:
    """The job sees a different number of GPUs than the matrix's `gpus`.

    Cause: The job was given too few GPUs, a variable such as CUDA_VISIBLE_DEVICES hides some, or
    one has dropped off the bus. Each MIG instance counts as a GPU. Too few GPUs is a failure, and
    too many is a warning.

    Fix: Allocate the expected GPUs to the job, or correct `gpus`.
    """
    if case.matrix.gpus is None:
        return

    node = effective_node(case)
    if case.facts.tier != "gpu":
        message = f"Checking that the job sees {case.matrix.gpus} GPUs needs tier gpu."
        yield finding("gpus", Outcome.SKIP, message, fix="Run with --tier gpu where the job runs.")
    elif node is None:
        message = "The GPUs were not inspected."
        yield finding("gpus", Outcome.UNKNOWN, message, fix="Validate again.", declared=True)
    else:
        for verdict in gpus.check_gpu_count(node, expected_hardware(case)):
            yield _check_runtime_count(case, node, verdict)


def _check_runtime_count(case: Case, node: Node, verdict: Finding) -> Finding:
    """Return a failure if CUDA or HIP leaves out GPUs that the driver lists, or else `verdict`."""
    if verdict.outcome is Outcome.FAIL or case.facts.kernels is None:
        return verdict

    expected = expected_hardware(case)
    driver = next(driver for driver in gpus.select_drivers(node, expected) if driver.gpus)

    # One process gets few MIG instances, and a GPU with an error is reported elsewhere.
    if any(gpu.mig or gpu.error for gpu in driver.gpus):
        return verdict

    runtime = case.facts.kernels.driver(driver.stack)
    if runtime is None or not 0 < len(runtime.gpus) < (expected.gpus or 0):
        return verdict

    message = (
        f"{API_NAMES[driver.stack]} counts {len(runtime.gpus)} of the {count_gpus(case, node)} "
        f"GPUs that {driver.source} lists, and the matrix expects {expected.gpus}."
    )
    fix = (
        "Give the job access to the device file of each GPU, and check the kernel log for a GPU "
        "that failed to initialize."
    )
    return finding("gpus", Outcome.FAIL, message, fix=fix, declared=True)


@rule("gpu-state", tags=[Tag.ON_GPU])
def gpu_state(case: Case) -> Iterator[Finding]:
    """A GPU of the job is lost, needs a reset, or has faulty memory.

    Cause: It has had an uncorrected ECC error since the driver was loaded, could not remap a memory
    row, or no longer answers, or the driver asks for a recovery action such as a reset. Corrected
    errors, and those from before the last reset, do not count. A row remapping or page retirement
    that is pending until the next reset is a warning.

    Fix: Drain the node and reset the GPU. If the problem returns, run `dcgmi diag` or the vendor's
    diagnostics.
    """
    yield from _run_health_rule(case, gpus.check_gpu_state)


@rule("nvlink", tags=[Tag.ON_GPU])
def nvlink(case: Case) -> Iterator[Finding]:
    """The NVSwitch fabric is not ready or not healthy, or a GPU's NVLinks are down.

    Cause: Fabric Manager is not running on the host, or its version differs from the driver's; CUDA
    then fails with error 802. Or one GPU is degraded, or has lost all the links that the others on
    its board have. Losing only some links, or a fabric with limited capacity, is a warning. PCIe
    cards need neither Fabric Manager nor a bridge.

    Fix: On the host, start nvidia-fabricmanager with exactly the same version as the driver. Reset
    a GPU that has lost its links.
    """
    yield from _run_health_rule(case, judge_nvlink)


@rule("fabric-ports", tags=[Tag.FABRIC])
def fabric_ports(case: Case) -> Iterator[Finding]:
    """The job has no active port for the matrix's `fabric`, or a port in NCCL_IB_HCA is down.

    Cause: The adapter's driver is not loaded, a cable or a switch port is down, or InfiniBand has
    no subnet manager. Other ports, such as those without a cable, are allowed to be down.

    Fix: Bring the port up, or correct `fabric` or NCCL_IB_HCA.
    """
    node = effective_node(case)
    if node and node.live and (is_job_machine(case, node) or case.facts.tier == "gpu"):
        selected_adapters = get_nccl_setting(case, "NCCL_IB_HCA")
        yield from devices.check_fabric_ports(node, expected_hardware(case), selected_adapters)
    elif case.matrix.fabric:
        message = (
            "Ports are checked only on a node or in a running container that has GPUs or fabric "
            "devices."
        )
        yield finding(
            case.matrix.fabric,
            Outcome.SKIP,
            message,
            fix="Also run envcheck on such a node or container.",
        )


@rule("gpudirect")
def gpudirect(case: Case) -> Iterator[Finding]:
    """InfiniBand or RoCE adapters cannot access NVIDIA GPU memory, so data is copied via the host.

    Cause: No peer-memory module is loaded, and DMA-BUF, the alternative, needs NVIDIA's open kernel
    module and Linux 5.12. The job still runs, but more slowly.

    Fix: Run `modprobe nvidia-peermem` on the host, or install the open kernel module.
    """
    node = effective_node(case)
    if node is None or case.matrix.fabric not in ("infiniband", "roce") or not node.module:
        return
    if not count_gpus(case, node) or not has_active_port(node):
        return

    if node.gpudirect:
        message = f"The kernel offers GPUDirect RDMA through {node.gpudirect}."
        yield finding("cuda", Outcome.PASS, message)
    else:
        message = (
            "GPUDirect RDMA is off: nvidia_peermem is not loaded, "
            "and this kernel and driver lack DMA-BUF."
        )
        fix = (
            "Run `modprobe nvidia-peermem` on the host, "
            "or use the open kernel module on Linux 5.12 or later."
        )
        yield finding("cuda", Outcome.WARN, message, fix=fix)


@rule("device-access", tags=[Tag.FABRIC])
def device_access(case: Case) -> Iterator[Finding]:
    """The job has no permission to open the device files of its GPUs or its fabric.

    Cause: The container was not given them, or the job's user is not in the group that owns them. A
    group of the same name in the image is not that group. rocm-smi still works in this state, and
    nvidia-smi works without /dev/nvidia-uvm.

    Fix: Pass the devices with --device, and add the owning group by its number with --group-add.
    """
    node = effective_node(case)
    if node and is_job_machine(case, node):
        yield from devices.check_device_access(node, expected_hardware(case))


@rule("shared-memory", tags=[Tag.LAUNCH_LIMITS])
def shared_memory(case: Case) -> Iterator[Finding]:
    """/dev/shm is too small for a job with several GPUs.

    Cause: Containers get 64 MiB by default, and NCCL and RCCL keep buffers there for each pair of
    ranks. That size is a failure, and less than 1 GiB is a warning. NCCL 2.24 and later prefer
    other memory from driver 560 on, so there it only warns. With NCCL_SHM_DISABLE=1 it does not
    matter.

    Fix: Use --shm-size=1g or more, or --ipc=host; in a pod, mount an emptyDir with `medium: Memory`
    there.
    """
    node = effective_node(case)
    if node is None or node.limits is None or not is_job_machine(case, node):
        return

    size = node.limits.shm
    number_of_gpus = count_gpus(case, node)
    if number_of_gpus < 2 or get_nccl_setting(case, "NCCL_SHM_DISABLE") == "1" or size is None:
        return

    if size:
        message = f"/dev/shm is {_format_size(size)} for {number_of_gpus} GPUs."
    else:
        message = f"There is no /dev/shm, and the job has {number_of_gpus} GPUs."

    if size >= _GIB:
        yield finding("/dev/shm", Outcome.PASS, message)
        return

    if size > _DOCKER_SHM_SIZE:
        outcome = Outcome.WARN
        effect = "Collectives and data loaders may run out of shared memory."
    elif size > 0 and avoids_dev_shm(case):
        outcome = Outcome.WARN
        effect = (
            "This NCCL prefers other memory, but runs out of shared memory where NUMA calls are "
            "denied, as in Docker."
        )
    else:
        outcome = Outcome.FAIL
        effect = 'Collectives fail with "No space left on device".'

    fix = (
        "Use --shm-size=1g or more, or --ipc=host; in a pod, mount an emptyDir with `medium: "
        "Memory` there."
    )
    yield finding("/dev/shm", outcome, f"{message} {effect}", fix=fix)


@rule("locked-memory", tags=[Tag.LAUNCH_LIMITS])
def locked_memory(case: Case) -> Iterator[Finding]:
    """The job is not allowed to lock the memory that RDMA registers.

    Cause: Its memlock limit is low and it lacks CAP_IPC_LOCK, so ibv_reg_mr fails with "Cannot
    allocate memory". The limit comes from whatever starts the job, and not from limits.conf in an
    image. A limit of 1 GiB or more is only a warning.

    Fix: Use --ulimit memlock=-1 or --cap-add IPC_LOCK; under Slurm, set LimitMEMLOCK=infinity for
    slurmd.
    """
    node = effective_node(case)
    if node is None or node.limits is None or not is_job_machine(case, node):
        return
    if not is_using_rdma(case, node):
        return

    if node.limits.memlock == UNLIMITED:
        message = "RDMA can register memory: memlock is unlimited."
        yield finding("memlock", Outcome.PASS, message)
    elif node.limits.ipc_lock:
        message = "RDMA can register memory: the job has CAP_IPC_LOCK."
        yield finding("memlock", Outcome.PASS, message)
    else:
        yield _report_memlock_limit(node.limits.memlock)


def _report_memlock_limit(limit: int) -> Finding:
    if limit < _GIB:
        outcome = Outcome.FAIL
        effect = "fails"
    else:
        outcome = Outcome.WARN
        effect = "fails beyond that"

    message = (
        f"memlock is {_format_size(limit)} and the job lacks CAP_IPC_LOCK, "
        f'so ibv_reg_mr {effect} with "Cannot allocate memory".'
    )
    fix = (
        "Use --ulimit memlock=-1 or --cap-add IPC_LOCK; under Slurm, "
        "set LimitMEMLOCK=infinity for slurmd."
    )
    return finding("memlock", outcome, message, fix=fix)


@rule("open-files")
def open_files(case: Case) -> Iterator[Finding]:
    """A job with several GPUs or RDMA cannot raise its limit on open files above 1024.

    Cause: Each connection between ranks, and each tensor that a data loader shares, takes a
    descriptor. The hard limit is checked, since a process can raise the soft one itself.

    Fix: Use --ulimit nofile=65536, or raise LimitNOFILE for the service that starts the job.
    """
    node = effective_node(case)
    if node is None or node.limits is None or not is_job_machine(case, node):
        return
    if count_gpus(case, node) < 2 and not is_using_rdma(case, node):
        return

    limit = node.limits.open_files
    shown = "unlimited" if limit == UNLIMITED else limit
    message = f"The hard limit on open files is {shown}."

    if 0 <= limit <= _LOW_OPEN_FILES_LIMIT:
        message += ' Large jobs fail with "Too many open files".'
        fix = "Use --ulimit nofile=65536, or raise LimitNOFILE for the service that starts the job."
        yield finding("nofile", Outcome.WARN, message, fix=fix)
    else:
        yield finding("nofile", Outcome.PASS, message)


def _format_size(size: int) -> str:
    if size >= _GIB:
        return f"{size / _GIB:.4g} GiB"
    if size >= _MIB:
        return f"{size / _MIB:.4g} MiB"
    return f"{size / _KIB:.4g} KiB"
