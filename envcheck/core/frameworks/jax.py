"""JAX.

Sources: the wheels of JAX 0.4, 0.6 and 0.10. Read on 2026-12-31.
"""

from __future__ import annotations

import posixpath
import re
from typing import TYPE_CHECKING, Any, ClassVar, Mapping

from envcheck.core.facts.builds import Build
from envcheck.core.frameworks.base import CudaMarker, Enforcement, Framework
from envcheck.core.frameworks.cuda_libraries import cuda_sonames, read_cudnn_floor
from envcheck.core.kinds import GPU_STACKS
from envcheck.core.version import version_numbers

if TYPE_CHECKING:
    from envcheck.core.filesystem import FileSystem
    from envcheck.core.frameworks.protocols import ImportSimulation


# What it opens before it will use a GPU at all
_OPENS = (
    "cudart",
    "cublas",
    "cupti",
    "cusparse",
    "cusolver",
    "cufft",
    "cudnn",
)
_FIRST_WITH_CUDNN_9 = (0, 4, 29)

# Its check of CUDA's libraries is in xla_bridge, and from 0.6 on in the plugin.
_OWN_CHECK = """[
    getattr(loaded, "_check_cuda_versions", bool)()
    for name, loaded in list(__import__("sys").modules.items())
    if name == "jax._src.xla_bridge" or name.startswith("jax_plugins.xla_cuda")
] and "passes"
"""


class Jax(Framework):
    module = "jax"
    title = "JAX"
    distributions = ("jax",)

    companions: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "jaxlib": ("jaxlib._jax", "jaxlib.xla_extension")
    }
    # jax/_src/lib/__init__.py compares the two releases.
    enforced: ClassVar[Mapping[str, Enforcement]] = {"jaxlib": "range"}

    gpu_questions = (
        ("finds its plugins", "module._src.xla_bridge.discover_pjrt_plugins() or True"),
        ("its check of CUDA's libraries", _OWN_CHECK),
    )
    refusal = r"Outdated \S+ installation found\.(\n.+){3}"
    skip_version_check = "JAX_SKIP_CUDA_CONSTRAINTS_CHECK"

    opening_file = "../jax_plugins/xla_cuda*/xla_cuda_plugin.so"
    opens_nccl = "wheel"

    rocm_kernels = "xla_rocm_plugin"
    cuda_marker = CudaMarker(r"jax_cuda(\d+)_plugin-.*\.dist-info")

    toolchain = "xla"
    compiling_imports = ("jax",)
    never_compiles_with: ClassVar[Mapping[str, str]] = {"JAX_PLATFORMS": "cpu"}
    xla_root_variable = "CUDA_ROOT"
    xla_root_source = "_src/lib/__init__.py"

    computes = True
    # Left alone, it takes most of the GPU's memory.
    compute_env: ClassVar[Mapping[str, str]] = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    platform_variables = ("JAX_PLATFORMS", "JAX_PLATFORM_NAME")

    def read_build(self, tree: FileSystem, directory: str) -> Build:
        site = posixpath.dirname(directory)

        for plugin in reversed(tree.glob(site, "jax_plugins/xla_*/*.so")):
            match = re.search(r"xla_(cuda|rocm)(\d*)/", plugin)
            if match and match.group(1) == "cuda":
                return _cuda_build(tree, directory, plugin, major=match.group(2))
            if match:
                major = match.group(2).replace("60", "6")  # ROCm 6's is xla_rocm60
                return Build("jax", "rocm", major, evidence=(plugin,))

        for stack in GPU_STACKS:  # before there were plugins
            built_in = tree.glob(site, f"jaxlib/{stack}/*.so")
            if built_in:
                return Build("jax", stack, evidence=(built_in[0],))

        has_jaxlib = tree.is_directory(f"{site}/jaxlib")
        return Build(
            "jax",
            "none" if has_jaxlib else None,
            evidence=(f"{site}/jax_plugins contains no GPU plugin",),
        )

    def prefers_wheels(self, simulation: ImportSimulation) -> bool:
        return True


def _cuda_build(tree: FileSystem, directory: str, plugin: str, major: str) -> Build:
    jaxlib = tree.glob(posixpath.dirname(directory), "jaxlib-*.dist-info")
    has_cudnn_8 = (
        jaxlib and version_numbers(jaxlib[0].rpartition("jaxlib-")[2]) < _FIRST_WITH_CUDNN_9
    )

    return Build(
        framework="jax",
        accelerator="cuda",
        accelerator_version=major,
        evidence=(plugin,),
        libraries=read_cudnn_floor(tree, directory, f"jax_cuda{major}_plugin"),
        opens=cuda_sonames(_OPENS, major, {"cudnn": "8" if has_cudnn_8 else "9"}),
    )


class Compute:
    """JAX is left to choose its device, as it does for the job."""

    def __init__(self, module: Any, gpu: bool) -> None:
        self.module = module
        self.gpu = gpu

    def start(self) -> str:
        if not self.gpu:
            self.module.config.update("jax_default_device", self.module.devices("cpu")[0])
        elif self.module.default_backend() == "cpu":
            return "its default backend is cpu"
        return ""

    def put(self, values: Any) -> Any:
        return self.module.numpy.array(values, dtype="float32")

    def convolve(self, image: Any, filters: Any) -> Any:
        return self.module.lax.conv(image, filters, (1, 1), "VALID")

    def on_gpu(self, result: Any) -> bool:
        devices = result.devices() if hasattr(result, "devices") else [result.device()]
        return all(device.platform != "cpu" for device in devices)

    def get(self, result: Any) -> Any:
        return result.tolist()
