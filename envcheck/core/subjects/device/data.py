"""The libraries whose GPU code says little about the GPUs that they serve.

NVIDIA's own keep most of their kernels outside the usual section, or compile them at run time:
cuFFT shows one token cubin. They are checked against a vendor table instead.

Sources: NVIDIA's wheels for CUDA 11 to 13. Read on 2026-12-25.
"""

from __future__ import annotations

import re

from envcheck.core.formats.sonames import stem
from envcheck.core.loader.host_libraries import is_host_provided

_NVIDIA_LIBRARY = re.compile(
    r"lib(cudart|cupti|nccl|nvvm|nvblas|nvfatbin|nvJitLink|nvToolsExt"
    r"|checkpoint|pcsamplingutil|npp[cis][a-z]*"
    r"|(cublas|cudnn|cudss|cufft|cufile|curand|cusolver|cusparse|custatevec|cutensor"
    r"|nvcomp|nvinfer|nvjpeg|nvonnxparser|nvperf|nvrtc|nvshmem|nvtiff).*)"
    r"|nvshmem_(bootstrap|transport)_.*"
)


def is_nvidia_library(name: str) -> bool:
    """Return whether a file name or soname is that of one of NVIDIA's own libraries.

    The name may carry the hash of a copy that a wheel bundles.
    """
    library = stem(name)
    return _NVIDIA_LIBRARY.fullmatch(library) is not None or is_host_provided(library + ".so")
