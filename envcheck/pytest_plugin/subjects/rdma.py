"""The fixture and the marker `rdma`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pytest

from envcheck.pytest_plugin.subjects.base import Installed, Subject, find_or_skip

if TYPE_CHECKING:
    from envcheck.core.facts.target import Facts

SUBJECT = Subject(
    marker="rdma",
    title="verbs, OFED and the network plugins",
    names=(
        *("rdma-core", "ofed", "gdrcopy", "fi_*", "rdmav_*"),
        *("libibverbs*", "librdmacm*", "libmlx*", "libefa*", "libfabric*", "libgdrapi*"),
    ),
    rules=("verbs-*", "network-*", "fabric-*", "gpudirect", "locked-memory"),
)


@dataclass(frozen=True)
class Rdma(Installed):
    """The rdma-core or OFED that the job gets."""

    providers: tuple[str, ...]  # the verbs drivers that load for NCCL, such as mlx5


@pytest.fixture(scope="session")
def rdma(envcheck_facts: Facts) -> Rdma:
    """The rdma-core that the job gets, or else its OFED. It skips the test if there is neither."""
    installed = find_or_skip(envcheck_facts, "rdma-core", "ofed")

    providers = []
    for network in envcheck_facts.rdma.networks if envcheck_facts.rdma else ():
        if network.verbs:
            providers += [name for name, found in network.verbs.providers.items() if found.works]

    return Rdma(**vars(installed), providers=tuple(dict.fromkeys(providers)))
