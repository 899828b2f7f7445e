"""PaddlePaddle.

Sources: the wheels of paddlepaddle-gpu 2.6.2 and paddlepaddle 3.3.1, and
phi/backends/dynload/dynamic_loader.cc in PaddlePaddle/Paddle. Read on 2026-12-29.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Sequence

from envcheck.core.facts.builds import Build
from envcheck.core.formats.constants import parse_literals
from envcheck.core.frameworks.base import CudaMarker, Framework
from envcheck.core.frameworks.cuda_libraries import cuda_sonames
from envcheck.core.version import version_numbers

if TYPE_CHECKING:
    from envcheck.core.filesystem import FileSystem
    from envcheck.core.frameworks.protocols import ImportSimulation

_FIRST_CUDA_WITH_CUDNN_9 = (12, 3)
_CUDNN_DIRECTORY = "/usr/local/cuda/lib64"  # it looks here for cuDNN alone


class Paddle(Framework):
    module = "paddle"
    title = "PaddlePaddle"
    distributions = ("paddlepaddle-gpu", "paddlepaddle")
    aliases = ("paddlepaddle",)

    import_files = ("base/libpaddle.so",)
    variables = r"FLAGS_(cuda|cudnn)_dir"

    opening_file = "libs/libphi.so"

    main_libraries = r"lib(paddle|phi\w*)\.so"
    cuda_marker = CudaMarker(
        r"""(?m)^cuda_version *= *['"]([0-9]+\.[0-9]+)""", file="paddle/version/__init__.py"
    )

    computes = True

    def read_build(self, tree: FileSystem, directory: str) -> Build:
        path = f"{directory}/version/__init__.py"
        stated = parse_literals(tree.text(path) or "")
        if "cuda_version" not in stated:
            return Build("paddle", None)

        # A version that does not apply is the string "False".
        cuda = str(stated["cuda_version"])
        hip = str(stated.get("hip_version"))
        evidence = (f"{path}: cuda_version = {cuda!r}",)

        if version_numbers(cuda):
            opens = _first_use_libraries(cuda, uses_wheels=_uses_wheels(tree, directory))
            return Build("paddle", "cuda", cuda, evidence=evidence, opens=opens)
        if version_numbers(hip):
            return Build("paddle", "rocm", hip, evidence=evidence)
        return Build("paddle", "none", evidence=evidence)

    def prefers_wheels(self, simulation: ImportSimulation) -> bool:
        return _uses_wheels(simulation.tree, simulation.directory)

    def find_elsewhere(self, simulation: ImportSimulation, name: str) -> str | None:
        if name.startswith("libcudnn"):
            directories = [simulation.env.get("FLAGS_cudnn_dir"), _CUDNN_DIRECTORY]
        else:
            directories = [simulation.env.get("FLAGS_cuda_dir")]

        paths = [f"{directory}/{name}" for directory in directories if directory]
        return next(filter(simulation.tree.is_file, paths), None)

    def optional_libraries(self, build: Build) -> Sequence[str]:
        return ("libcublasLt.so", "libcurand.so") if "libcublas.so" in build.opens else ()


def _uses_wheels(tree: FileSystem, directory: str) -> bool:
    stated = parse_literals(tree.text(f"{directory}/version/__init__.py") or "")
    return stated.get("with_pip_cuda_libraries") == "ON"


def _first_use_libraries(cuda: str, uses_wheels: bool) -> tuple[str, ...]:
    """Return the libraries that Paddle opens when it first uses a GPU.

    A build for the system's CUDA asks for unversioned names, which only the -dev packages install.
    """
    if not uses_wheels:
        return ("libcublas.so", "libcudnn.so")

    cudnn = "9" if version_numbers(cuda) >= _FIRST_CUDA_WITH_CUDNN_9 else "8"
    return cuda_sonames(["cublas", "cudnn"], cuda, {"cudnn": cudnn})


class Compute:
    def __init__(self, module: Any, gpu: bool) -> None:
        self.module = module
        self.device = "gpu" if gpu else "cpu"

    def start(self) -> str:
        self.module.set_device(self.device)
        return ""

    def put(self, values: Any) -> Any:
        return self.module.to_tensor(values, dtype="float32")

    def convolve(self, image: Any, filters: Any) -> Any:
        return self.module.nn.functional.conv2d(image, filters)

    def on_gpu(self, result: Any) -> bool:
        return bool(result.place.is_gpu_place())

    def get(self, result: Any) -> Any:
        return result.numpy().tolist()
