"""How the job's NCCL is set up, as far as that matters to the rules about the node."""

from envcheck.core.version import version_numbers
from envcheck.model.case import Case
from envcheck.model.components import effective_installations
from envcheck.model.nvidia.cuda_uses import find_cuda_uses
from envcheck.model.nvidia.toolkits import toolkit_of_driver

# The first NCCL, and the first CUDA of the driver, that use cuMem host memory in place of /dev/shm:
# by default, and with NCCL_CUMEM_HOST_ENABLE=1.
# Source: NVIDIA/nccl 2.30, src/misc/cudawrap.cc. Read on 2026-12-29.
_CUMEM_BY_DEFAULT = ((2, 24), (12, 6))
_CUMEM_ON_REQUEST = ((2, 23), (12, 2))

# A build of NCCL for an older CUDA lacks the code.
_FIRST_CUDA_BUILD_WITH_CUMEM = (12,)


def get_nccl_setting(case: Case, name: str) -> str:
    """Return a variable as NCCL gets it, from the environment or from nccl.conf."""
    if name in case.facts.env:
        return case.facts.env[name]

    if case.facts.rdma:
        for network in case.facts.rdma.networks:
            if name in network.settings:
                return network.settings[name].value

    return ""


def avoids_dev_shm(case: Case) -> bool:
    """Return whether every NCCL of the job keeps its large buffers out of /dev/shm, if allowed."""
    requested = get_nccl_setting(case, "NCCL_CUMEM_HOST_ENABLE")
    if requested == "0" or get_nccl_setting(case, "NCCL_CUMEM_ENABLE") == "0":
        return False

    first_nccl, first_cuda = _CUMEM_ON_REQUEST if requested == "1" else _CUMEM_BY_DEFAULT

    copies, _ = effective_installations(case.facts, "nccl")
    if not copies or any(version_numbers(copy.version or "") < first_nccl for copy in copies):
        return False

    cuda_uses = find_cuda_uses(case)
    if cuda_uses and version_numbers(cuda_uses[0].version) < _FIRST_CUDA_BUILD_WITH_CUMEM:
        return False

    driver_cuda = _find_cuda_of_driver(case)
    return not driver_cuda or driver_cuda >= first_cuda


def _find_cuda_of_driver(case: Case) -> tuple[int, ...]:
    """Return the newest CUDA that this machine's driver runs, or () if that is not known."""
    node = case.facts.node
    if node is None:
        return ()

    for driver in node.drivers:
        if driver.cuda[:1].isdecimal():
            return version_numbers(driver.cuda)

    if node.module:
        toolkit = toolkit_of_driver(case, node.module)
        if toolkit:
            return version_numbers(toolkit.release)

    return ()
