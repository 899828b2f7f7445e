"""The list of frameworks, and the tables that follow from it."""

from __future__ import annotations

import re

from envcheck.core.frameworks import (
    cupy,
    horovod,
    jax,
    mpi4py,
    onnxruntime,
    paddle,
    pyrannc,
    tensorflow,
    torch,
    torchaudio,
    torchvision,
    triton,
    vllm,
)
from envcheck.core.frameworks.base import Framework

# A framework comes after those that it imports.
FRAMEWORKS: tuple[Framework, ...] = (
    torch.Torch(),
    torchvision.TorchVision(),
    torchaudio.TorchAudio(),
    vllm.Vllm(),
    triton.Triton(),
    tensorflow.TensorFlow(),
    jax.Jax(),
    cupy.CuPy(),
    onnxruntime.OnnxRuntime(),
    paddle.Paddle(),
    mpi4py.Mpi4py(),
    horovod.Horovod("torch"),
    horovod.Horovod("tensorflow"),
    pyrannc.RaNNC(),
)

BY_MODULE = {framework.module: framework for framework in FRAMEWORKS}
BY_PACKAGE = {framework.package: framework for framework in FRAMEWORKS}

# The packages that show which interpreter an image is for. One that uses no GPU shows less.
MAIN_FRAMEWORKS = tuple(
    package for package, framework in BY_PACKAGE.items() if not framework.incidental
)
GPU_FRAMEWORKS = tuple(package for package in MAIN_FRAMEWORKS if BY_PACKAGE[package].uses_gpu)

EXTENSION_HOSTS = tuple(framework for framework in FRAMEWORKS if framework.hosts_extensions)
RANK_LAUNCHERS = {
    package: framework.rank_launcher
    for package, framework in BY_PACKAGE.items()
    if framework.rank_launcher
}

# What to import when a matrix names only the package
STANDS_FOR = {
    framework.package: framework.module for framework in FRAMEWORKS if not framework.only_with
}

PROBE_ENV = {name: value for framework in FRAMEWORKS for name, value in framework.probe_env.items()}

_SYMBOLS = {
    framework.module: re.compile(framework.symbol_pattern)
    for framework in FRAMEWORKS
    if framework.symbol_pattern
}


def framework_of(symbol: str) -> str:
    """Return the module of the framework in whose namespace a symbol is, or nothing."""
    for module, pattern in _SYMBOLS.items():
        if pattern.match(symbol):
            return module
    return ""


def is_framework_library(name: str) -> bool:
    """Return whether a soname is one that the extensions of a framework are linked against."""
    return any(
        framework.library_pattern and re.match(framework.library_pattern, name)
        for framework in FRAMEWORKS
    )
