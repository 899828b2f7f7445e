"""Extensions that load late, libraries opened by name, and healthy stacks that look broken."""

import json

import pytest

from tests.support import stacks
from tests.support.files import FATBIN

CUDA = 'accelerator = "cuda"\n'


def late(root, path, symbols, **how):
    root.extension(path, needs={"libc10.so": symbols, **how.pop("needs", {})}, **how)


def test_an_extension_for_another_torch_release(root, tier):
    stacks.torch(root)
    late(root, "fused_layer_norm_cuda.abi3.so", [stacks.GET_TYPE])
    root.package("apex")
    root.judge(tier=tier).is_clean()
    stacks.torch(root, exports=[stacks.CHECK_NEW])
    words = ("at::getType", stacks.GET_TYPE, "another torch release", "2.6.0")
    root.judge(tier=tier).only("fail", "torch-extension", "fused_layer_norm_cuda", *words)


@pytest.mark.parametrize(
    ("has", "wants", "flag"),
    [(stacks.CHECK_NEW, stacks.CHECK_OLD, "=1"), (stacks.CHECK_OLD, stacks.CHECK_NEW, "=0")],
)
def test_an_extension_for_the_other_string_abi(root, has, wants, flag):
    stacks.torch(root, exports=[has])
    late(root, "flash_attn_2_cuda.abi3.so", [wants])
    root.judge().only(
        "fail", "torch-extension", "flash_attn_2_cuda", f"-D_GLIBCXX_USE_CXX11_ABI{flag}"
    )


def test_a_declared_extension_is_imported_after_torch(root, tier):
    stacks.torch(root)
    late(root, "amp_C.abi3.so", [stacks.GET_TYPE])
    root.judge('imports = ["amp_C"]', tier).is_clean()


def test_an_import_that_swallows_the_failure_of_its_extension(root, tier):
    stacks.torch(root)
    root.library("torchvision/_C_stable.so", needs={"libc10.so": ["aoti_torch_new_thing"]})
    swallow = (
        "import ctypes, torch\ntry:\n    ctypes.CDLL(__path__[0] + '/_C_stable.so')\n"
        "except OSError:\n    pass"
    )
    root.package("torchvision", source=swallow)
    root.judge(tier=tier).only("fail", "torch-extension", "torchvision", "aoti_torch_new_thing")


def horovod(root, built_with, symbols=(stacks.GET_TYPE,), **how):
    late(root, "horovod/torch/mpi_lib_v2.abi3.so", list(symbols), **how)
    root.extension("horovod/tensorflow/mpi_lib.abi3.so", needs={"libtensorflow_framework.so.2": []})
    root.write("horovod/torch/__init__.py", "import torch\nfrom . import mpi_lib_v2\n")
    root.write(
        "horovod/metadata.json",
        json.dumps({"pytorch": built_with, "tensorflow": "2.15.0", "dummy": "none"}),
    )
    root.package("horovod")


def test_a_stamp_alone_warns_and_with_a_missing_symbol_fails(root, tier):
    stacks.torch(root)
    horovod(root, "2.6.0+cu124")
    verdict = root.judge(tier=tier)
    verdict.is_clean()
    verdict.has("skip", "python-extension", "horovod", "libtensorflow_framework.so.2")
    horovod(root, "2.3.0")
    root.judge(tier=tier).only("warn", "build-stamp", "horovod for torch", "2.3.0", "2.6.0")
    horovod(root, "2.3.0", ["_ZN2at4goneEv"])
    root.judge(tier=tier).only("fail", "torch-extension", "horovod", "built for torch 2.3.0")


def test_horovod_was_built_without_the_declared_framework(root, tier):
    stacks.torch(root)
    root.write("horovod/torch/__init__.py")
    root.package("horovod")
    verdict = root.judge('imports = ["horovod.torch"]', tier)
    verdict.only("fail", "library-missing", "mpi_lib*.so", "never built")


def test_one_build_for_each_stack_is_one_group(root):
    stacks.torch(root)
    for name, needs in (
        ("cuda118", "libcudart.so.11.0"),
        ("cuda124", "libcudart.so.12"),
        ("rocm64", "libamdhip64.so.6"),
    ):
        root.library(f"bitsandbytes/libbitsandbytes_{name}.so", needs={needs: []})
    root.package("bitsandbytes", source="import torch")
    root.judge().is_clean()
    root.at("bitsandbytes/libbitsandbytes_cuda124.so").unlink()
    for tier in ("static", "exec"):
        root.judge(tier=tier).only(
            "fail", "library-missing", "libcudart.so.11.0", "libbitsandbytes_cuda118.so"
        )


