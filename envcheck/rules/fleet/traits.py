"""What nodes are compared by. A trait that was not observed on a node is None there, and is no difference."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from envcheck.core.components.table import COMPONENTS
from envcheck.core.facts.node import Driver
from envcheck.core.facts.target import Facts
from envcheck.core.health.records import UNLIMITED
from envcheck.core.redaction.names import HIDDEN
from envcheck.model.components import effective_installations

NONE = "none"
# Those that change how ranks talk to each other, or which libraries they load
_VARIABLES = re.compile(
    r"(NCCL|RCCL|UCX|FI|OMPI_MCA_(pml|btl|coll|osc|mtl))(_\w+)?|LD_LIBRARY_PATH|LD_PRELOAD"
)
_OF_ONE_NODE = re.compile(r"_(HOSTID|COMM_ID|FILE|VNIS|SVC_IDS)$")


class Trait(NamedTuple):
    subject: str  # of the finding
    title: str  # what goes before a value


class Hardware(NamedTuple):
    machine: str
    model: str | None  # NONE on a node without GPUs
    gpus: int | None


def hardware(facts: Facts) -> Hardware:
    gpus = [gpu for driver in _drivers(facts)[:1] for gpu in driver.gpus]
    amd = list(facts.rocm.nodes.values()) if facts.rocm else []
    models = [gpu.model for gpu in gpus] or (facts.nvidia.models if facts.nvidia else ()) or amd
    # Below tier gpu the driver is not asked, and NVIDIA's files name each model only once.
    count = len(gpus) or (len(amd) if models is amd else 0)
    node = facts.node
    has_none = (
        node
        and node.live
        and not node.module
        and all(driver.state == "absent" for driver in node.drivers)
    )
    return Hardware(
        facts.system.machine,
        " and ".join(sorted(set(models))) or (NONE if has_none else None),
        count or None,
    )


def software(facts: Facts) -> Iterator[tuple[Trait, str | None]]:
    node = facts.node
    versions = [driver.version for driver in _drivers(facts)]
    versions += [facts.nvidia.kernel_driver if facts.nvidia else "", node.module if node else ""]
    yield Trait("driver", "driver"), next(filter(None, versions), None)
    yield Trait("os", "OS"), facts.system.os or None
    for spec in COMPONENTS:
        component = facts.components.get(spec.name)
        if component and spec.source not in ("os", "distribution") and spec.name != "mpi":
            copies = effective_installations(facts, spec.name)[0] if component.installations else ()
            known = sorted({copy.version or "of unknown version" for copy in copies})
            yield (
                Trait(spec.name, spec.title),
                " and ".join(known) or (None if component.unseen else NONE),
            )
    if node and node.limits:
        memlock = node.limits.memlock
        yield (
            Trait("memlock", "memlock"),
            "unlimited" if memlock == UNLIMITED else f"{memlock >> 10} KiB",
        )
    if node and node.module and any(port.state == "ACTIVE" for port in node.ports):
        yield (
            Trait("gpudirect", "GPUDirect RDMA"),
            f"through {node.gpudirect}" if node.gpudirect else NONE,
        )


def packages(facts: Facts) -> dict[str, str] | None:
    if facts.python is None or facts.unseen("python", "distributions"):
        return None
    return {found.name: found.version for found in facts.python.distributions if found.active}


def variables(facts: Facts) -> dict[str, str]:
    names = (
        name for name in facts.env if _VARIABLES.fullmatch(name) and not _OF_ONE_NODE.search(name)
    )
    return {name: f'"{facts.env[name]}"' for name in names if facts.env[name] != HIDDEN}


def ports(facts: Facts) -> tuple[float, str] | None:
    """The total rate of the active ports, and the same in words."""
    if facts.node is None or not facts.node.live or facts.node.unread:
        return None
    rates = [port.rate for port in facts.node.ports if port.state == "ACTIVE"]
    return sum(rates), _counted(rates) or NONE


def _counted(rates: Iterable[float]) -> str:
    return " and ".join(
        f"{count} x {rate:g} Gb/s" for rate, count in sorted(Counter(rates).items(), reverse=True)
    )


def _drivers(facts: Facts) -> list[Driver]:
    return [driver for driver in (facts.node.drivers if facts.node else ()) if driver.gpus]
