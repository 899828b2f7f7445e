"""Triton, which compiles a small C extension to launch each kernel."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from envcheck.core.frameworks.base import Framework

if TYPE_CHECKING:
    from envcheck.core.filesystem import FileSystem


_LINKS_LIBCUDA = re.compile(r"""libraries = \[['"]cuda['"]\]|"-lcuda\"""")


class Triton(Framework):
    module = "triton"
    title = "Triton"
    distributions = ("triton", "pytorch-triton", "pytorch-triton-rocm", "triton-rocm")
    incidental = True
    programs = ("tritonserver",)  # NVIDIA's inference server, which shares only the name

    import_files = ("_C/libtriton.*so",)

    toolchain = "c"
    compiling_imports = ("triton", "torch._inductor")

    def links_libcuda_by_name(self, tree: FileSystem, directory: str) -> bool:
        sources = [
            *tree.glob(directory, "backends/nvidia/driver.py"),
            *tree.glob(directory, "common/build.py"),
        ]
        return any(_LINKS_LIBCUDA.search(tree.text(path) or "") for path in sources)
