"""Debian's real libfabric, behind a stand-in for the plugin."""

import pytest

from tests.support import rdma
from tests.support.rdma import LIB
from tests.support.rdma_jobs import debian, job

pytestmark = pytest.mark.integration

LIBFABRIC = (
    "libfabric1",
    "librdmacm1",
    "libpsm-infinipath1",
    "libpsm2-2",
    "libatomic1",
    "libnuma1",
)


def test_debians_libfabric_serves_efa_and_not_slingshot(root):
    job(root)
    debian(root)
    rdma.install_debian(root, *LIBFABRIC)
    (psm,) = root.folder.glob(
        "usr/lib/libpsm1/libpsm_infinipath.so.1.*"
    )  # its package links it when configured
    root.link(f"{LIB}/libpsm_infinipath.so.1", f"/{psm.relative_to(root.folder)}")
    rdma.plugin(root, f"{LIB}/libnccl-net.so", needs={"libfabric.so.1": ["fi_getinfo"]})
    verdict = root.judge('fabric = "efa"')
    verdict.is_clean()
    verdict.has("pass", "verbs-provider", "efa", "libefa.so")
    root.judge('fabric = "slingshot"').only(
        "fail", "network-plugin", "plugin", "without the cxi provider"
    )
