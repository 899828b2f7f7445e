"""envcheck's own kernel, on doubles of libcuda and HIP and on the real libraries without a GPU."""

import re
import shutil
import sys
import uuid
import zipfile

import psutil
import pytest

from envcheck.core.facts.kernels import Kernels
from envcheck.core.subjects.kernels import kernel_probe
from envcheck.core.subjects.kernels.data import GPU_ERRORS
from envcheck.core.subjects.kernels.run_probe import run_probe
from tests.support import doubles, rocm
from tests.support.drivers import STUBS, conda
from tests.support.gpu_tools import nvidia_tool
from tests.support.images import cached, run, wheel
from tests.support.kernels import HOST_DRIVER, alone, failures, outcomes, survey_of, with_gpus
from tests.support.roots import Root


def test_every_gpu_runs_a_kernel_with_only_python_37_and_the_driver(tmp_path):
    root = with_gpus(Root(tmp_path, "py37"), 2)
    root.env["PATH"] = "/opt/conda/bin"
    verdict = root.judge(HOST_DRIVER, "gpu")
    assert failures(verdict) == []
    verdict.has("pass", "gpu-missing", "gpu", "CUDA sees 2 GPUs")
    verdict.has(
        "pass", "gpu-kernel", "cuda:1", "A100", "sm_80", "0000:08:00.0", "copy-to-host", "GB/s"
    )
    copies = {
        (each.name, each.of)
        for each in verdict.facts.figures
        if each.name.startswith("copy") and each.value > 0
    }
    assert copies == {
        (f"copy-to-{to}", f"cuda:{gpu}") for to in ("device", "host") for gpu in (0, 1)
    }


def test_below_tier_gpu_the_driver_is_not_started(root):
    verdict = with_gpus(root, 1, "cuInit:crash").judge(HOST_DRIVER, "exec")
    assert verdict.facts.kernels == Kernels()
    assert outcomes(verdict.report.findings) == {}
    verdict.has("skip", "tier", "gpu", "no kernel")


FAULTS = {
    "cuLaunchKernel:wrong": ("wrong values from the kernel", "value 1000 is", "1 of 10007 differ"),
    "cuLaunchKernel:idle": ("wrong values from the kernel", "10007 of 10007 differ"),
    "cuMemcpyDtoH:wrong": ("wrong values from the copies",),
    "cuLaunchKernel:crash": ("cuLaunchKernel crashed: SIGSEGV",),
    "cuLaunchKernel:exitcrash": ("exit crashed: SIGSEGV",),
    "cuDevicePrimaryCtxRetain:exit": ("cuDevicePrimaryCtxRetain ended the process",),
    "cuDevicePrimaryCtxRetain:46": ("error 46", "exclusive mode"),
    "cuMemAlloc:2": ("cuMemAlloc returned error 2", "no free memory"),
    "cuModuleLoadData:209": ("error 209", "-gencode"),
    "cuModuleLoadData:221": ("error 221", "libnvidia-ptxjitcompiler"),
    "cuModuleLoadData:222": ("error 222", "Upgrade the driver"),
    "cuCtxSetCurrent:912": ("error 912", "cuda.h"),
}


def test_each_fault_is_traced_to_its_gpu_and_the_next_is_still_tried(root):
    with_gpus(root, len(FAULTS) + 1, *(f"{fault}@{gpu}" for gpu, fault in enumerate(FAULTS)))
    verdict = root.judge(HOST_DRIVER, "gpu")
    assert len(failures(verdict)) == len(FAULTS)
    for gpu, words in enumerate(FAULTS.values()):
        verdict.has("fail", "gpu-kernel", f"cuda:{gpu}", f"GPU {gpu} ", *words)
    verdict.has("pass", "gpu-kernel", f"cuda:{len(FAULTS)}")


@pytest.mark.integration
def test_gpus_that_hang_leave_the_others_their_turn_and_no_process(root):
    with_gpus(root, 4, *(f"cuCtxSetCurrent:hang@{gpu}" for gpu in range(3)))
    mark = uuid.uuid4().hex
    root.env["LD_LIBRARY_PATH"] = f"/{mark}"
    root.at("/opt/driver").rename(root.at(f"/{mark}"))
    verdict = root.judge(HOST_DRIVER, "gpu", timeout=4)
    for gpu in range(3):
        verdict.has("fail", "gpu-kernel", f"cuda:{gpu}", "cuCtxSetCurrent hung", "4 s")
    verdict.has("pass", "gpu-kernel", "cuda:3")
    assert [
        each
        for each in psutil.process_iter(["cmdline"])
        if mark in " ".join(each.info["cmdline"] or ())
    ] == []


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("802", ("error 802", "nvidia-fabricmanager")),
        ("crash", ("cuInit crashed: SIGSEGV",)),
        ("exitcrash", ("does not exit cleanly", "SIGSEGV")),
    ],
)
def test_a_driver_that_does_not_start(root, fault, words):
    verdict = with_gpus(root, 2, f"cuInit:{fault}").judge(HOST_DRIVER, "gpu")
    alone(verdict, "gpu-start", "cuda", "/opt/driver/libcuda.so.1", *words)


def test_a_probe_that_is_still_at_work_has_not_hung(tmp_path):
    env = {"DOUBLE_FAULT": "cuMemcpyHtoD:sleep0.4,cuMemcpyDtoH:sleep0.4"}
    request = {
        "stack": "cuda",
        "library": str(doubles.libcuda(tmp_path)),
        "compilers": [],
        "gpu": 0,
    }
    ending, _ = run_probe(
        survey_of(tmp_path, timeout=2),
        [sys.executable, "-I", "-S"],
        "subjects.kernels.kernel_probe",
        request,
        env,
    )
    assert ending.result == "slow"


