"""Finds the CUDA toolkit's headers and libdevice, wherever NVIDIA's packages put them."""

from __future__ import annotations

import posixpath
from typing import Iterable

from envcheck.core.components.table import COMPILER_BANNER
from envcheck.core.context import TargetContext
from envcheck.core.facts.compilers import Compiler, CompilerPart
from envcheck.core.filesystem import absolute_path
from envcheck.core.python.environment import PythonEnvironment
from envcheck.core.subjects.context import CollectorContext

DEFAULT_ROOTS = ("/usr/local/cuda", "/opt/cuda")
ROOT_VARIABLES = ("CUDA_HOME", "CUDA_PATH")


def is_built_for_rocm(environment: PythonEnvironment) -> bool:
    """Return whether a framework is built for ROCm. Packages then pass over CUDA's compilers."""
    return any(build.accelerator == "rocm" for build in environment.builds.values())


def read_release(context: TargetContext, path: str | None) -> str:
    """Return the version in the banner of one of the toolkit's compilers, or "" if it has none."""
    binary = context.binaries.get(path) if path else None
    if binary is None:
        return ""

    with context.gap_on_error("versions", binary.path):
        match = binary.search(COMPILER_BANNER)
        if match:
            return match.group(1).decode()
    return ""


def find_file(context: TargetContext, roots: Iterable[str], *patterns: str) -> str | None:
    """Return a file that matches one of the patterns, below the first root that has one."""
    for root in roots:
        for pattern in patterns:
            paths = context.tree.glob(root, pattern)
            if paths:
                return paths[0]
    return None


def list_stated_roots(context: TargetContext) -> list[str]:
    """Return the toolkits that the job's variables name."""
    values = filter(None, map(context.env.get, ROOT_VARIABLES))
    return [absolute_path(value, context.launch.workdir) for value in values]


def list_wheel_roots(environment: PythonEnvironment | None, wheel: str = "cuda_nvcc") -> list[str]:
    """Return NVIDIA's wheels: all share a directory since CUDA 13, and before it each has one."""
    roots: list[str] = []
    if environment is None:
        return roots

    for directory in environment.directories:
        roots += reversed(environment.tree.glob(directory, "nvidia/cu[0-9]*"))
        roots += environment.tree.glob(directory, f"nvidia/{wheel}")
    return roots


def find_header(context: TargetContext, name: str, roots: Iterable[str]) -> CompilerPart:
    """Return the directory of a header, in the first of these toolkits that has it."""
    searched = tuple(dict.fromkeys(roots))
    path = find_file(context, searched, f"include/{name}", f"targets/*/include/{name}")
    directory = posixpath.dirname(path) if path else None
    return CompilerPart("headers", directory, wanted=name, searched=searched)


def find_nvrtc_header(
    collector: CollectorContext, name: str, nvrtc: str, in_wheels: bool = True
) -> CompilerPart:
    """Return a header for NVRTC's kernels. Those that were installed with it come first."""
    context = collector.context
    environment = collector.python_environment

    own_root = posixpath.dirname(posixpath.dirname(nvrtc))
    roots = [own_root]
    if posixpath.basename(own_root) == "cuda_nvrtc":
        roots = [posixpath.join(posixpath.dirname(own_root), "cuda_runtime")]

    roots += list_wheel_roots(environment, "cuda_runtime")
    if not in_wheels:
        roots = [root for root in roots if not posixpath.dirname(root).endswith("/nvidia")]

    roots += _list_conda_roots(collector)
    roots += list_stated_roots(context)

    nvcc = context.which("nvcc")
    if nvcc:
        roots.append(posixpath.dirname(posixpath.dirname(nvcc)))

    return find_header(context, name, [*roots, *DEFAULT_ROOTS, "/usr"])


def find_nvvm(collector: CollectorContext) -> Compiler:
    """Return NVVM, with the libdevice that every module is linked against."""
    context = collector.context
    roots = (
        *_list_conda_roots(collector),
        *list_wheel_roots(collector.python_environment),
        *list_stated_roots(context),
        *DEFAULT_ROOTS,
    )

    # conda's old package `cudatoolkit` has both files in lib.
    library = find_file(context, roots, "nvvm/lib64/libnvvm.so*", "lib/libnvvm.so*")
    libdevice = find_file(context, roots, "nvvm/libdevice/libdevice*.bc", "lib/libdevice*.bc")
    if library is None:
        library = next(iter(collector.inventory.find_by_stem("libnvvm")), None)

    part = CompilerPart("libdevice", libdevice, wanted="libdevice.10.bc", searched=roots)
    return Compiler(kind="nvvm", path=library, variable="CUDA_HOME", searched=roots, parts=(part,))


def _list_conda_roots(collector: CollectorContext) -> list[str]:
    context = collector.context
    prefixes = [context.env.get("CONDA_PREFIX", "")]
    if collector.python_environment:
        prefixes.append(collector.python_environment.python.prefix)

    return [
        prefix
        for prefix in dict.fromkeys(prefixes)
        if prefix and context.tree.is_directory(f"{prefix}/conda-meta")
    ]