def test_an_extension_for_a_feature_that_is_not_installed(root):
    root.extension("gpulib/nccl.abi3.so", needs={"libnccl.so.2": []})
    root.extension("gpulib/core.abi3.so", FATBIN)
    root.package("gpulib")
    verdict = root.judge()
    verdict.is_clean()
    verdict.has("skip", "python-extension", "gpulib", "libnccl.so.2")
    root.judge('imports = ["gpulib"]').only("warn", "library-missing", "libnccl.so.2")
    root.judge('imports = ["gpulib.nccl"]').only("fail", "library-missing", "libnccl.so.2")


def test_the_only_extension_of_a_declared_package_loads_late(root, tier):
    root.extension("trainer/_ops.abi3.so", needs={"libfast.so.1": []})
    root.package("trainer", source="def ops():\n    from . import _ops\n")
    root.judge(tier=tier).is_clean()
    root.judge('imports = ["trainer"]', tier).only(
        "fail", "library-missing", "libfast.so.1", "trainer/_ops.abi3.so"
    )


def test_python_code_may_open_a_wheel_just_before_the_extension(root):
    stacks.wheel(root, "nvidia-cufft", "12.0.0", "nvidia/cu13/lib/libcufft.so.12")
    root.extension("gpulib/cufft.abi3.so", needs={"libcufft.so.12": []})
    root.package("gpulib")
    root.judge().is_clean()


def test_a_declared_import_that_opens_nothing_gets_no_such_benefit(root, tier):
    stacks.nccl(root, stacks.NCCL_WHEEL, "2.21.5")
    matrix = stacks.needing(root, {"libnccl.so.2": []})
    root.judge(matrix, tier).only(
        "fail", "library-missing", "libnccl.so.2", "nvidia/nccl/lib to LD_LIBRARY_PATH"
    )


def test_a_plugin_takes_symbols_from_its_package(root):
    root.library("gpulib/libshared.so", ["Provider_GetHost"])
    root.library("gpulib/libprovider.so", uses=["Provider_GetHost"], source=FATBIN)
    root.package("gpulib")
    root.judge().is_clean()
    root.library("gpulib/libshared.so")
    root.judge().only("warn", "symbol-missing", "libprovider.so", "Provider_GetHost")


def test_plugin_folders_and_other_pythons_extensions_are_no_entry_points(root):
    stacks.cudart(root)
    root.library("libucx/lib/ucx/libuct_cuda.so", needs={"libcudart.so.13": []})
    root.extension("libucx/old.cpython-38-x86_64-linux-gnu.so", needs={"libcudart.so.11.0": []})
    root.extension("libucx/old.cpython-311-x86_64-linux-gnu.so", needs={"libcudart.so.12": []})
    root.package("libucx")
    root.judge().is_clean()


def mpi4py(root):
    root.extension("mpi4py/MPI.mpich.abi3.so", needs={"libmpi.so.12": ["MPI_Init"]})
    root.extension("mpi4py/MPI.openmpi.abi3.so", needs={"libmpi.so.40": ["ompi_mpi_comm_self"]})
    root.package("mpi4py", "4.1.2")


def test_mpi4py_is_judged_by_the_extension_for_the_mpi_that_is_there(root):
    mpi4py(root)
    root.judge('imports = ["mpi4py"]').only(
        "fail", "library-missing", "libmpi.so", "import mpi4py.MPI will fail"
    )
    root.library("/usr/lib/libmpi.so.12", ["MPI_Init", "MPI_Get_version"])
    verdict = root.judge('imports = ["mpi4py"]')
    verdict.is_clean()
    assert verdict.entry("mpi4py.MPI").files == (root.inside("mpi4py/MPI.mpich.abi3.so"),)
    root.env["MPI4PY_MPIABI"] = "openmpi"
    root.judge().only("fail", "library-missing", "libmpi.so.40")


def test_the_bare_import_of_mpi4py_is_not_enough(root, tier):
    root.extension("mpi4py/MPI.abi3.so", needs={"libmpi.so.40": []})
    root.package("mpi4py", "3.1.4")
    root.judge('imports = ["mpi4py"]', tier).only(
        "fail", "library-missing", "libmpi.so.40", "import mpi4py.MPI"
    )
    root.library("/usr/lib/libmpi.so.40")
    root.judge('imports = ["mpi4py"]', tier).is_clean()


