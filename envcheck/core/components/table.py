"""The components that a matrix can name. Adding one is adding a row.

Sources: the libraries and headers of NVIDIA's wheels for CUDA 11 to 13, Debian 12 and 13, and
conda-forge; NVIDIA/nvshmem (src/host/transport/transport.cpp). Read on 2026-12-30.
"""

from __future__ import annotations

from envcheck.core.components.spec import ComponentSpec, VersionCall, VersionCode
from envcheck.core.frameworks.base import Framework
from envcheck.core.frameworks.registry import BY_PACKAGE
from envcheck.core.subjects.modules import data as modules
from envcheck.core.subjects.mpi import data as mpi
from envcheck.core.subjects.rdma import data as rdma
from envcheck.core.subjects.rocm import data as rocm

_CUDNN_8_PARTS = (
    "libcudnn_ops_infer",
    "libcudnn_ops_train",
    "libcudnn_cnn_infer",
    "libcudnn_cnn_train",
    "libcudnn_adv_infer",
    "libcudnn_adv_train",
)
_CUDNN_9_PARTS = (
    "libcudnn_graph",
    "libcudnn_ops",
    "libcudnn_cnn",
    "libcudnn_adv",
    "libcudnn_heuristic",
    "libcudnn_ext",
    "libcudnn_engines_precompiled",
    "libcudnn_engines_runtime_compiled",
    "libcudnn_engines_tensor_ir",
)
# Each part of cuDNN 8 exports its version in a constant, such as cudnn_ops_infer_version.
_CUDNN_8_CONSTANTS = tuple(part[len("lib") :] + "_version" for part in _CUDNN_8_PARTS)

# Without one of these, no convolution runs. The other parts serve some algorithms only.
_CUDNN_ESSENTIAL_PARTS = (
    "libcudnn_graph",
    "libcudnn_ops",
    "libcudnn_cnn",
    "libcudnn_ops_infer",
    "libcudnn_ops_train",
    "libcudnn_cnn_infer",
    "libcudnn_cnn_train",
)

# The toolkit's compilers say "Cuda compilation tools, release 12.4, V12.4.131".
COMPILER_BANNER = rb"release \d+\.\d+, V(\d+\.\d+\.\d+)"

# The code is 8601 for TensorRT 8.6.1, and 100700 for 10.7.0.
_TENSORRT_CODE = VersionCode(schemes=((100000, 10000, 100, 1), (1000, 1000, 100, 1)))


def _make_framework_spec(framework: Framework) -> ComponentSpec:
    return ComponentSpec(
        name=framework.package,
        title=framework.title,
        source="distribution",
        aliases=framework.aliases,
        names=framework.distributions,
    )


_FRAMEWORKS = [
    _make_framework_spec(framework) for framework in BY_PACKAGE.values() if framework.distributions
]