def test_a_variable_that_hides_every_gpu(root):
    with_gpus(root, 2).env["CUDA_VISIBLE_DEVICES"] = ""
    verdict = root.judge(HOST_DRIVER, "gpu")
    alone(verdict, "gpu-missing", "gpu", "error 100", "CUDA_VISIBLE_DEVICES='' hides them all")


def test_the_real_driver_finds_no_gpu(root):
    source = conda("cuda-compat-impl=575.57.08") / "cuda-compat/libcuda.so.575.57.08"
    shutil.copy(source, root.fresh("/opt/driver/libcuda.so.1"))
    root.env["LD_LIBRARY_PATH"] = "/opt/driver"
    verdict = root.judge(HOST_DRIVER, "gpu")
    alone(
        verdict, "gpu-missing", "gpu", "cuInit returned error 100 (CUDA_ERROR_NO_DEVICE)", "--gpus"
    )


def test_the_real_stub_is_reported_once_and_no_waiver_hides_that_nothing_runs(root):
    source = (
        conda("cuda-driver-dev_linux-64=12.9.79", "cuda-nvml-dev=12.9.79")
        / "targets/x86_64-linux/lib/stubs"
    )
    shutil.copy(source / "libcuda.so", root.fresh(f"{STUBS}/libcuda.so.1"))
    root.env["LD_LIBRARY_PATH"] = STUBS
    verdict = root.judge(tier="gpu")
    verdict.only("fail", "driver-stub", "libcuda.so.1")
    verdict.has("skip", "gpu-start", "cuda", "cuInit returned error 34", "See driver-stub")
    alone(
        root.judge(HOST_DRIVER.replace("baked", "stub"), "gpu"),
        "gpu-start",
        "cuda",
        "error 34",
        "stubs",
    )


@pytest.mark.integration
def test_hip_needs_no_search_path(root):
    faults = (
        "hipModuleLaunchKernel:wrong@1",
        "hipModuleLoadData:209@2",
        "hiprtcCompileProgram:6@3",
    )
    with_gpus(root, 5, *faults, "hiprtcCompileProgram:crash@4", double=doubles.libamdhip)
    del root.env["LD_LIBRARY_PATH"]
    verdict = root.judge(tier="gpu")
    assert len(failures(verdict)) == 4
    verdict.has(
        "pass", "gpu-kernel", "rocm:0", "MI250X", "gfx90a:sramecc+:xnack-", "copy-to-device"
    )
    verdict.has("fail", "gpu-kernel", "rocm:1", "value 1000 is")
    verdict.has("fail", "gpu-kernel", "rocm:2", "hipErrorNoBinaryForGpu", "gfx target")
    assert verdict.has(
        "unknown", "gpu-kernel", "rocm:3", "hiprtc gave error 6. no space", "copy-to-host"
    ).blocks()
    verdict.has("fail", "gpu-kernel", "rocm:4", "hiprtcCompileProgram crashed", "supports this GPU")


@pytest.mark.integration
def test_debians_real_hip_finds_no_gpu(root):
    packages = (
        "libamdhip64-5",
        "librocrand1",
        "rocm-cmake",
        "libhsa-runtime64-1",
        "libhsakmt1",
        "libnuma1",
    )
    rocm.install(root, rocm.debs("bookworm", *packages, "libdrm2", "libdrm-amdgpu1", "libelf1"))
    verdict = root.judge(tier="gpu")
    assert failures(verdict) == ["gpu-missing gpu"]
    verdict.has("fail", "gpu-missing", "gpu", "hipInit returned error 101", "/dev/kfd")


def test_the_table_and_the_probe_agree_with_the_vendors_headers():
    cuda = doubles.headers(doubles.CUDA_RUNTIME)
    hip = rocm.debs("trixie", "libamdhip64-dev") / "usr/include/hip/hip_runtime_api.h"
    text = "".join(path.read_text() for path in (cuda / "cuda.h", cuda / "driver_types.h", hip))
    stated = {
        name: int(value) for name, value in re.findall(r"(?m)^\s*(\w+)\s*=\s*(\d+)\s*,?", text)
    }
    assert [
        name for error in GPU_ERRORS for name in error.names if stated[name] != error.code
    ] == []
    parts = (
        stated[f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{part}"] for part in ("MAJOR", "MINOR")
    )
    assert tuple(parts) == kernel_probe.CAPABILITY_ATTRIBUTES


def old_ptxas():
    """CUDA 13 has dropped sm_50 to sm_70."""

    def extract(path):
        with zipfile.ZipFile(wheel("nvidia-cuda-nvcc-cu12==12.9.86")) as archive:
            path.write_bytes(archive.read("nvidia/cuda_nvcc/bin/ptxas"))
        path.chmod(0o755)

    return cached("ptxas-12.9.86", extract)


@pytest.mark.parametrize("sm", [50, 52, 60, 61, 70, 75, 80, 86, 89, 90, 100, 120])
def test_real_ptxas_assembles_the_kernel(tmp_path, sm):
    (tmp_path / "kernel.ptx").write_text(kernel_probe.PTX)
    ptxas = old_ptxas() if sm < 75 else nvidia_tool("ptxas")
    run(ptxas, f"-arch=sm_{sm}", tmp_path / "kernel.ptx", "-o", tmp_path / "kernel.cubin")
    assert f".text.{kernel_probe.KERNEL_NAME}".encode() in (tmp_path / "kernel.cubin").read_bytes()
