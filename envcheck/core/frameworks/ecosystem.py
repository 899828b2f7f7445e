"""What is known of Python packages, launchers and libraries in general. `core.frameworks` has each framework."""

from __future__ import annotations

import re

from envcheck.core.frameworks.registry import FRAMEWORKS, RANK_LAUNCHERS
from envcheck.core.kinds import Stack

# The native modules of other distributions that a framework's import always loads, if it requires them
COMPANIONS = {
    "numpy": ("numpy._core._multiarray_umath", "numpy.core._multiarray_umath"),
    "ml-dtypes": ("ml_dtypes._ml_dtypes_ext", "ml_dtypes._custom_floats"),
}
# Distributions whose top-level module has another name, in lower case
MODULE_OF = {"protobuf": "google", "pillow": "pil", "pyyaml": "yaml", "absl-py": "absl"}


# These start their other ranks through ssh, which then meets the job's LD_LIBRARY_PATH.
THROUGH_SSH = ("mpirun", "mpiexec", *(launcher.name for launcher in RANK_LAUNCHERS.values()))
LAUNCHERS = tuple(
    dict.fromkeys(
        [*THROUGH_SSH, *(framework.launcher for framework in FRAMEWORKS if framework.launcher)]
    )
)


def _library_pattern(vendors: str, stack: Stack) -> str:
    of_frameworks = [
        framework.gpu_libraries[stack]
        for framework in FRAMEWORKS
        if stack in framework.gpu_libraries
    ]
    return f"lib({'|'.join([vendors, *of_frameworks])})[.-]"


# What makes an extension or a program one of the GPU or MPI stack, by the start of a DT_NEEDED name.
CUDA_LIBRARIES = _library_pattern(
    r"cuda|cudart|cublas|cublasLt|cudnn\w*|cufft\w*|cufile|cupti|curand|cusolver\w*|cusparse\w*|cutensor\w*|nccl"
    r"|npp\w+|nvJitLink|nvToolsExt|nvcuvid|nvidia-ml|nvinfer\w*|nvjpeg|nvrtc|nvshmem\w*",
    "cuda",
)
ROCM_LIBRARIES = _library_pattern(
    r"amdhip64|hip[a-z]+|roc(blas|fft|rand|solver|sparse)|rccl|MIOpen", "rocm"
)
_FRAMEWORK_LIBRARIES = [framework.links for framework in FRAMEWORKS if framework.links]
STACK_LIBRARIES = re.compile(
    "|".join([CUDA_LIBRARIES, ROCM_LIBRARIES, r"libmpi(ch)?[._-]", *_FRAMEWORK_LIBRARIES])
)
# Folders of plugins, which their host program tries and does without, and of vendors' libraries.
NOT_EXTENSIONS = ("openmpi", "ucx", "ucc", "pmix", "prte", "libibverbs", "libfabric", "stubs")
# Packages that are of little use without device code, and that build without it when no GPU or nvcc is found.
GPU_PACKAGES = tuple(package for framework in FRAMEWORKS for package in framework.gpu_extensions)
# How an import says that it stopped for want of a driver or a device.
NO_GPU = (
    r"lib(cuda|nvidia-ml)\.so(\.1)?\b.*(cannot open|not found|cannot found)|no NVIDIA driver|No (CUDA|HIP) GPUs"
    r"|cudaError(InsufficientDriver|NoDevice)|CUDA_ERROR_NO_DEVICE|hipErrorNoDevice|no CUDA-capable device"
    r"|driver version is insufficient|0 active drivers|NVML Shared Library Not Found|Driver Not Loaded"
)
# How NumPy and the modules built against it complain of each other
NUMPY_ABI = re.compile(
    r"compiled using NumPy 1\.x cannot be run in|numpy\.dtype size changed|_ARRAY_API not found"
    r"|module compiled against (API|ABI) version|numpy\._?core\.multiarray failed to import"
)
