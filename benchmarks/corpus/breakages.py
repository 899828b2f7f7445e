"""What users do to working stacks, with the finding that must come first.

Write a row's rule and subject from the change alone, before envcheck has seen it.
"""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks.corpus.image import Image
from benchmarks.corpus.parts import conda, wheels

CONDA, TOOLKIT, SYSTEM = "/opt/conda/lib", "/usr/local/cuda/lib64", "/usr/lib/x86_64-linux-gnu"
OLD_NCCL, OLD_LINKER = "nvidia-nccl-cu12==2.18.1", "nvidia-nvjitlink-cu12==12.1.105"
OLD_RUNTIME, OLD_CUDNN = "nvidia-cuda-runtime-cu12==12.1.105", "nvidia-cudnn-cu12==9.1.0.70"
OLD_CUBLAS, OLD_STDCXX = "nvidia-cublas-cu12==12.1.3.1", "libstdcxx-ng=9.5.0"


class Breakage(NamedTuple):
    name: str
    rule: str
    subject: str  # a part of the finding's
    make: Callable[[Image], object]


def ahead(image, package, pattern="lib*.so*", folder=TOOLKIT):
    """Another release's libraries, in a folder on LD_LIBRARY_PATH."""
    for library in (wheels if "==" in package else conda)(package).rglob(pattern):
        image.put(library, f"{folder}/{library.name}")
    return image.set(LD_LIBRARY_PATH=folder)


def old_stdcxx():
    return conda(OLD_STDCXX) / "lib/libstdc++.so.6"


