"""Where CuPy looks for CUDA's libraries, and which of them it can do without."""

import pytest

from tests.support import stacks

SYSTEM = "/usr/lib/x86_64-linux-gnu"
JOB = 'accelerator = "cuda"\n[job]\ncommand = ["python3", "-c", "import cupy"]\n'


def cupy(root, version):
    root.library(f"{SYSTEM}/libcublas.so.12")
    root.package("cupy", version)
    root.write("cupy/_version.py", f"__version__ = '{version}'")
    root.write(
        f"cupy_cuda12x-{version}.dist-info/METADATA", f"Name: cupy-cuda12x\nVersion: {version}\n"
    )


def test_cupy_13_does_not_look_in_nvidias_wheels(root):
    cupy(root, "13.6.0")
    root.library("nvidia/cu12/lib/libnvrtc.so.12")
    root.judge().only("fail", "library-missing", "libnvrtc.so.12", "nvidia/cu12/lib")
    stacks.torch(root)
    root.judge().is_clean()


@pytest.mark.parametrize("place", ["wheel", "conda"])
def test_cupy_14_asks_pathfinder(root, place):
    cupy(root, "14.2.0")
    root.env["CONDA_PREFIX"] = "/opt/env"
    root.library(f"{'nvidia/cu12' if place == 'wheel' else '/opt/env'}/lib/libnvrtc.so.12")
    root.judge().is_clean()


def cupy_with_bindings(root, major, libraries):
    """Like the real one, it keeps its bindings in a second package, and imports them late."""
    root.extension("cupy/_core.abi3.so")
    root.write("cupy/__init__.py", "import cupy_backends\nfrom . import _core")
    root.write("cupy_backends/__init__.py")

    for name in libraries:
        root.extension(f"cupy_backends/{binding_of(name)}.abi3.so", needs={name: []})

    files = [*root.below("cupy"), *root.below("cupy_backends")]
    root.distribution(f"cupy-cuda{major}x", "14.2.0", files)


def binding_of(library):
    return library.partition(".")[0].removeprefix("lib")


@pytest.mark.parametrize("name", ["libcusolver.so.11", "libcurand.so.10"])
def test_the_library_of_one_feature_may_be_absent(root, name):
    cupy_with_bindings(root, 12, [name])
    root.library(f"{SYSTEM}/libnvrtc.so.12")
    root.library(f"{SYSTEM}/libcublas.so.12")

    judged = root.judge(JOB)
    judged.is_clean()
    judged.has("skip", "python-extension", "cupy_backends", name)

    declared = f'imports = ["cupy_backends.{binding_of(name)}"]\n'
    root.judge(declared + JOB).has("fail", "library-missing", name)


def test_cublas_may_not_be_absent(root):
    cupy_with_bindings(root, 12, ["libcublas.so.12"])
    root.library(f"{SYSTEM}/libnvrtc.so.12")
    root.judge(JOB).only("fail", "library-missing", "libcublas.so.12", "the GPU: it needs")
