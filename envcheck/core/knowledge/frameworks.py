"""The frameworks whose imports are checked without being declared, and what each loads.

Sources: the wheels of torch 2.4 to 2.16, torchvision 0.19 and 0.29, torchaudio 2.11, TensorFlow 2.22, JAX 0.4 and 0.10,
CuPy 13 and 14, onnxruntime-gpu 1.32, vLLM 0.11 and mpi4py 4.1, and conda-forge's Horovod 0.28. Read on 2026-12-25.
"""

from __future__ import annotations

import re
from typing import NamedTuple


class Framework(NamedTuple):
    """Patterns are below the folder of the top-level package."""

    module: str  # what is imported: for some, the bare package proves nothing
    after: tuple[str, ...] = ()  # frameworks that it imports first
    loads: tuple[str, ...] = ()  # opened by the import, in this order
    needs: tuple[str, ...] = ()  # opened later, and never optional
    shares: tuple[str, ...] = ()  # opened before those, with RTLD_GLOBAL
    opener: str = ""  # the file from which it opens CUDA's libraries by name
    prefers_wheels: bool = False  # it opens NVIDIA's wheels by path, and searches only for the rest
    preload_call: str = ""  # it finds NVIDIA's wheels only if the job calls this
    main: str = ""  # a pattern for the files that must have code for a GPU; by default, those that it opens
    incidental: bool = False  # it comes with another framework, and many jobs never import it
    only_with: str = ""  # it is there only if this is
    then: tuple[str, ...] = ()  # its modules that it imports under an `if`, whenever its native code is there
    links: str = ""  # an extension that needs a library like this is loaded after the framework
    questions: tuple[tuple[str, str], ...] = ()  # a name, and an expression to evaluate after the import

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]


def _horovod(framework: str) -> Framework:
    extension = f"{framework}/mpi_lib*.so"
    questions = tuple((f"{what}_built", f"int(module.{what}_built())") for what in ("nccl", "cuda", "rocm", "mpi"))
    module = f"horovod.{framework}"
    then = (f"{module}.functions",)
    return Framework(module, (framework,), (extension,), only_with=extension, then=then, questions=questions)


# A framework comes after those that it imports.
FRAMEWORKS = (
    Framework(
        "torch",
        loads=("_C.*so",),
        needs=("lib/libtorch_cuda.so", "lib/libtorch_hip.so", "lib/libtorch_cuda_linalg.so"),
        main=r"libtorch_(cuda|hip)(_cu|_cpp)?\.so",
        links=r"lib(torch|c10)",
        questions=(("numpy", "module.zeros(1).numpy().size"),),
    ),
    Framework("torchvision", ("torch",), ("_C*.so",)),
    Framework("torchaudio", ("torch",), ("lib/libtorchaudio.*so", "lib/_torchaudio.*so")),
    Framework("vllm", ("torch",), needs=("_C.*so",)),
    Framework("triton", loads=("_C/libtriton.*so",), incidental=True),
    Framework(
        "tensorflow",
        loads=("python/_pywrap_tensorflow_internal.so",),
        opener="libtensorflow_framework.so.[12]",
        main=r"libtensorflow_|_pywrap_tensorflow_internal",
        links=r"libtensorflow",
    ),
    Framework("jax", opener="../jax_plugins/xla_cuda*/xla_cuda_plugin.so", prefers_wheels=True),
    Framework("cupy", prefers_wheels=True),
    Framework(
        "onnxruntime",
        loads=("capi/onnxruntime_pybind11_state*.so",),
        needs=("capi/libonnxruntime_providers_cuda.so", "capi/libonnxruntime_providers_rocm.so"),
        shares=("capi/libonnxruntime_providers_shared.so",),
        opener="capi/libonnxruntime_providers_cuda.so",
        preload_call="onnxruntime.preload_dlls()",
    ),
    Framework("mpi4py.MPI"),
    _horovod("torch"),
    _horovod("tensorflow"),
    Framework("pyrannc", ("torch",), ("_pyrannc*.so",)),
)
BY_MODULE = {framework.module: framework for framework in FRAMEWORKS}
FRAMEWORK_PACKAGES = {framework.package for framework in FRAMEWORKS}
# The packages that show which interpreter an image is for. mpi4py shows less, as it comes with a system's MPI.
MAIN_FRAMEWORKS = tuple(dict.fromkeys(framework.package for framework in FRAMEWORKS if not framework.incidental))
GPU_FRAMEWORKS = tuple(package for package in MAIN_FRAMEWORKS if package != "mpi4py")
# What to import when a matrix names the package: `import mpi4py` passes with no MPI at all.
STANDS_FOR = {"mpi4py": "mpi4py.MPI"}
# MPI_Init outside a launcher says little about the job, and aborts on many login nodes.
PROBE_ENV = {"MPI4PY_RC_INITIALIZE": "0"}
CUPY_FINDS_WHEELS = (14,)  # through cuda-pathfinder
# The native modules of other distributions that a framework's import always loads, if it requires them
COMPANIONS = {
    "numpy": ("numpy._core._multiarray_umath", "numpy.core._multiarray_umath"),
    "ml-dtypes": ("ml_dtypes._ml_dtypes_ext", "ml_dtypes._custom_floats"),
    "jaxlib": ("jaxlib._jax", "jaxlib.xla_extension"),
}
# Distributions whose top-level module has another name, in lower case
MODULE_OF = {"protobuf": "google", "pillow": "pil", "pyyaml": "yaml", "absl-py": "absl"}
# Requirements that an import insists on: any version in the range, or only that its minor is not below it.
# jax/_src/lib/__init__.py compares the two releases, and generated code needs the protobuf that it was made with.
ENFORCED = {("jax", "jaxlib"): "range", ("tensorflow", "protobuf"): "floor"}
# Its one wheel serves machines with and without a GPU, so CUDA's absence is no fault by itself.
GPU_OPTIONAL = ("tensorflow",)

