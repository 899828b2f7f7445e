"""Roots with Horovod."""

import json

from tests.support import stacks
from tests.support.device import fatbin

EXTENSION = "horovod/torch/mpi_lib_v2.abi3.so"
MPI = {"libmpi.so.40": ["MPI_Init"]}
CUDA = {"libcudart.so.12": ["cudaMalloc"]}
LINKED = {
    "cpu": MPI,
    "cuda-mpi": MPI | CUDA,
    "cuda-nccl": MPI | CUDA | {"libnccl.so.2": ["ncclAllReduce"]},
}


def horovod(root, needs, built_with="2.6.0", symbol=stacks.GET_TYPE):
    kernels = fatbin("sm_80", "sm_90") if "libcudart.so.12" in needs else ""
    root.extension(
        EXTENSION, kernels, needs={"libc10.so": [symbol], **needs}, runpath="/opt/openmpi/lib"
    )
    root.write("horovod/torch/__init__.py", "import torch\nfrom . import mpi_lib_v2\n")
    root.write("horovod/tensorflow/__init__.py", "import tensorflow\nfrom . import mpi_lib\n")
    root.write("horovod/metadata.json", json.dumps({"pytorch": built_with}))
    root.package("horovod", "0.28.1")
