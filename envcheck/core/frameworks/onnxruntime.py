"""ONNX Runtime.

Source: the wheel of onnxruntime-gpu 1.32. Read on 2026-12-25.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from envcheck.core.facts.builds import Build
from envcheck.core.formats.constants import parse_literals
from envcheck.core.frameworks.base import Framework
from envcheck.core.kinds import Stack
from envcheck.core.version import version_numbers

if TYPE_CHECKING:
    from envcheck.core.filesystem import FileSystem


_PROVIDERS: dict[str, Stack] = {"cuda": "cuda", "rocm": "rocm", "migraphx": "rocm"}


class OnnxRuntime(Framework):
    module = "onnxruntime"
    title = "ONNX Runtime"
    distributions = ("onnxruntime-gpu", "onnxruntime-rocm", "onnxruntime-training", "onnxruntime")

    gpu_questions = (("built with", "' '.join(module.get_available_providers())"),)

    import_files = ("capi/onnxruntime_pybind11_state*.so",)

    first_use_files = (
        "capi/libonnxruntime_providers_cuda.so",
        "capi/libonnxruntime_providers_rocm.so",
    )
    shared_files = ("capi/libonnxruntime_providers_shared.so",)
    opening_file = "capi/libonnxruntime_providers_cuda.so"
    preload_call = "onnxruntime.preload_dlls()"

    rocm_kernels = r"libonnxruntime_providers_(rocm|migraphx)"

    def read_build(self, tree: FileSystem, directory: str) -> Build:
        stated = parse_literals(tree.text(f"{directory}/capi/build_and_package_info.py") or "")

        for provider, stack in _PROVIDERS.items():
            paths = tree.glob(directory, f"capi/libonnxruntime_providers_{provider}.so")
            if not paths:
                continue

            # From CUDA 13 on, the provider opens cuDNN by name and no longer links it.
            version = str(stated.get(f"{stack}_version", ""))
            opens = (
                ("libcudnn.so.9",) if stack == "cuda" and version_numbers(version) >= (13,) else ()
            )
            return Build("onnxruntime", stack, version, evidence=(paths[0],), opens=opens)

        return Build(
            "onnxruntime", "none", evidence=(f"{directory}/capi contains no GPU provider",)
        )