_BUILT_IN = (
    ComponentSpec("os", "OS", source="os", always_shown=True),
    ComponentSpec("ubuntu", "Ubuntu", source="os", names=("ubuntu",)),
    ComponentSpec("debian", "Debian", source="os", names=("debian",)),
    ComponentSpec("rhel", "RHEL", source="os", names=("rhel",)),
    ComponentSpec("rocky", "Rocky Linux", source="os", names=("rocky",)),
    ComponentSpec(
        name="glibc",
        title="glibc",
        names=("libc",),
        embedded=rb"release version (\d+\.\d+)",
        symbol_version="GLIBC_",
        release_in_name=False,
    ),
    ComponentSpec(
        name="libstdc++",
        title="libstdc++",
        aliases=("libstdcxx", "glibcxx"),
        names=("libstdc++",),
        symbol_version="GLIBCXX_",
        release_in_name=False,
    ),
    ComponentSpec("python", "Python", source="python", always_shown=True),
    ComponentSpec(
        name="cuda",
        title="CUDA",
        aliases=("cudart",),
        names=("libcudart",),
        call=VersionCall("cudaRuntimeGetVersion", style="fills"),
        code=VersionCode(schemes=((1000, 1000, 10),)),
        headers=("cuda_runtime_api.h",),
        macros=("CUDART_VERSION",),
        packages=(
            r"nvidia-cuda-runtime(-cu\d+)?|cuda-cudart(-\d+-\d+|-linux-\w+)?"
            r"|cudatoolkit|libcudart[\d-]+"
        ),
        always_shown=True,
    ),
    ComponentSpec(
        name="cudnn",
        title="cuDNN",
        names=("libcudnn",),
        parts=_CUDNN_9_PARTS + _CUDNN_8_PARTS,
        opens_parts="by-release",
        essential_parts=_CUDNN_ESSENTIAL_PARTS,
        call=VersionCall("cudnnGetVersion", style="returns"),
        code=VersionCode(schemes=((90000, 10000, 100, 1), (1000, 1000, 100, 1))),
        constants=("cudnn_graph_version", *_CUDNN_8_CONSTANTS),
        headers=("cudnn_version.h", "cudnn.h"),
        macros=("CUDNN_MAJOR", "CUDNN_MINOR", "CUDNN_PATCHLEVEL"),
        packages=r"nvidia-cudnn-cu\d+|(lib)?cudnn(\d+(-cuda-\d+)?)?",
        always_shown=True,
    ),
    ComponentSpec(
        name="nccl",
        title="NCCL",
        names=("libnccl",),
        call=VersionCall("ncclGetVersion", style="fills"),
        code=VersionCode(schemes=((20900, 10000, 100, 1), (1000, 1000, 100, 1))),
        embedded=rb"NCCL version (\d+\.\d+\.\d+)",
        headers=("nccl.h",),
        macros=("NCCL_MAJOR", "NCCL_MINOR", "NCCL_PATCH"),
        packages=r"nvidia-nccl-cu\d+|(lib)?nccl2?",
        always_shown=True,
    ),
    ComponentSpec(
        name="cublas",
        title="cuBLAS",
        names=("libcublas",),
        parts=("libcublasLt",),
        call=VersionCall("cublasGetProperty", style="property"),
        headers=("cublas_api.h",),
        macros=("CUBLAS_VER_MAJOR", "CUBLAS_VER_MINOR", "CUBLAS_VER_PATCH"),
        packages=r"nvidia-cublas(-cu\d+)?|libcublas(lt)?[\d-]*",
    ),
    ComponentSpec(
        name="nvjitlink",
        title="nvJitLink",
        names=("libnvJitLink",),
        embedded=COMPILER_BANNER,
        packages=r"nvidia-nvjitlink(-cu\d+)?|libnvjitlink[\d-]*",
    ),
    ComponentSpec(
        name="nvrtc",
        title="NVRTC",
        names=("libnvrtc",),
        parts=("libnvrtc-builtins",),
        opens_parts="by-stated-name",
        essential_parts=("libnvrtc-builtins",),
        # 12.4.127 compiles with the builtins of 12.4.99, and not with those of 12.1.
        release_digits=2,
        embedded=COMPILER_BANNER,
        packages=(
            r"nvidia-cuda-nvrtc(-cu\d+)?|cuda-nvrtc(-\d+-\d+)?"
            r"|libnvrtc(-builtins)?[\d-]*|cudatoolkit"
        ),
    ),
    ComponentSpec(
        name="nvcc",
        title="nvcc",
        source="program",
        names=("nvcc",),
        # This is the order of torch.utils.cpp_extension.
        prefix_variables=("CUDA_HOME", "CUDA_PATH"),
        default_prefixes=("/usr/local/cuda",),
        wheel_prefixes=("nvidia/cu[0-9]*",),
        embedded=COMPILER_BANNER,
        packages=r"cuda-nvcc(-tools|-\d+-\d+)?|nvidia-cuda-toolkit",
    ),
    ComponentSpec(
        name="tensorrt",
        title="TensorRT",
        aliases=("nvinfer",),
        names=("libnvinfer",),
        parts=("libnvinfer_plugin", "libnvonnxparser", "libnvparsers"),
        # The plugins and parsers are open source, and are often rebuilt from another patch release.
        release_digits=2,
        call=VersionCall("getInferLibVersion", style="returns"),
        code=_TENSORRT_CODE,
        symbol_name=rb"tensorrt_version_(\d+)_(\d+)_(\d+)",
        headers=("NvInferVersion.h",),
        macros=("NV_TENSORRT_MAJOR", "NV_TENSORRT_MINOR", "NV_TENSORRT_PATCH"),
        packages=(
            r"(nvidia-)?tensorrt(-cu\d+)?(-libs)?"
            r"|libnv(infer|infer-plugin|onnxparsers?|parsers)\d*"
        ),
    ),
    # The lean runtime is no part of the above: an engine may bring that of another release.
    ComponentSpec(
        name="tensorrt-lean",
        title="TensorRT lean",
        names=("libnvinfer_lean",),
        call=VersionCall("getInferLibVersion", style="returns"),
        code=_TENSORRT_CODE,
        packages=r"tensorrt-lean(-cu\d+)?-libs|libnvinfer-lean\d*",
    ),
    ComponentSpec(
        name="nvshmem",
        title="NVSHMEM",
        names=("libnvshmem_host",),
        # These are the plugins that it opens unless told otherwise.
        parts=("nvshmem_bootstrap_uid", "nvshmem_bootstrap_pmi", "nvshmem_transport_ibrc"),
        opens_parts="by-interface",
        embedded=rb"NVSHMEM v(\d+\.\d+\.\d+)",
        headers=("c_api/nvshmem_version.h", "non_abi/nvshmem_version.h"),
        macros=(
            "NVSHMEM_VENDOR_MAJOR_VERSION",
            "NVSHMEM_VENDOR_MINOR_VERSION",
            "NVSHMEM_VENDOR_PATCH_VERSION",
        ),
        packages=r"nvidia-nvshmem-cu\d+|(lib)?nvshmem\d*(-cuda-\d+)?",
    ),
    ComponentSpec(
        name="libfabric",
        title="libfabric",
        aliases=("ofi",),
        names=("libfabric",),
        call=VersionCall("fi_version", style="returns"),
        code=VersionCode(schemes=((1 << 16, 1 << 16, 1),)),
        # Vendors add to the release, as in 2.1.0amzn5.0, 1.18.1-impi and 1.15.2.0.
        embedded=rb"\0([12]\.\d\d?\.\d\d?)(?:[a-z.-][\w.-]*)?\0",
        release_in_name=False,  # libfabric.so.1.20.0 is release 1.17.0
        headers=("rdma/fabric.h",),
        macros=("FI_MAJOR_VERSION", "FI_MINOR_VERSION"),
        packages=r"libfabric1?(-aws)?",
    ),
    ComponentSpec(
        name="gdrcopy",
        title="GDRCopy",
        aliases=("libgdrapi", "gdrapi"),
        names=("libgdrapi",),
        headers=("gdrapi.h",),
        macros=("GDR_API_MAJOR_VERSION", "GDR_API_MINOR_VERSION"),
        packages=r"libgdrapi\d*|gdrcopy",
    ),
    *rocm.COMPONENTS,
    *mpi.COMPONENTS,
    *rdma.COMPONENTS,
    *modules.COMPONENTS,
    ComponentSpec("cmake", "CMake", source="program", names=("cmake",), packages="cmake"),
    ComponentSpec(
        name="docker",
        title="Docker client",
        source="program",
        names=("docker",),
        packages=r"docker(-io|-ce-cli|-cli)",
    ),
    *_FRAMEWORKS,
    ComponentSpec("sglang", "SGLang", source="distribution", names=("sglang",)),
    ComponentSpec("numpy", "NumPy", source="distribution", names=("numpy",)),
)

COMPONENTS: list[ComponentSpec] = []
BY_NAME: dict[str, ComponentSpec] = {}
BY_NAME_OR_ALIAS: dict[str, ComponentSpec] = {}  # by name and by alias
BY_LIBRARY: dict[str, ComponentSpec] = {}


def add_components(*specs: ComponentSpec) -> None:
    """Add components to the tables.

    They grow in place, so that a plugin's components reach whatever has already imported them.
    """
    for spec in specs:
        COMPONENTS.append(spec)
        BY_NAME[spec.name] = spec

        for word in (spec.name, *spec.aliases):
            BY_NAME_OR_ALIAS[word.lower()] = spec

        if spec.source == "library":
            for library in spec.names + spec.parts:
                BY_LIBRARY[library] = spec


add_components(*_BUILT_IN)
