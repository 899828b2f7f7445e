"""Roots with any number of generated packages, extensions or files, beside a stand-in for torch.

Each function in `SHAPES` adds `count` things of one kind to a root.
"""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.speed import inputs
from tests.support import stacks
from tests.support.device import fatbin
from tests.support.files import Files
from tests.support.roots import Root

MODULES = 20  # in each package

CONDA = "/usr/local"  # a prefix whose programs are on the default PATH
APPLICATION = "/app/main.py"

_MODEL = "pkg00000"  # every name has this length, so a renamed copy needs no compiler
_CUDART = {"libcudart.so.12": ["cudaMalloc"]}
_IMPORT_EXTENSION = "import torch\nfrom . import _native\n"

Shape = Callable[[Root, int], None]


def make_root(shape: Shape, count: int) -> Path:
    """Return the root of this shape and size, which is kept in the cache."""

    def make(directory: Path) -> None:
        directory.mkdir()
        root = Root(directory)
        stacks.torch(root)
        shape(root, count)

    return inputs.kept(f"{shape.__name__}-{count}", make) / "root"


def add_cuda_packages(root: Root, count: int) -> None:
    """Each is an entry point, with an extension, a library of its own and device code."""
    _add_packages(root, count, _compile_package(f"lib{_MODEL}.so.1", stacks.GET_TYPE))


def add_broken_packages(root: Root, count: int) -> None:
    """Each was built for another torch."""
    _add_packages(root, count, _compile_package(f"lib{_MODEL}.so.1", stacks.CHECK_OLD))


def add_packages_without_library(root: Root, count: int) -> None:
    """All bundle a library of one name, and every second has lost its copy."""
    library = "libkernels.so.1"
    _add_packages(root, count, _compile_package(library, stacks.GET_TYPE))

    for name in _list_names(count)[::2]:
        root.at(f"{name}/{library}").unlink()


def add_extensions(root: Root, count: int) -> None:
    """All are in one package."""
    _add_extensions(root, count, stacks.GET_TYPE)


def add_broken_extensions(root: Root, count: int) -> None:
    """All are in one package, and each needs a symbol that nothing defines."""
    _add_extensions(root, count, f"launch_{_MODEL}")


def add_plain_packages(root: Root, count: int) -> None:
    """Each imports and requires the one before it, and a CUDA package imports the last."""
    previous = "torch"
    for name in _list_names(count):
        for number in range(MODULES):
            root.write(f"{name}/module{number}.py")
        root.package(name, source=f"import {previous}\n", requires=[previous])
        previous = name

    root.extension("model/_native.abi3.so", needs=_CUDART)
    root.package("model", source=f"{_IMPORT_EXTENSION}import {previous}\n", requires=[previous])


def add_conda_packages(root: Root, count: int) -> None:
    """Each has a program and a library that are built on CUDA."""
    library = f"lib{_MODEL}.so.1"
    paths = [f"bin/{_MODEL}", f"lib/{library}"]
    record = {"depends": ["cuda-cudart >=12"], "files": paths}

    with tempfile.TemporaryDirectory() as scratch:
        files = Files(scratch, CONDA)
        files.program(paths[0], needs={library: ["launch"]}, rpath="$ORIGIN/../lib")
        files.library(paths[1], ["launch"], needs=_CUDART, source=fatbin("sm_80", "sm_90"))
        model = {files.inside(path): files.at(path).read_bytes() for path in paths}
    model[f"{CONDA}/conda-meta/{_MODEL}-1.0-0.json"] = json.dumps(record).encode()

    root.library(f"{CONDA}/lib/libcudart.so.12", ["cudaMalloc"])
    for name in _list_names(count):
        _write_renamed(root, model, name)
        root.at(f"{CONDA}/bin/{name}").chmod(0o755)


def add_application(root: Root, count: int) -> None:
    """Each of its modules imports a CUDA package, so one process loads them all."""
    add_cuda_packages(root, count)

    names = _list_names(count)
    for name in names:
        root.write(f"/app/use_{name}.py", f"import {name}\n")
    root.write(APPLICATION, "".join(f"import use_{name}\n" for name in names))


SHAPES: dict[str, Shape] = {
    "CUDA packages": add_cuda_packages,
    "packages for another torch": add_broken_packages,
    "packages that lost a library": add_packages_without_library,
    "extensions of one package": add_extensions,
    "broken extensions of one package": add_broken_extensions,
    "plain packages": add_plain_packages,
    "conda packages": add_conda_packages,
    "modules of an application": add_application,
}


def _list_names(count: int) -> list[str]:
    return [f"pkg{number:05}" for number in range(count)]


def _add_packages(root: Root, count: int, model: dict[str, bytes]) -> None:
    for name in _list_names(count):
        _write_renamed(root, model, name)
        root.package(name, source=_IMPORT_EXTENSION, requires=["torch>=2"])


def _add_extensions(root: Root, count: int, symbol: str) -> None:
    path = f"kernels/{_MODEL}.abi3.so"
    with tempfile.TemporaryDirectory() as scratch:
        files = Files(scratch, "/")
        needs = {"libc10.so": [symbol], **_CUDART}
        files.extension(path, needs=needs, source=fatbin("sm_80", "sm_90"))
        model = {path: files.at(path).read_bytes()}

    for name in _list_names(count):
        _write_renamed(root, model, name)
    root.package("kernels", source="import torch\n", requires=["torch>=2"])


def _write_renamed(root: Root, model: dict[str, bytes], name: str) -> None:
    for path, content in model.items():
        root.write(path.replace(_MODEL, name), content.replace(_MODEL.encode(), name.encode()))


def _compile_package(library: str, torch_symbol: str) -> dict[str, bytes]:
    """Return the content of each file of a package, by its path."""
    with tempfile.TemporaryDirectory() as scratch:
        files = Files(scratch, "/")
        device_code = fatbin("sm_80", "sm_90")
        files.library(f"{_MODEL}/{library}", ["launch"], needs=_CUDART, source=device_code)

        needs = {library: ["launch"], "libc10.so": [torch_symbol], **_CUDART}
        files.extension(f"{_MODEL}/_native.abi3.so", needs=needs, runpath="$ORIGIN")

        for number in range(MODULES):
            files.write(f"{_MODEL}/module{number}.py")
        return {path: files.at(path).read_bytes() for path in files.below(_MODEL)}
