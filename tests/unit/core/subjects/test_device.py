"""Which file names are NVIDIA's."""

from envcheck.core.subjects.device.data import is_nvidia_library


def test_which_names_are_nvidias():
    own = (
        "libcudnn_ops.so.9 libnppicc.so.12 libnccl.so.2 libcudart.faf08d9a.so.13 libcuda.so.1 "
        "libnvidia-ml.so.1"
    )
    others = (
        "libcuml++.so libnccl-net.so libtorch_cuda.so libtorch_nvshmem.so cufft.abi3.so "
        "librccl.so.1 bench"
    )
    assert [name for name in f"{own} {others}".split() if is_nvidia_library(name)] == own.split()