def toolkit(root, *names):
    for name in names:
        root.library(f"nvidia/cu12/lib/{name}")


CUDA_12 = (
    "libcudart.so.12",
    "libcublas.so.12",
    "libcufft.so.11",
    "libcusolver.so.11",
    "libcusparse.so.12",
    "libcudnn.so.9",
)


def test_jax_links_none_of_the_libraries_that_it_needs(root, tier):
    root.library("jax_plugins/xla_cuda12/xla_cuda_plugin.so", source=FATBIN)
    root.package("jax")
    toolkit(root, *CUDA_12)
    root.judge(tier=tier).only("fail", "library-missing", "libcupti.so.12", "once it uses the GPU")
    toolkit(root, "libcupti.so.12")
    root.judge(tier=tier).is_clean()


def test_tensorflow_serves_the_cpu_too(root):
    stacks.tensorflow(root, "cu12")
    root.judge().is_clean()
    assert root.judge(CUDA).report.exit_status == 1
    toolkit(root, *CUDA_12[:-1])
    root.judge().only("fail", "library-missing", "libcudnn.so.9")
    toolkit(root, "libcudnn.so.9")
    root.judge(CUDA).is_clean()


def test_onnxruntimes_provider(root):
    capi = "onnxruntime/capi/libonnxruntime_providers"
    root.library(f"{capi}_shared.so", ["Provider_GetHost"])
    root.library(f"{capi}_cuda.so", needs={"libcublasLt.so.11": []}, uses=["Provider_GetHost"])
    root.library(f"{capi}_tensorrt.so", needs={"libnvinfer.so.10": [], "libcublasLt.so.11": []})
    root.package("onnxruntime")
    toolkit(root, "libcublasLt.so.12")
    root.judge().only("fail", "library-missing", "libcublasLt.so.11", "libcublasLt.so.12")
    toolkit(root, "libcublasLt.so.11")
    root.judge().only("warn", "library-preload", "onnxruntime", "preload_dlls()")
    root.env["LD_LIBRARY_PATH"] = root.inside("nvidia/cu12/lib")
    root.judge().is_clean()


def test_a_cpu_torch_in_a_gpu_image(root):
    stacks.torch(root, cuda=None)
    root.judge().is_clean()
    root.judge(CUDA).only("fail", "gpu-support", "torch", "CPU only", "cuda = None")
    root.env["CUDA_VERSION"] = "12.4.1"
    root.judge().only("warn", "gpu-support", "torch", "CUDA_VERSION")
    root.judge('accelerator = "none"').is_clean()
    stacks.torch(root)
    root.judge(CUDA).is_clean()
    root.judge('accelerator = "rocm"').only(
        "fail", "gpu-support", "torch", "built for CUDA", "ROCm"
    )


def test_rocm_torch_has_no_cuda_version(root):
    root.write("torch/version.py", "cuda = None\nhip = '6.3.42134'\n")
    root.package("torch")
    root.judge('accelerator = "rocm"').only(
        "fail", "gpu-support", "torch", "libtorch_hip.so is missing"
    )
    root.library("torch/lib/libtorch_hip.so")
    root.judge('accelerator = "rocm"').is_clean()


def test_a_build_that_cannot_be_told_is_no_pass(root):
    root.package("torch")
    assert root.judge(CUDA).only("unknown", "gpu-support", "torch").blocks()


@pytest.mark.parametrize(
    "gpu", [{"source": FATBIN}, {"needs": {"libcudart.so.12": ["cudaMalloc"]}}]
)
def test_a_gpu_package_without_device_code(root, gpu):
    stacks.torch(root)
    late(root, "pytorch3d/_C.abi3.so", [stacks.GET_TYPE])
    root.package("pytorch3d")
    matrix = CUDA + 'imports = ["pytorch3d"]'
    root.judge().is_clean()
    root.judge(CUDA).only("warn", "gpu-support", "pytorch3d")
    root.judge(CUDA + '[packages]\npytorch3d = "*"').only("fail", "gpu-support", "pytorch3d")
    root.judge(matrix).only("fail", "gpu-support", "pytorch3d", "FORCE_CUDA=1")
    late(root, "pytorch3d/_C.abi3.so", [stacks.GET_TYPE], **gpu)
    root.judge(matrix).is_clean()


