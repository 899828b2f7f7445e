"""The components that a matrix can name. Adding one is adding a row.

Sources: the libraries and headers of NVIDIA's wheels for CUDA 11 to 13, Debian 12 and 13, and conda-forge.
Read on 2026-12-25.
"""

from __future__ import annotations

from envcheck.core.components.spec import Call, ComponentSpec, VersionCode
from envcheck.core.frameworks.base import Framework
from envcheck.core.frameworks.registry import BY_PACKAGE
from envcheck.core.subjects.modules import data as modules
from envcheck.core.subjects.mpi import data as mpi
from envcheck.core.subjects.rdma import data as rdma
from envcheck.core.subjects.rocm import data as rocm


def _component_of(framework: Framework) -> ComponentSpec:
    return ComponentSpec(
        framework.package,
        framework.title,
        "distribution",
        aliases=framework.aliases,
        names=framework.distributions,
    )


_CUDNN_8 = tuple(
    f"libcudnn_{part}_{use}" for part in ("ops", "cnn", "adv") for use in ("infer", "train")
)
_CUDNN_9 = tuple(
    f"libcudnn_{part}"
    for part in (
        *("graph", "ops", "cnn", "adv", "heuristic", "ext"),
        *("engines_precompiled", "engines_runtime_compiled", "engines_tensor_ir"),
    )
)
# Without one of these, no convolution runs. The others serve some algorithms only.
ESSENTIAL_PARTS = ("libcudnn_graph", "libcudnn_ops", "libcudnn_cnn", *_CUDNN_8[:4])

_SHIPPED = (
    ComponentSpec("os", "OS", "os", always_shown=True),
    ComponentSpec("ubuntu", "Ubuntu", "os", names=("ubuntu",)),
    ComponentSpec("debian", "Debian", "os", names=("debian",)),
    ComponentSpec("rhel", "RHEL", "os", names=("rhel",)),
    ComponentSpec("rocky", "Rocky Linux", "os", names=("rocky",)),
    ComponentSpec(
        "glibc",
        "glibc",
        names=("libc",),
        embedded=rb"release version (\d+\.\d+)",
        symbol_version="GLIBC_",
        release_in_name=False,
    ),
    ComponentSpec(
        "libstdc++",
        "libstdc++",
        aliases=("libstdcxx", "glibcxx"),
        names=("libstdc++",),
        symbol_version="GLIBCXX_",
        release_in_name=False,
    ),
    ComponentSpec("python", "Python", "python", always_shown=True),
    ComponentSpec(
        "cuda",
        "CUDA",
        aliases=("cudart",),
        names=("libcudart",),
        call=Call("cudaRuntimeGetVersion", "fills"),
        code=VersionCode(((1000, 1000, 10),)),
        headers=("cuda_runtime_api.h",),
        macros=("CUDART_VERSION",),
        packages=r"nvidia-cuda-runtime(-cu\d+)?|cuda-cudart(-\d+-\d+|-linux-\w+)?|cudatoolkit|libcudart[\d-]+",
        always_shown=True,
    ),
    ComponentSpec(
        "cudnn",
        "cuDNN",
        names=("libcudnn",),
        parts=_CUDNN_9 + _CUDNN_8,
        opens_parts=True,
        call=Call("cudnnGetVersion", "returns"),
        code=VersionCode(((90000, 10000, 100, 1), (1000, 1000, 100, 1))),
        constants=("cudnn_graph_version", *(f"{part[3:]}_version" for part in _CUDNN_8)),
        headers=("cudnn_version.h", "cudnn.h"),
        macros=("CUDNN_MAJOR", "CUDNN_MINOR", "CUDNN_PATCHLEVEL"),
        packages=r"nvidia-cudnn-cu\d+|(lib)?cudnn(\d+(-cuda-\d+)?)?",
        always_shown=True,
    ),
    ComponentSpec(
        "nccl",
        "NCCL",
        names=("libnccl",),
        call=Call("ncclGetVersion", "fills"),
        code=VersionCode(((20900, 10000, 100, 1), (1000, 1000, 100, 1))),
        embedded=rb"NCCL version (\d+\.\d+\.\d+)",
        headers=("nccl.h",),
        macros=("NCCL_MAJOR", "NCCL_MINOR", "NCCL_PATCH"),
        packages=r"nvidia-nccl-cu\d+|(lib)?nccl2?",
        always_shown=True,
    ),
    ComponentSpec(
        "cublas",
        "cuBLAS",
        names=("libcublas",),
        parts=("libcublasLt",),
        call=Call("cublasGetProperty", "property"),
        headers=("cublas_api.h",),
        macros=("CUBLAS_VER_MAJOR", "CUBLAS_VER_MINOR", "CUBLAS_VER_PATCH"),
        packages=r"nvidia-cublas(-cu\d+)?|libcublas(lt)?[\d-]*",
    ),
    ComponentSpec(
        "nvjitlink",
        "nvJitLink",
        names=("libnvJitLink",),
        embedded=rb"release \d+\.\d+, V(\d+\.\d+\.\d+)",
        packages=r"nvidia-nvjitlink(-cu\d+)?|libnvjitlink[\d-]*",
    ),
    *rocm.COMPONENTS,
    *mpi.COMPONENTS,
    *rdma.COMPONENTS,
    *modules.COMPONENTS,
    ComponentSpec("cmake", "CMake", "program", names=("cmake",), packages="cmake"),
    ComponentSpec(
        "docker",
        "Docker client",
        "program",
        names=("docker",),
        packages=r"docker(-io|-ce-cli|-cli)",
    ),
    *(_component_of(framework) for framework in BY_PACKAGE.values() if framework.distributions),
    ComponentSpec("numpy", "NumPy", "distribution", names=("numpy",)),
)

COMPONENTS: list[ComponentSpec] = []
BY_NAME: dict[str, ComponentSpec] = {}
BY_WORD: dict[str, ComponentSpec] = {}  # by name and by alias
BY_LIBRARY: dict[str, ComponentSpec] = {}


def add(*specs: ComponentSpec) -> None:
    """The tables grow in place, so that a plugin's components reach whatever has imported them."""
    for spec in specs:
        COMPONENTS.append(spec)
        BY_NAME[spec.name] = spec
        BY_WORD.update({word.lower(): spec for word in (spec.name, *spec.aliases)})
        BY_LIBRARY.update(
            dict.fromkeys(spec.names + spec.parts if spec.source == "library" else (), spec)
        )


add(*_SHIPPED)