BREAKAGES = {
    "torch-cu13": (
        Breakage(
            "cuDNN's wheel uninstalled",
            "library-missing",
            "libcudnn.so.9",
            lambda i: i.uninstall("nvidia-cudnn-cu13"),
        ),
        Breakage(
            "NVSHMEM deleted to save space",
            "library-missing",
            "libnvshmem_host.so.3",
            lambda i: i.remove("nvidia/nvshmem"),
        ),
        Breakage(
            "CUDA 12's older NCCL installed over CUDA 13's",
            "package-clobbered",
            "nvidia-nccl-cu13",
            lambda i: i.install(OLD_NCCL),
        ),
        Breakage(
            "CUDA 12's NCCL installed, then uninstalled",
            "library-missing",
            "libnccl.so.2",
            lambda i: i.install(OLD_NCCL).uninstall("nvidia-nccl-cu12"),
        ),
        Breakage(
            "CUDA 12's older cuDNN installed over CUDA 13's",
            "package-clobbered",
            "nvidia-cudnn-cu13",
            lambda i: i.install(OLD_CUDNN),
        ),
        Breakage(
            "an old NCCL in LD_PRELOAD",
            "library-shadowed",
            "libnccl.so.2",
            lambda i: i.put(wheels(OLD_NCCL), "/opt/nccl").set(
                LD_PRELOAD="/opt/nccl/nvidia/nccl/lib/libnccl.so.2"
            ),
        ),
        Breakage(
            "torchvision of an older torch",
            "torch-extension",
            "torchvision",
            lambda i: i.install("torchvision==0.21.0"),
        ),
        Breakage(
            "libtorch_cuda.so cut short",
            "library-damaged",
            "libtorch_cuda.so",
            lambda i: i.cut("torch/lib/libtorch_cuda.so", 1 << 22),
        ),
        Breakage(
            "another torch's lib on LD_LIBRARY_PATH",
            "library-shadowed",
            "libtorch",
            lambda i: i.put(wheels("torch-cu12") / "torch/lib", "/opt/libtorch/lib").set(
                LD_LIBRARY_PATH="/opt/libtorch/lib"
            ),
        ),
        Breakage(
            "typing_extensions uninstalled",
            "python-requirement",
            "torch",
            lambda i: i.uninstall("typing-extensions"),
        ),
    ),
    "torch-cu12": (
        Breakage(
            "installed with --no-deps",
            "library-missing",
            "libcublas.so.12",
            lambda i: i.remove("nvidia*"),
        ),
        Breakage(
            "cuSPARSELt uninstalled",
            "library-missing",
            "libcusparseLt.so.0",
            lambda i: i.uninstall("nvidia-cusparselt-cu12"),
        ),
        Breakage(
            "NCCL downgraded", "symbol-missing", "libnccl.so.2", lambda i: i.install(OLD_NCCL)
        ),
        Breakage(
            "nvJitLink downgraded",
            "symbol-missing",
            "libnvJitLink.so.12",
            lambda i: i.install(OLD_LINKER),
        ),
        Breakage(
            "the CUDA runtime downgraded",
            "symbol-missing",
            "libcudart.so.12",
            lambda i: i.install(OLD_RUNTIME),
        ),
        Breakage("cuDNN downgraded", "built-against", "cudnn", lambda i: i.install(OLD_CUDNN)),
        Breakage(
            "an old toolkit's nvJitLink on LD_LIBRARY_PATH",
            "library-shadowed",
            "libnvJitLink.so.12",
            lambda i: ahead(i, OLD_LINKER),
        ),
        Breakage(
            "an old cuBLAS on LD_LIBRARY_PATH",
            "library-shadowed",
            "libcublas",
            lambda i: ahead(i, OLD_CUBLAS),
        ),
        Breakage(
            "an old cuDNN on LD_LIBRARY_PATH",
            "library-family",
            "cudnn",
            lambda i: ahead(i, OLD_CUDNN),
        ),
        Breakage(
            "an old libstdc++ on LD_LIBRARY_PATH",
            "library-shadowed",
            "libstdc++.so.6",
            lambda i: ahead(i, OLD_STDCXX, "libstdc++.so.6", CONDA),
        ),
        Breakage(
            "torchaudio of an older torch",
            "torch-extension",
            "torchaudio",
            lambda i: i.install("torchaudio==2.6.0"),
        ),
        Breakage(
            "torch upgraded to CUDA 13 under its extensions",
            "torch-extension",
            "torch",
            lambda i: (
                i.install("torch-cu13", "nvidia")
                .install("torch-cu13", "torch")
                .install("torch-cu12", "torchvision")
            ),
        ),
        Breakage(
            "CUDA 13's wheels in place of CUDA 12's",
            "library-missing",
            "libcublas.so.12",
            lambda i: i.remove("nvidia*").install("torch-cu13", "nvidia"),
        ),
        Breakage(
            "the system's zlib deleted",
            "library-missing",
            "libz.so.1",
            lambda i: i.remove(f"{SYSTEM}/libz.so*"),
        ),
    ),
    "torch-py38": (
        Breakage(
            "cuBLAS uninstalled",
            "library-missing",
            "libcublas.so.11",
            lambda i: i.uninstall("nvidia-cublas-cu11"),
        ),
        Breakage(
            "CUDA 12's cuBLAS linked under 11's name",
            "symbol-version",
            "libcublas.so.11",
            lambda i: (
                i.uninstall("nvidia-cublas-cu11")
                .install(OLD_CUBLAS, python="3.11")
                .link("nvidia/cublas/lib/libcublas.so.11", "libcublas.so.12")
                .link("nvidia/cublas/lib/libcublasLt.so.11", "libcublasLt.so.12")
            ),
        ),
        Breakage(
            "cuDNN 9 in place of 8",
            "library-missing",
            "libcudnn.so.8",
            lambda i: i.uninstall("nvidia-cudnn-cu11").install(OLD_CUDNN, python="3.11"),
        ),
        Breakage(
            "torchvision of a newer torch",
            "torch-extension",
            "torchvision",
            lambda i: i.install("torchvision==0.15.2"),
        ),
        Breakage(
            "the bundled libgomp deleted",
            "library-missing",
            "libgomp",
            lambda i: i.remove("torch/lib/libgomp*"),
        ),
        Breakage(
            "PYTHONPATH names another Python's torch",
            "library-damaged",
            "_C",
            lambda i: i.put(wheels("torch-cu12") / "torch", "/opt/other/torch").set(
                PYTHONPATH="/opt/other"
            ),
        ),
        Breakage(
            "PYTHONHOME left from another image",
            "python-interpreter",
            "python",
            lambda i: i.set(PYTHONHOME="/usr"),
        ),
    ),
    "tensorflow": (
        Breakage(
            "cuDNN uninstalled",
            "library-missing",
            "libcudnn.so.9",
            lambda i: i.uninstall("nvidia-cudnn-cu12"),
        ),
        Breakage(
            "nvJitLink uninstalled",
            "library-missing",
            "libnvJitLink.so.12",
            lambda i: i.uninstall("nvidia-nvjitlink-cu12"),
        ),
        Breakage(
            "an old toolkit's nvJitLink on LD_LIBRARY_PATH",
            "library-shadowed",
            "libnvJitLink.so.12",
            lambda i: ahead(i, OLD_LINKER),
        ),
        Breakage(
            "CUDA 13's wheels in place of CUDA 12's",
            "library-missing",
            "libcudart.so.12",
            lambda i: i.remove("nvidia*").install("torch-cu13", "nvidia"),
        ),
        Breakage(
            "libtensorflow_cc cut short",
            "library-damaged",
            "libtensorflow_cc.so.2",
            lambda i: i.cut("tensorflow/libtensorflow_cc.so.2", 1 << 24),
        ),
        Breakage(
            "an empty libcufft on LD_LIBRARY_PATH",
            "library-damaged",
            "libcufft.so.11",
            lambda i: i.write(f"{TOOLKIT}/libcufft.so.11", b"").set(LD_LIBRARY_PATH=TOOLKIT),
        ),
        Breakage(
            "protobuf downgraded",
            "python-requirement",
            "tensorflow",
            lambda i: i.install("protobuf==4.25.3"),
        ),
        Breakage(
            "an ml_dtypes built for NumPy 1",
            "numpy-abi",
            "numpy",
            lambda i: i.install("ml-dtypes==0.2.0"),
        ),
    ),
    "jax": (
        Breakage(
            "cuSPARSE uninstalled",
            "library-missing",
            "libcusparse.so.12",
            lambda i: i.uninstall("nvidia-cusparse-cu12"),
        ),
        Breakage("cuDNN downgraded", "built-against", "cudnn", lambda i: i.install(OLD_CUDNN)),
        Breakage(
            "nvJitLink downgraded",
            "symbol-missing",
            "libnvJitLink.so.12",
            lambda i: i.install(OLD_LINKER),
        ),
        Breakage(
            "an old toolkit's nvJitLink on LD_LIBRARY_PATH",
            "library-shadowed",
            "libnvJitLink.so.12",
            lambda i: ahead(i, OLD_LINKER),
        ),
        Breakage(
            "jaxlib downgraded", "python-requirement", "jax", lambda i: i.install("jaxlib==0.4.38")
        ),
        Breakage(
            "jaxlib uninstalled", "python-requirement", "jax", lambda i: i.uninstall("jaxlib")
        ),
        Breakage(
            "jaxlib's main library cut short",
            "library-damaged",
            "libjax_common.so",
            lambda i: i.cut("jaxlib/libjax_common.so", 1 << 22),
        ),
        Breakage(
            "the system's libstdc++ deleted",
            "library-missing",
            "libstdc++.so.6",
            lambda i: i.remove(f"{SYSTEM}/libstdc++.so*"),
        ),
    ),
    "onnxruntime": (
        Breakage(
            "cuDNN uninstalled",
            "library-missing",
            "libcudnn.so.9",
            lambda i: i.uninstall("nvidia-cudnn-cu13"),
        ),
        Breakage(
            "cuRAND uninstalled",
            "library-missing",
            "libcurand.so.10",
            lambda i: i.uninstall("nvidia-curand"),
        ),
        Breakage(
            "CUDA 12's wheels in place of CUDA 13's",
            "library-missing",
            "libcublas.so.13",
            lambda i: i.remove("nvidia*").install("torch-cu12", "nvidia"),
        ),
        Breakage(
            "the CPU wheel installed over it",
            "package-clobbered",
            "onnxruntime-gpu",
            lambda i: i.install("onnxruntime==1.22.0"),
        ),
        Breakage(
            "the CPU wheel installed, then uninstalled",
            "python-import",
            "onnxruntime",
            lambda i: i.install("onnxruntime==1.22.0").uninstall("onnxruntime"),
        ),
        Breakage(
            "the providers' shared library deleted",
            "library-missing",
            "libonnxruntime_providers_shared.so",
            lambda i: i.remove("onnxruntime/capi/libonnxruntime_providers_shared.so"),
        ),
    ),
    "cupy": (
        Breakage(
            "NVRTC uninstalled",
            "library-missing",
            "libnvrtc.so.12",
            lambda i: i.uninstall("nvidia-cuda-nvrtc-cu12"),
        ),
        Breakage(
            "cuBLAS uninstalled",
            "library-missing",
            "libcublas.so.12",
            lambda i: i.uninstall("nvidia-cublas-cu12"),
        ),
        Breakage(
            "CUDA 13's wheels in place of CUDA 12's",
            "library-missing",
            "libnvrtc.so.12",
            lambda i: i.remove("nvidia*").install("torch-cu13", "nvidia"),
        ),
        Breakage(
            "nvJitLink downgraded",
            "symbol-missing",
            "libnvJitLink.so.12",
            lambda i: i.install(OLD_LINKER),
        ),
        Breakage(
            "NumPy uninstalled",
            "python-requirement",
            "cupy-cuda12x",
            lambda i: i.uninstall("numpy"),
        ),
    ),
    "vllm": (
        Breakage(
            "torch upgraded under it",
            "torch-extension",
            "vllm",
            lambda i: i.uninstall("torchaudio", "xformers").install("torch-cu13"),
        ),
        Breakage(
            "the CUDA runtime uninstalled",
            "library-missing",
            "libcudart.so.12",
            lambda i: i.uninstall("nvidia-cuda-runtime-cu12"),
        ),
        Breakage(
            "an old NCCL on LD_LIBRARY_PATH",
            "library-shadowed",
            "libnccl.so.2",
            lambda i: ahead(i, OLD_NCCL, folder=SYSTEM),
        ),
        Breakage(
            "its attention kernels cut short",
            "library-damaged",
            "_vllm_fa2_C.abi3.so",
            lambda i: i.cut("vllm/vllm_flash_attn/_vllm_fa2_C.abi3.so", 1 << 22),
        ),
        Breakage(
            "its main extension deleted",
            "library-missing",
            "_C.abi3.so",
            lambda i: i.remove("vllm/_C.abi3.so"),
        ),
        Breakage(
            "torch uninstalled",
            "python-requirement",
            "vllm",
            lambda i: i.uninstall("torch", "torchvision", "torchaudio", "xformers"),
        ),
    ),
    "conda-torch": (
        Breakage("MKL removed", "library-missing", "libmkl", lambda i: i.conda_remove("mkl")),
        Breakage(
            "Abseil downgraded",
            "library-missing",
            "libabsl",
            lambda i: i.conda_install("libabseil=20240116.2"),
        ),
        Breakage(
            "an old libstdc++ copied in",
            "library-shadowed",
            "libstdc++.so.6",
            lambda i: i.put(old_stdcxx(), f"{CONDA}/libstdc++.so.6"),
        ),
        Breakage(
            "the system's libstdc++ in LD_PRELOAD",
            "library-shadowed",
            "libstdc++.so.6",
            lambda i: i.set(LD_PRELOAD=f"{SYSTEM}/libstdc++.so.6"),
        ),
        Breakage(
            "NCCL's file deleted under its link",
            "link-dangling",
            "libnccl.so.2",
            lambda i: i.remove(f"{CONDA}/libnccl.so.2.*"),
        ),
        Breakage(
            "pip's torchvision on conda's torch",
            "torch-extension",
            "torchvision",
            lambda i: i.install("torchvision==0.21.0").install("pillow==13.0.0"),
        ),
        Breakage(
            "MAGMA removed", "library-missing", "libmagma", lambda i: i.conda_remove("libmagma")
        ),
    ),
    "horovod": (
        Breakage(
            "NumPy 2 installed",
            "numpy-abi",
            "numpy",
            lambda i: i.conda_remove("numpy").install("numpy==2.0.2"),
        ),
        Breakage(
            "MPICH removed", "library-missing", "libmpi.so.12", lambda i: i.conda_remove("mpich")
        ),
        Breakage(
            "Open MPI's launcher first on PATH",
            "mpi-launcher",
            "mpirun",
            lambda i: (
                i.put(conda("openmpi-ucx"), "/opt/ompi")
                .set(
                    PATH="/opt/ompi/launch:" + i.env["PATH"],
                    OPAL_PREFIX="/opt/ompi",
                    PRTE_PREFIX="/opt/ompi",
                    PMIX_PREFIX="/opt/ompi",
                )
                .link("/opt/ompi/launch/mpirun", "../bin/mpirun")
            ),
        ),
        Breakage(
            "its torch extension deleted",
            "library-missing",
            "mpi_lib",
            lambda i: i.remove("horovod/torch/mpi_lib*.so"),
        ),
        Breakage("UCX removed", "library-missing", "libucp.so.0", lambda i: i.conda_remove("ucx")),
        Breakage(
            "cloudpickle removed",
            "python-requirement",
            "horovod",
            lambda i: i.conda_remove("cloudpickle"),
        ),
    ),
    "openmpi-ucx": (
        Breakage(
            "UCX downgraded",
            "symbol-missing",
            "libucs.so.0",
            lambda i: i.conda_install("ucx=1.14.1").put(conda("libnuma=2.0.18"), "/opt/conda"),
        ),
        Breakage(
            "PMIx removed", "library-missing", "libpmix.so.2", lambda i: i.conda_remove("libpmix")
        ),
        Breakage(
            "hwloc's file deleted under its link",
            "link-dangling",
            "libhwloc.so.15",
            lambda i: i.remove(f"{CONDA}/libhwloc.so.15.*"),
        ),
        Breakage(
            "MPICH's launcher first on PATH",
            "mpi-launcher",
            "mpirun",
            lambda i: i.put(wheels("mpich==5.0.2"), "/opt/mpich").set(
                PATH="/opt/mpich/bin:" + i.env["PATH"]
            ),
        ),
        Breakage(
            "libfabric moved off the search path",
            "library-missing",
            "libfabric.so.1",
            lambda i: i.move(f"{CONDA}/libfabric.so*", "/opt/amazon/efa/lib"),
        ),
        Breakage(
            "libevent moved to /usr/local/lib, with no ldconfig",
            "ld-cache-stale",
            "libevent",
            lambda i: i.move(f"{CONDA}/libevent*.so*", "/usr/local/lib"),
        ),
        Breakage(
            "CUDA support set to a word that is no boolean",
            "mpi-cuda-setting",
            "opal_cuda_support",
            lambda i: i.set(OMPI_MCA_opal_cuda_support="on"),
        ),
        Breakage(
            "PRRTE's library deleted",
            "library-missing",
            "libprrte.so.3",
            lambda i: i.remove(f"{CONDA}/libprrte.so*"),
        ),
    ),
    "bitsandbytes": (
        Breakage(
            "a release with no build for CUDA 13",
            "library-missing",
            "libcudart.so.12",
            lambda i: i.install("bitsandbytes==0.45.5"),
        ),
        Breakage(
            "BNB_CUDA_VERSION names CUDA 12",
            "library-missing",
            "libcudart.so.12",
            lambda i: i.set(BNB_CUDA_VERSION="128"),
        ),
    ),
    "sglang-kernel": (
        Breakage(
            "built for an older torch",
            "torch-extension",
            "sgl_kernel",
            lambda i: i.install("sglang-kernel==0.4.3"),
        ),
        Breakage(
            "NVRTC uninstalled",
            "library-missing",
            "libnvrtc.so.13",
            lambda i: i.uninstall("nvidia-cuda-nvrtc"),
        ),
    ),
    "faster-whisper": (
        Breakage(
            "LD_LIBRARY_PATH lost",
            "library-missing",
            "libcublas.so.12",
            lambda i: i.set(LD_LIBRARY_PATH="/usr/local/lib"),
        ),
        Breakage(
            "cuBLAS uninstalled",
            "library-missing",
            "libcublas.so.12",
            lambda i: i.uninstall("nvidia-cublas-cu12"),
        ),
    ),
    "openmm": (
        Breakage(
            "cuFFT removed",
            "library-missing",
            "libcufft.so.11",
            lambda i: i.conda_remove("libcufft"),
        ),
        Breakage(
            "NVRTC 13 in place of 12",
            "library-missing",
            "libnvrtc.so.12",
            lambda i: i.conda_install("cuda-nvrtc=13.0", cuda="13.0"),
        ),
    ),
}