def test_horovod_without_nccl(root):
    stacks.torch(root)
    horovod(root, "2.6.0")
    root.judge(CUDA).only("fail", "gpu-support", "horovod.torch", "HOROVOD_GPU_OPERATIONS=NCCL")
    horovod(root, "2.6.0", needs={"libcudart.so.12": ["cudaMalloc"]})
    root.judge(CUDA).is_clean()
    root.judge(CUDA + '[require]\nnccl = "*"').only(
        "fail", "gpu-support", "horovod.torch", "without NCCL"
    )
    horovod(root, "2.6.0", text="NCCL version 2.21.5")
    root.judge(CUDA + '[require]\nnccl = "*"').is_clean()


def test_horovods_own_answer_counts(root):
    stacks.torch(root)
    horovod(root, "2.6.0", text="NCCL version 2.21.5")
    root.write("horovod/torch/__init__.py", "nccl_built = cuda_built = lambda: 0\n")
    root.judge(CUDA, "exec").only("fail", "gpu-support", "horovod.torch", "nccl_built() = 0")


@pytest.mark.parametrize(
    ("cuda", "library", "outcome"),
    [
        ("12.4", "libtorch_cuda_cu.so", "fail"),
        (None, "libc10_cuda.so", "warn"),
        ("12.4", "libc10_xpu.so", None),
    ],
)
def test_an_extension_for_another_build_of_torch(root, cuda, library, outcome):
    stacks.torch(root, cuda)
    late(root, "ops/_C.abi3.so", [stacks.GET_TYPE], needs={library: []})
    root.package("ops")
    assert [(f.outcome.value, f.rule) for f in root.judge().complaints] == [
        (outcome, "torch-extension")
    ] * bool(outcome)


def test_an_absent_library_does_not_hide_another_torch_release(root):
    stacks.torch(root)
    late(root, "ops/_C.abi3.so", ["_ZN2at4goneEv"], needs={"libcusparse.so.11": []})
    root.package("ops")
    root.judge().only("fail", "torch-extension", "ops", "at::gone")

    waiver = '[[waive]]\nrule = "torch-extension"\nsubject = "ops"\nreason = "it is never called"'
    root.judge(waiver).has("fail", "library-missing", "libcusparse.so.11")


def test_horovod_for_another_tensorflow(root):
    root.library("tensorflow/libtensorflow_framework.so.2")
    root.package("tensorflow", "2.4.1")
    needs = {"libtensorflow_framework.so.2": ["_ZN10tensorflow8OpKernel11TraceStringEv"]}
    root.extension("horovod/tensorflow/mpi_lib.abi3.so", needs=needs)
    root.write("horovod/tensorflow/__init__.py")
    root.write("horovod/metadata.json", '{"tensorflow": "2.3.0"}')
    root.package("horovod")
    root.judge().only("fail", "torch-extension", "horovod", "tensorflow 2.3.0", "tensorflow 2.4.1")


def test_a_frameworks_libraries_are_there_however_it_loads_them(root):
    root.library("torch/lib/libc10.so", [stacks.GET_TYPE])
    root.package("torch")
    late(root, "amp_C.abi3.so", [stacks.GET_TYPE])
    root.judge('imports = ["amp_C"]').is_clean()


@pytest.mark.parametrize("size", [0, 3000])
def test_a_damaged_extension(root, size):
    root.extension("ops/_C.abi3.so", FATBIN)
    root.package("ops")
    root.write("ops/_C.abi3.so", root.at("ops/_C.abi3.so").read_bytes()[:size])
    root.judge().only("fail", "library-damaged", "_C.abi3.so")


def test_an_extension_for_another_python(root, tier):
    name = "flash_attn_2_cuda.cpython-310-x86_64-linux-gnu.so"
    root.extension(name, FATBIN)
    root.judge(tier=tier).only("warn", "library-damaged", name, "built for Python 3.10")
    root.package("flash_attn", source="import flash_attn_2_cuda")
    root.judge('imports = ["flash_attn"]', tier).only(
        "fail", "library-damaged", name, "the job's is 3.11"
    )


def test_torchs_own_files_are_gone_or_for_another_python(root):
    stacks.torch(root)
    root.at("torch/lib/libtorch_cuda.so").unlink()
    root.judge(CUDA).only("fail", "library-missing", "libtorch_cuda.so")
    stacks.torch(root)
    name = "_C.cpython-310-x86_64-linux-gnu.so"
    root.at("torch/_C.abi3.so").rename(root.at(f"torch/{name}"))
    root.judge().only("fail", "library-damaged", name, "Python 3.10")
