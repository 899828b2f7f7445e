"""TensorFlow.

Source: the wheel of TensorFlow 2.22. Read on 2026-12-25.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, ClassVar, Mapping

from envcheck.core.facts.builds import Build
from envcheck.core.formats.constants import parse_macros
from envcheck.core.frameworks.base import Enforcement, Framework
from envcheck.core.frameworks.cuda_libraries import cuda_sonames, read_cudnn_floor

if TYPE_CHECKING:
    from envcheck.core.filesystem import FileSystem


# What it opens before it will use a GPU at all
_OPENS = (
    "cudart",
    "cublas",
    "cufft",
    "cusolver",
    "cusparse",
    "cudnn",
)
_SETTING = re.compile(r"""['"]?(\w+)['"]?\s*[,:=]\s*['"]?(True|False|\d[\d.]*)""")
_CUDA_CONFIGS = (
    "include/third_party/gpus/cuda/cuda_config.h",
    "include/external/local_config_cuda/cuda/cuda/cuda_config.h",
)


class TensorFlow(Framework):
    module = "tensorflow"
    title = "TensorFlow"
    distributions = (
        "tensorflow",
        "tensorflow-gpu",
        "tensorflow-rocm",
        "tensorflow-cpu",
        "tf-nightly",
    )

    gpu_questions = (
        ("built for CUDA", "module.sysconfig.get_build_info()['cuda_version']"),
        ("built for cuDNN", "module.sysconfig.get_build_info()['cudnn_version']"),
        ("sees a GPU", "bool(module.config.list_physical_devices('GPU'))"),
    )

    import_files = ("python/_pywrap_tensorflow_internal.so",)
    # Generated code needs the protobuf that it was made with.
    enforced: ClassVar[Mapping[str, Enforcement]] = {"protobuf": "floor"}

    opening_file = "libtensorflow_framework.so.[12]"
    opens_nccl = "loader"

    gpu_optional = True
    main_libraries = r"libtensorflow_|_pywrap_tensorflow_internal"
    rocm_kernels = r"libtensorflow_(cc|framework)|(lib)?_pywrap_tensorflow_internal"

    library_pattern = r"libtensorflow"
    symbol_pattern = r"_Z(T[VIS])?N?K?(10tensorflow|3tsl)\d"

    toolchain = "xla"
    compiling_imports = ("tensorflow.compiler",)

    computes = True
    # Left alone, it takes most of the GPU's memory.
    compute_env: ClassVar[Mapping[str, str]] = {"TF_FORCE_GPU_ALLOW_GROWTH": "true"}

    same_on_every_node = True

    def read_build(self, tree: FileSystem, directory: str) -> Build:
        path = f"{directory}/python/platform/build_info.py"
        info = dict(_SETTING.findall(tree.text(path) or ""))

        if "is_cuda_build" not in info:
            return Build("tensorflow", None)
        if info["is_cuda_build"] != "True":
            return Build(
                "tensorflow",
                "rocm" if info.get("is_rocm_build") == "True" else "none",
                evidence=(path,),
            )

        headers = [header for pattern in _CUDA_CONFIGS for header in tree.glob(directory, pattern)]
        config = parse_macros(tree.text(headers[0]) or "") if headers else {}
        version = config.get("TF_CUDA_VERSION") or info.get("cuda_version", "")

        stated = {name: config.get(f"TF_{name.upper()}_VERSION", "") for name in _OPENS}
        stated["cudnn"] = stated["cudnn"] or info.get("cudnn_version", "")

        return Build(
            framework="tensorflow",
            accelerator="cuda",
            accelerator_version=version,
            evidence=(*headers[:1], path),
            libraries=read_cudnn_floor(tree, directory, "tensorflow"),
            opens=cuda_sonames(_OPENS, version, stated),
        )


class Compute:
    def __init__(self, module: Any, gpu: bool) -> None:
        self.module = module
        self.gpu = gpu

    def start(self) -> str:
        if self.gpu and not self.module.config.list_physical_devices("GPU"):
            return "it lists no GPU"

        self.module.config.set_soft_device_placement(False)
        self.scope = self.module.device("/GPU:0" if self.gpu else "/CPU:0")
        self.scope.__enter__()
        return ""

    def put(self, values: Any) -> Any:
        return self.module.constant(values, dtype=self.module.float32)

    def convolve(self, image: Any, filters: Any) -> Any:
        transpose = self.module.transpose
        result = self.module.nn.conv2d(
            transpose(image, [0, 2, 3, 1]), transpose(filters, [2, 3, 1, 0]), 1, "VALID"
        )
        return transpose(result, [0, 3, 1, 2])

    def on_gpu(self, result: Any) -> bool:
        return "GPU:" in result.device

    def get(self, result: Any) -> Any:
        return result.numpy().tolist()