# The soname numbers of each CUDA major. 11.0's cuSOLVER is 10, and no supported framework is built for it.
CUDA_SONAMES = {
    11: {"cudart": "11.0", "cublas": "11", "cufft": "10", "cusolver": "11", "cusparse": "11", "nvrtc": "11.2"},
    12: {
        "cudart": "12",
        "cublas": "12",
        "cufft": "11",
        "cusolver": "11",
        "cusparse": "12",
        "nvrtc": "12",
        "cupti": "12",
    },
    13: {
        "cudart": "13",
        "cublas": "13",
        "cufft": "12",
        "cusolver": "12",
        "cusparse": "12",
        "nvrtc": "13",
        "cupti": "13",
    },
}
# What each opens before it will use a GPU at all
OPENS = {
    "tensorflow": ("cudart", "cublas", "cufft", "cusolver", "cusparse", "cudnn"),
    "jax": ("cudart", "cublas", "cupti", "cusparse", "cusolver", "cufft", "cudnn"),
    "cupy": ("nvrtc", "cublas"),
}
# What each opens for one feature, and so may be absent but must not be broken
OPENS_IF_THERE = {"cupy": ("cufft", "cusparse", "cusolver")}
# What to declare, for the compilers of each to be checked
COMPILES = {"triton": "triton", "torch._inductor": "triton", "jax": "jax", "tensorflow.compiler": "tensorflow"}

LAUNCHERS = ("mpirun", "mpiexec", "horovodrun", "torchrun")
# These start their other ranks through ssh, which then meets the job's LD_LIBRARY_PATH.
THROUGH_SSH = ("mpirun", "mpiexec", "horovodrun")
# What makes an extension or a program one of the GPU or MPI stack, by the start of a DT_NEEDED name.
CUDA_LIBRARIES = (
    r"lib(cuda|cudart|cublas|cublasLt|cudnn\w*|cufft\w*|cufile|cupti|curand|cusolver\w*|cusparse\w*|cutensor\w*|nccl"
    r"|npp\w+|nvJitLink|nvToolsExt|nvcuvid|nvidia-ml|nvinfer\w*|nvjpeg|nvrtc|nvshmem\w*|c10_cuda|torch_cuda\w*)[.-]"
)
ROCM_LIBRARIES = r"lib(amdhip64|hip[a-z]+|roc(blas|fft|rand|solver|sparse)|rccl|MIOpen|c10_hip|torch_hip)[.-]"
OTHER_LIBRARIES = r"lib(torch|c10|tensorflow|mpi(ch)?[._-])"
STACK_LIBRARIES = re.compile(f"{CUDA_LIBRARIES}|{ROCM_LIBRARIES}|{OTHER_LIBRARIES}")
# Folders of plugins, which their host program tries and does without, and of vendors' libraries.
NOT_EXTENSIONS = ("openmpi", "ucx", "ucc", "pmix", "prte", "libibverbs", "libfabric", "stubs")
# Packages that are of little use without device code, and that build without it when no GPU or nvcc is found.
GPU_PACKAGES = (
    *("apex", "detectron2", "flash_attn", "mmcv", "pytorch3d", "torchaudio", "torchvision", "xformers"),
    *("torch_cluster", "torch_scatter", "torch_sparse", "torch_spline_conv"),
)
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
