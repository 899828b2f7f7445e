"""Stand-ins for frameworks and NVIDIA's wheels, small enough to build for each test."""

from tests.support.device import fatbin

NCCL_WHEEL = "nvidia/nccl/lib/libnccl.so.2"
GET_TYPE = "_ZN2at7getTypeERKNS_6TensorE"
CHECK_OLD = "_ZN3c106detail14torchCheckFailEPKcS2_jRKSs"
CHECK_NEW = (
    "_ZN3c106detail14torchCheckFailEPKcS2_jRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
)


def nccl(root, path, version):
    newer = ["ncclCommRegister"] if int(version.split(".")[1]) >= 19 else []
    root.library(path, ["ncclAllReduce", *newer], text=f"NCCL version {version}+cuda12.4")


def wheel(root, name, version, *paths, defines=(), **how):
    for path in paths:
        root.library(path, defines, **how)
    root.distribution(name, version, paths)


def cudart(root, version="12.4.127"):
    major = version.partition(".")[0]
    path = f"nvidia/cuda_runtime/lib/libcudart.so.{major}"
    wheel(root, f"nvidia-cuda-runtime-cu{major}", version, path, defines=["cudaMalloc"])


def torch(
    root,
    cuda="12.4",
    *,
    exports=(GET_TYPE, CHECK_NEW),
    needs=None,
    source="",
    requires=(),
    device=None,
):
    """Its libraries find NVIDIA's wheels through RUNPATH, which LD_LIBRARY_PATH beats."""
    wheels = ":".join(
        f"$ORIGIN/../../nvidia/{name}/lib" for name in ("nccl", "cuda_runtime", "cublas", "cudnn")
    )
    root.library("torch/lib/libc10.so", exports)
    linked = {"libc10.so": []}
    if cuda:
        cudart(root, f"{cuda}.127")
        nccl(root, NCCL_WHEEL, "2.21.5")
        root.distribution("nvidia-nccl-cu12", "2.21.5", [NCCL_WHEEL])
        stack = {
            "libnccl.so.2": ["ncclCommRegister"],
            f"libcudart.so.{cuda[:2]}": ["cudaMalloc"],
            **(needs or {}),
        }
        root.library(
            "torch/lib/libtorch_cuda.so",
            needs=stack,
            runpath=wheels,
            source=device or fatbin("sm_70", "sm_80", "sm_90"),
        )
        linked["libtorch_cuda.so"] = []
    root.extension("torch/_C.abi3.so", needs=linked, runpath="$ORIGIN/lib")
    root.write(
        "torch/version.py", f"__version__ = '2.6.0'\ncuda: 'str | None' = {cuda!r}\nhip = None\n"
    )
    root.package("torch", "2.6.0", f"from torch import _C\n{source}", requires)


def tensorflow(root, wheel_folder):
    """Built for CUDA 12.5 and cuDNN 9, which it looks for in one folder of NVIDIA's wheels."""
    root.library(
        "tensorflow/libtensorflow_framework.so.2", runpath=f"$ORIGIN/../nvidia/{wheel_folder}/lib"
    )
    root.write(
        "tensorflow/python/platform/build_info.py", "build_info = D([('is_cuda_build', True)])"
    )
    header = '#define TF_CUDA_VERSION "12.5.1"\n#define TF_CUDNN_VERSION "9"\n'
    root.write("tensorflow/include/third_party/gpus/cuda/cuda_config.h", header)
    root.package("tensorflow")


def needing(root, needs, package="trainer", source="", **how):
    """A package whose import loads an extension that needs these libraries."""
    root.extension(f"{package}/_native.abi3.so", needs=needs, **how)
    root.package(package, source=f"{source}\nfrom . import _native\n")
    return f'imports = ["{package}"]\n'
