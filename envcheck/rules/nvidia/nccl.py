"""How the job's NCCL is set up, as far as that bears on the node."""

from envcheck.core.version import numbers
from envcheck.model.case import Case
from envcheck.model.components import effective_installations
from envcheck.model.nvidia.toolkits import toolkit_of_driver, uses

# The first NCCL, and the first CUDA of the driver, that take cuMem host memory in place of /dev/shm: by default,
# and with NCCL_CUMEM_HOST_ENABLE=1. Source: NVIDIA/nccl 2.30, src/misc/cudawrap.cc. Read on 2026-12-29.
_BY_DEFAULT = ((2, 24), (12, 6))
_ON_REQUEST = ((2, 23), (12, 2))


def nccl_setting(case: Case, name: str) -> str:
    """Return a variable as NCCL gets it, from the environment or from nccl.conf."""
    if name in case.facts.env:
        return case.facts.env[name]

    networks = case.facts.rdma.networks if case.facts.rdma else ()
    return next(
        (network.settings[name].value for network in networks if name in network.settings), ""
    )


def avoids_dev_shm(case: Case) -> bool:
    """Whether every NCCL of the job keeps its large buffers elsewhere, if the system lets it."""
    requested = nccl_setting(case, "NCCL_CUMEM_HOST_ENABLE")
    if "0" in (requested, nccl_setting(case, "NCCL_CUMEM_ENABLE")):
        return False
    first_nccl, first_cuda = _ON_REQUEST if requested == "1" else _BY_DEFAULT

    copies, _ = effective_installations(case.facts, "nccl")
    if not copies or any(numbers(copy.version or "") < first_nccl for copy in copies):
        return False
    if any(
        numbers(use.version) < (12,) for use in uses(case)[:1]
    ):  # a build for CUDA 11 lacks the code
        return False

    driver_cuda = _cuda_of_driver(case)
    return not driver_cuda or driver_cuda >= first_cuda


def _cuda_of_driver(case: Case) -> tuple[int, ...]:
    """Return the newest CUDA that this machine's driver runs, or () if that is not known."""
    node = case.facts.node
    if node is None:
        return ()

    for driver in node.drivers:
        if driver.cuda[:1].isdecimal():
            return numbers(driver.cuda)

    toolkit = toolkit_of_driver(case, node.module) if node.module else None
    return numbers(toolkit.release) if toolkit else ()
