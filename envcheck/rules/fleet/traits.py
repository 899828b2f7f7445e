"""Reads the traits by which nodes are compared.

A trait that was not observed on a node is None there, and is no difference. One that the node is
known to lack is `ABSENT`.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from envcheck.core.components.table import COMPONENTS
from envcheck.core.facts.node import Driver, Node
from envcheck.core.facts.target import Facts
from envcheck.core.health.records import UNLIMITED
from envcheck.core.redaction.names import HIDDEN
from envcheck.model.components import effective_installations

ABSENT = "none"

# The variables that change how ranks talk to each other, or which libraries they load.
_COMPARED_VARIABLES = re.compile(
    r"(NCCL|RCCL|UCX|FI|OMPI_MCA_(pml|btl|coll|osc|mtl))(_\w+)?|LD_LIBRARY_PATH|LD_PRELOAD"
)
# Those among them that are meant to differ from node to node.
_PER_NODE_VARIABLES = re.compile(r"_(HOSTID|COMM_ID|FILE|VNIS|SVC_IDS)$")


class Trait(NamedTuple):
    subject: str  # of the finding
    title: str  # what goes before a value


class Hardware(NamedTuple):
    machine: str
    gpu_model: str | None  # ABSENT on a node without GPUs
    gpu_count: int | None


class ActivePorts(NamedTuple):
    total_rate: float  # in Gb/s
    description: str


def read_hardware(facts: Facts) -> Hardware:
    """Return the node's CPU architecture, and the model and number of its GPUs."""
    drivers = _list_drivers_with_gpus(facts)
    if drivers:
        models = [gpu.model for gpu in drivers[0].gpus]
        gpu_count = len(models)
    elif facts.nvidia and facts.nvidia.models:
        # Below tier gpu the driver is not asked, and NVIDIA's files name each model only once.
        models = list(facts.nvidia.models)
        gpu_count = None
    elif facts.rocm and facts.rocm.nodes:
        models = list(facts.rocm.nodes.values())
        gpu_count = len(models)
    else:
        models = []
        gpu_count = None

    gpu_model = " and ".join(sorted(set(models))) or None
    if gpu_model is None and _has_no_gpu_driver(facts.node):
        gpu_model = ABSENT

    return Hardware(facts.system.machine, gpu_model, gpu_count)


def _list_drivers_with_gpus(facts: Facts) -> list[Driver]:
    if facts.node is None:
        return []
    return [driver for driver in facts.node.drivers if driver.gpus]


def _has_no_gpu_driver(node: Node | None) -> bool:
    if node is None or not node.live or node.module:
        return False
    return all(driver.state == "absent" for driver in node.drivers)


def read_software(facts: Facts) -> Iterator[tuple[Trait, str | None]]:
    """Yield each trait of the node's software and settings, with its value."""
    yield Trait("driver", "driver"), _find_driver_version(facts)
    yield Trait("os", "OS"), facts.system.os or None

    for spec in COMPONENTS:
        is_compared = spec.source not in ("os", "distribution") and spec.name != "mpi"
        if is_compared and spec.name in facts.components:
            yield Trait(spec.name, spec.title), _describe_versions(facts, spec.name)

    node = facts.node
    if node is None:
        return

    if node.limits:
        yield Trait("memlock", "memlock"), _describe_memlock(node.limits.memlock)

    if node.module and any(port.state == "ACTIVE" for port in node.ports):
        gpudirect = f"through {node.gpudirect}" if node.gpudirect else ABSENT
        yield Trait("gpudirect", "GPUDirect RDMA"), gpudirect


def _find_driver_version(facts: Facts) -> str | None:
    for driver in _list_drivers_with_gpus(facts):
        if driver.version:
            return driver.version

    if facts.nvidia and facts.nvidia.kernel_driver:
        return facts.nvidia.kernel_driver
    if facts.node and facts.node.module:
        return facts.node.module
    return None


def _describe_versions(facts: Facts, name: str) -> str | None:
    component = facts.components[name]
    if component.installations:
        copies, _ = effective_installations(facts, name)
        versions = {copy.version or "of unknown version" for copy in copies}
        return " and ".join(sorted(versions))

    if component.unseen:
        return None
    return ABSENT


def _describe_memlock(limit: int) -> str:
    if limit == UNLIMITED:
        return "unlimited"
    return f"{limit // 1024} KiB"


def read_packages(facts: Facts) -> dict[str, str] | None:
    """Return the version of each Python distribution, or None if they were not all seen."""
    if facts.python is None or facts.unseen("python", "distributions"):
        return None

    return {
        distribution.name: distribution.version
        for distribution in facts.python.distributions
        if distribution.active
    }


def read_variables(facts: Facts) -> dict[str, str]:
    """Return the quoted value of each variable that should be the same on every node."""
    variables = {}
    for name, value in facts.env.items():
        is_compared = _COMPARED_VARIABLES.fullmatch(name) and not _PER_NODE_VARIABLES.search(name)
        if is_compared and value != HIDDEN:
            variables[name] = f'"{value}"'
    return variables


def read_ports(facts: Facts) -> ActivePorts | None:
    """Return the node's active ports, or None if they were not all seen."""
    node = facts.node
    if node is None or not node.live or node.unread:
        return None

    rates = [port.rate for port in node.ports if port.state == "ACTIVE"]
    fastest_first = sorted(Counter(rates).items(), reverse=True)
    description = " and ".join(f"{count} x {rate:g} Gb/s" for rate, count in fastest_first)

    return ActivePorts(sum(rates), description or ABSENT)
