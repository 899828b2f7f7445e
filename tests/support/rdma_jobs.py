"""Real RDMA libraries in a root, and a job that opens them."""

from tests.support import rdma, stacks

DEBIAN = ("libibverbs1", "ibverbs-providers", "libnl-3-200", "libnl-route-3-200")
OLD, NEW = "nvidia-nccl-cu11==2.14.3", "nvidia-nccl-cu12==2.21.5"


def job(root, requirement=NEW):
    rdma.install_nccl(root, requirement)
    stacks.needing(root, {"libnccl.so.2": ["ncclAllReduce"]}, runpath="$ORIGIN/../nvidia/nccl/lib")


def debian(root):
    rdma.install_debian(root, *DEBIAN)
