"""The pytorch-infiniband matrix: a root that passes it, and the ways to fall back to TCP."""

import pytest

from tests.support import rdma, stacks
from tests.support.device import fatbin

MATRIX = 'extends = "pytorch-infiniband"\n'


@pytest.fixture(autouse=True)
def torch(root):
    stacks.torch(root, device=fatbin("sm_80", "sm_90"))


def test_torch_needs_verbs(root, tier):
    root.judge(MATRIX, tier).only(
        "fail", "verbs-library", "libibverbs", "NCCL 2.21.5", "TCP", "import torch"
    )
    rdma.rdma_core(root)
    root.judge(MATRIX, tier).is_clean()


def test_torch_needs_the_provider_and_no_setting_against_it(root):
    rdma.verbs(root)
    root.judge(MATRIX).only("fail", "verbs-provider", "mlx5", "TCP")
    rdma.rdma_core(root)
    root.env["NCCL_IB_DISABLE"] = "1"
    root.judge(MATRIX).only("fail", "network-setting", "NCCL_IB_DISABLE", "TCP")
