"""The libraries whose GPU code says little about the GPUs that they serve.

NVIDIA's own keep most of their kernels outside the usual section, or compile them at run time: cuFFT shows one
token cubin. A vendor table judges them instead. Sources: NVIDIA's wheels for CUDA 11 to 13. Read on 2026-12-25.
"""

from __future__ import annotations

import re

from envcheck.core.formats.sonames import stem
from envcheck.core.loader.host_libraries import is_host_provided

_NVIDIA = re.compile(
    r"lib(cudart|cupti|nccl|nvvm|nvblas|nvfatbin|nvJitLink|nvToolsExt|checkpoint|pcsamplingutil|npp[cis][a-z]*"
    r"|(cublas|cudnn|cudss|cufft|cufile|curand|cusolver|cusparse|custatevec|cutensor"
    r"|nvcomp|nvinfer|nvjpeg|nvonnxparser|nvperf|nvrtc|nvshmem|nvtiff).*)"
    r"|nvshmem_(bootstrap|transport)_.*"
)


def is_nvidias(name: str) -> bool:
    """By file name or soname, which may carry the hash of a copy that a wheel bundles."""
    return _NVIDIA.fullmatch(stem(name)) is not None or is_host_provided(stem(name) + ".so")
