"""Faults outside a framework's own files, and which of several failures is told first."""

import pytest

from tests.support import mpi, stacks

DECLARED = 'imports = ["trainer"]'


def failures(verdict):
    return [
        (found.rule, found.subject) for found in verdict.report.ordered_findings() if found.blocks()
    ]


def test_a_damaged_torch_is_not_blamed_on_its_extensions(root):
    stacks.torch(root)
    root.extension(
        "torchvision/_C.so", needs={"libtorch_cuda.so": [], "libc10.so": [stacks.GET_TYPE]}
    )
    root.package("torchvision")
    root.judge().is_clean()
    root.write(
        "torch/lib/libtorch_cuda.so", root.at("torch/lib/libtorch_cuda.so").read_bytes()[:2000]
    )
    root.judge().only("fail", "library-damaged", "libtorch_cuda.so", "import torchvision")


def test_a_framework_s_failure_comes_before_an_extension_s(root):
    stacks.torch(root, needs={"libgone.so.1": []})
    root.extension("ops/_C.so", needs={"libc10.so": [stacks.CHECK_OLD]})
    root.package("ops")
    assert failures(root.judge()) == [
        ("library-missing", "libgone.so.1"),
        ("torch-extension", "ops"),
    ]


def test_another_torch_comes_before_the_other_cuda_that_goes_with_it(root):
    stacks.torch(root)
    root.extension("torchvision/_C.so", needs={"libc10.so": [], "libcudart.so.11.0": []})
    root.extension("torchvision/image.so", needs={"libc10.so": [stacks.CHECK_OLD]})
    root.package("torchvision")
    assert failures(root.judge()) == [
        ("torch-extension", "torchvision"),
        ("library-missing", "libcudart.so.11.0"),
    ]


@pytest.mark.parametrize(
    ("source", "outcome"),
    [("import yaml", "fail"), ("try:\n    import yaml\nexcept ImportError:\n    pass", "warn")],
)
def test_a_requirement_that_is_gone_fails_only_if_it_is_always_imported(root, source, outcome):
    root.package("trainer", source=source, requires=["PyYAML"])
    root.write("hook.pth", "import os")
    root.judge(DECLARED).only(outcome, "python-requirement", "trainer", "PyYAML")
    root.write("yaml/__init__.py")  # there, though without metadata
    assert root.judge(DECLARED).report.exit_status == 0


@pytest.mark.parametrize(
    ("framework", "requirement", "version", "outcome"),
    [
        ("jax", "jaxlib<=0.7.2,>=0.7.1", "0.7.3", "fail"),
        ("tensorflow", "protobuf<6,>=5.28.0", "4.25.3", "fail"),
        ("tensorflow", "protobuf<6,>=5.28.0", "6.31.0", "warn"),
    ],
)
def test_versions_that_an_import_insists_on(root, framework, requirement, version, outcome):
    root.package(framework, requires=[requirement])
    root.package(requirement.partition("<")[0], version)
    root.judge().only(outcome, "python-requirement", framework, version)


def test_a_required_package_s_native_module_is_loaded_too(root):
    root.package("tensorflow", requires=["ml_dtypes>=0.5"])
    root.extension(
        "ml_dtypes/_ml_dtypes_ext.abi3.so", needs={"libhalf.so.1": []}, runpath="$ORIGIN"
    )
    root.package("ml_dtypes")
    root.judge().only("fail", "library-missing", "libhalf.so.1", "import tensorflow")
    root.library("ml_dtypes/libhalf.so.1")
    root.judge().is_clean()


def test_cupy_needs_cublas_and_does_without_cusparse_unless_it_is_broken(root):
    root.package("cupy", "14.2.0")
    root.distribution("cupy-cuda12x", "14.2.0")
    root.library("nvidia/cu12/lib/libnvrtc.so.12")
    root.judge().only("fail", "library-missing", "libcublas.so.12")
    root.library("nvidia/cu12/lib/libcublas.so.12")
    root.judge().is_clean()
    root.library(
        "nvidia/cu12/lib/libcusparse.so.12", needs={"libnvJitLink.so.12": ["nvJitLinkCreate"]}
    )
    root.library("nvidia/cu12/lib/libnvJitLink.so.12")
    root.judge().only("fail", "symbol-missing", "libnvJitLink.so.12", "libcusparse.so.12")


