"""The components of the RDMA stack."""

from __future__ import annotations

from envcheck.core.knowledge.spec import Spec

COMPONENTS: tuple[Spec, ...] = (
    Spec("ofed", "OFED", "subject", aliases=("mlnx-ofed", "doca-ofed", "mofed"), names=("ofed",)),
    Spec("rdma-core", "rdma-core", "subject", aliases=("libibverbs",), names=("libraries", "rdma")),
)
