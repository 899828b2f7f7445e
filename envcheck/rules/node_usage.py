"""Which of a node's GPUs and fabric devices the job uses. The rules in `node` build on this."""

from dataclasses import replace

from envcheck.core.facts.kernels import Kernels
from envcheck.core.facts.node import Driver, Gpu, Node
from envcheck.core.health import devices, gpus
from envcheck.core.health.records import Expected
from envcheck.model.case import Case, once_per_case
from envcheck.model.stacks import stacks_used
from envcheck.rules.nvidia.nccl import get_nccl_setting

_NVIDIA_GPU_FILES = devices.DEVICE_PATTERNS["cuda"][1]
_VERBS_FILES = devices.DEVICE_PATTERNS["verbs"][0]
_SLINGSHOT_FILES = devices.DEVICE_PATTERNS["slingshot"][0]


@once_per_case
def effective_node(case: Case) -> Node | None:
    """Return the facts about the node.

    Where there is no management library, its GPUs are those on which a kernel was tried.
    """
    node = case.facts.node
    kernels = case.facts.kernels
    if node is None or kernels is None:
        return node

    drivers = tuple(_complete_driver(driver, kernels) for driver in node.drivers)
    return replace(node, drivers=drivers)


def _complete_driver(driver: Driver, kernels: Kernels) -> Driver:
    runtime = kernels.driver(driver.stack)
    if driver.state != "absent" or runtime is None or not runtime.gpus:
        return driver

    source = "CUDA" if driver.stack == "cuda" else "HIP"
    tried_gpus = tuple(Gpu(gpu.index, gpu.model, bus=gpu.bus) for gpu in runtime.gpus)
    return Driver(driver.stack, source, "answered", gpus=tried_gpus)


@once_per_case
def expected_hardware(case: Case) -> Expected:
    """Return what the node should have.

    Where the matrix names no accelerator, a target that is built for one expects that one.
    """
    node = effective_node(case)
    accelerator = case.matrix.accelerator

    if not accelerator and node and (node.devices or node.drivers):
        stacks = stacks_used(case)
        if len(stacks) == 1:
            (accelerator,) = stacks

    return Expected(accelerator, case.matrix.gpus, case.matrix.fabric)


def count_gpus(case: Case, node: Node) -> int:
    """Return how many GPUs the job has, whole or in part.

    Below tier gpu no driver is asked, so the device files and the variables tell.
    """
    expected = expected_hardware(case)
    if node.drivers:
        # NCCL does not join the MIG instances of one GPU
        return len(gpus.list_visible_gpus(node, expected))

    if expected.accelerator is None:
        return _count_nvidia_devices(case, node) or _count_amd_devices(case, node)
    if expected.accelerator == "cuda":
        return _count_nvidia_devices(case, node)
    if expected.accelerator == "rocm":
        return _count_amd_devices(case, node)
    return 0


def _count_nvidia_devices(case: Case, node: Node) -> int:
    refusals = devices.find_devices(node, _NVIDIA_GPU_FILES).values()
    accessible = sum(not refusal for refusal in refusals)

    visible = case.facts.env.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return accessible

    selected = [word for word in visible.split(",") if word.strip() not in ("", "-1")]
    return min(accessible, len(selected))


def _count_amd_devices(case: Case, node: Node) -> int:
    if case.facts.rocm and "/dev/kfd" in node.devices:
        return len(case.facts.rocm.nodes)
    return 0


def is_job_machine(case: Case, node: Node) -> bool:
    """Return whether this is where the job runs, and not a CI runner.

    Ports alone do not show that, because every container sees the host's in sysfs.
    """
    if not node.live:
        return False
    if devices.has_nvidia(node) or "/dev/kfd" in node.devices:
        return True
    return _has_fabric_devices(case, node) or count_gpus(case, node) > 0


def _has_fabric_devices(case: Case, node: Node) -> bool:
    if devices.find_devices(node, _SLINGSHOT_FILES):
        return True

    # The Ethernet adapters of Azure's machines, GitHub's runners among them, have verbs devices.
    fabrics = {port.fabric for port in node.ports}
    if fabrics == {"roce"} and case.matrix.fabric != "roce":
        return False
    return bool(devices.find_devices(node, _VERBS_FILES))


def is_using_rdma(case: Case, node: Node) -> bool:
    """Return whether the job would use RDMA.

    NCCL takes any active port by itself, with or without a `fabric` in the matrix.
    """
    refusals = devices.find_devices(node, _VERBS_FILES).values()
    if all(refusals):
        return False
    if node.ports and not has_active_port(node):
        return False
    return bool(case.matrix.fabric) or get_nccl_setting(case, "NCCL_IB_DISABLE") != "1"


def has_active_port(node: Node) -> bool:
    return any(port.state == "ACTIVE" for port in node.ports)