def test_open_mpi_s_mpirun_needs_what_prterun_needs(root):
    mpi.openmpi(root, "/opt/ompi", "5.0.5")
    root.program("/opt/ompi/bin/prterun", needs={"libprrte.so.3": []}, runpath="/opt/ompi/lib")
    root.env["PATH"] = "/opt/ompi/bin:/usr/bin"
    root.judge().only("fail", "library-missing", "libprrte.so.3", "mpirun", "prterun")
    root.library("/opt/ompi/lib/libprrte.so.3")
    root.judge().is_clean()


def onnxruntime(root):
    root.library("onnxruntime/capi/libonnxruntime_providers_shared.so", ["Provider_GetHost"])
    root.library("onnxruntime/capi/libonnxruntime_providers_cuda.so", uses=["Provider_GetHost"])
    root.library("/usr/lib/x86_64-linux-gnu/libcudnn.so.9")
    root.write("onnxruntime/capi/build_and_package_info.py", "cuda_version = '13.0'")
    root.write("onnxruntime/__init__.py")
    root.distribution("onnxruntime-gpu", "1.22.0", root.below("onnxruntime"))


@pytest.mark.parametrize(
    ("gone", "rule", "subject"),
    [
        ("__init__.py", "python-import", "onnxruntime"),
        (
            "capi/libonnxruntime_providers_shared.so",
            "library-missing",
            "libonnxruntime_providers_shared.so",
        ),
    ],
)
def test_uninstalling_the_cpu_build_takes_files_of_the_gpu_build(root, gone, rule, subject):
    onnxruntime(root)
    root.judge().is_clean()
    root.at(f"onnxruntime/{gone}").unlink()
    assert failures(root.judge()) == [(rule, subject)]


def test_vllm_needs_its_main_extension(root):
    stacks.torch(root)
    root.extension("vllm/_C.abi3.so", needs={"libc10.so": [stacks.GET_TYPE]})
    root.package("vllm", source="import torch", requires=["torch"])
    root.judge().is_clean()
    root.at("vllm/_C.abi3.so").unlink()
    root.judge().only("fail", "library-missing", "_C.abi3.so", "no longer exists")


def test_horovod_needs_cloudpickle_and_the_extension_that_was_installed(root):
    stacks.torch(root)
    root.extension("horovod/torch/mpi_lib_v2.abi3.so", needs={"libc10.so": [stacks.GET_TYPE]})
    root.write("horovod/torch/__init__.py")
    root.write("horovod/torch/functions.py", "import cloudpickle")
    root.package("horovod", requires=["cloudpickle"])
    root.judge().only(
        "fail", "python-requirement", "horovod", "import horovod.torch", "cloudpickle"
    )
    root.package("cloudpickle")
    root.judge().is_clean()
    root.at("horovod/torch/mpi_lib_v2.abi3.so").unlink()
    root.judge().only("fail", "library-missing", "mpi_lib_v2.abi3.so", "no longer exists")


def test_another_cuda_major_fails_tensorflow_unless_it_is_another_framework_s(root):
    stacks.tensorflow(root, "cudnn")
    stacks.wheel(root, "nvidia-cudnn-cu13", "9.13.0.50", "nvidia/cudnn/lib/libcudnn.so.9")
    for name in ("libcudart.so.13", "libcublas.so.13", "libcufft.so.12"):
        root.library(f"nvidia/cu13/lib/{name}")
    assert failures(root.judge())[0] == (
        "library-missing",
        "libcublas.so.12, libcudart.so.12, libcufft.so.11",
    )
    stacks.torch(root, "13.0")
    verdict = root.judge()
    assert (failures(verdict), {found.rule for found in verdict.complaints}) == (
        [],
        {"library-missing"},
    )
