"""The components that a matrix can name. Adding one is adding a row.

Sources: the libraries and headers of NVIDIA's wheels for CUDA 11 to 13, Debian 12 and 13, and conda-forge.
Read on 2026-12-25.
"""

from __future__ import annotations

from typing import NamedTuple


class Spec(NamedTuple):
    name: str
    title: str
    # Where it is found: library, distribution (a Python one), os or python
    source: str = "library"
    aliases: tuple[str, ...] = ()
    # library: its file name up to ".so". distribution: names, best first. os: the ID in os-release
    names: tuple[str, ...] = ()


COMPONENTS = (
    Spec("os", "OS", "os"),
    Spec("ubuntu", "Ubuntu", "os", names=("ubuntu",)),
    Spec("debian", "Debian", "os", names=("debian",)),
    Spec("glibc", "glibc", names=("libc",)),
    Spec("libstdc++", "libstdc++", aliases=("libstdcxx",), names=("libstdc++",)),
    Spec("python", "Python", "python"),
    Spec("cuda", "CUDA", aliases=("cudart",), names=("libcudart",)),
    Spec("cudnn", "cuDNN", names=("libcudnn",)),
    Spec("nccl", "NCCL", names=("libnccl",)),
    Spec("cublas", "cuBLAS", names=("libcublas",)),
    Spec("torch", "PyTorch", "distribution", aliases=("pytorch",), names=("torch",)),
)

BY_NAME = {spec.name: spec for spec in COMPONENTS}
