"""What the shipped libraries answer, through ctypes and the real pynvml."""

import sys

import pytest

from tests.support.stand_in import COUNT_GPUS, H100, UUID, ask, run_with_gpu

INVALID_VALUE, NO_DEVICE, INVALID_DEVICE, NOT_FOUND, NOT_SUPPORTED = 1, 100, 101, 500, 801

WITH_NVML = """
from pynvml import *
nvmlInit()
gpu = nvmlDeviceGetHandleByIndex(0)
"""


def test_the_driver_describes_the_gpu():
    code = """
version, memory = c_int(), c_size_t()
name, bus, uuid = (create_string_buffer(32) for _ in range(3))
results = [
    cuda.cuInit(0),
    cuda.cuDriverGetVersion(byref(version)),
    cuda.cuDeviceTotalMem_v2(byref(memory), 0),
    cuda.cuDeviceGetName(name, 32, 0),
    cuda.cuDeviceGetPCIBusId(bus, 32, 0),
    cuda.cuDeviceGetByPCIBusId(byref(c_int()), bus),
    cuda.cuDeviceGetUuid_v2(uuid, 0),
]
texts = name.value.decode(), bus.value.decode(), uuid.value.hex()
answer(any(results), version.value, memory.value >> 30, *texts)
"""
    uuid = UUID.removeprefix("GPU-").replace("-", "")

    assert ask(code) == [False, 13000, 80, "NVIDIA H100", "0000:01:00.0", uuid]


@pytest.mark.parametrize(
    ("arch", "capability", "shared_kib"),
    [
        ("sm_52", [5, 2], 64),
        ("sm_75", [7, 5], 64),
        ("sm_80", [8, 0], 163),
        ("sm_89", [8, 9], 99),
        ("sm_90a", [9, 0], 227),
        ("sm_103", [10, 3], 227),
        ("sm_121", [12, 1], 99),
    ],
)
def test_attributes_follow_the_architecture(arch, capability, shared_kib):
    code = """
def read(attribute):
    value = c_int(-1)
    cuda.cuDeviceGetAttribute(byref(value), attribute, 0)
    return value.value
answer([read(75), read(76)], read(97) // 1024, read(1000))
"""
    assert ask(code, gpu=H100._replace(arch=arch)) == [capability, shared_kib, 0]


def test_nvml_describes_the_same_gpu():
    code = """
pci = nvmlDeviceGetPciInfo(gpu)
by_uuid = nvmlDeviceGetHandleByUUID(nvmlDeviceGetUUID(gpu))
by_bus = nvmlDeviceGetHandleByPciBusId(pci.busId)
answer(
    [nvmlSystemGetDriverVersion(), nvmlSystemGetNVMLVersion(), nvmlSystemGetCudaDriverVersion_v2()],
    [nvmlDeviceGetCount(), nvmlDeviceGetIndex(by_uuid), nvmlDeviceGetIndex(by_bus)],
    [nvmlDeviceGetName(gpu), nvmlDeviceGetUUID(gpu), pci.busId],
    [*nvmlDeviceGetCudaComputeCapability(gpu), nvmlDeviceGetArchitecture(gpu)],
    [nvmlDeviceGetMemoryInfo(gpu, version).total >> 30 for version in (None, nvmlMemory_v2)],
)
nvmlShutdown()
"""
    assert ask(WITH_NVML + code, gpu=H100._replace(driver="550.54.14", cuda="12.4")) == [
        ["550.54.14", "12.550.54.14", 12040],
        [1, 0, 0],
        ["NVIDIA H100", UUID, "00000000:01:00.0"],
        [9, 0, 9],
        [80, 80],
    ]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("nvmlDeviceGetPowerUsage(gpu)", "NotSupported"),
        ("nvmlDeviceGetMigMode(gpu)", "NotSupported"),
        ("nvmlDeviceGetHandleByIndex(1)", "InvalidArgument"),
        ("nvmlDeviceGetName(None)", "InvalidArgument"),
        ("nvmlDeviceGetHandleByUUID('GPU-0')", "NotFound"),
        ("nvmlDeviceGetMemoryInfo(gpu, 1)", "ArgumentVersionMismatch"),
    ],
)
def test_nvml_refuses_the_rest(call, error):
    code = f"try:\n  {call}\nexcept NVMLError as error:\n  answer(type(error).__name__)"

    assert ask(WITH_NVML + code) == [f"NVMLError_{error}"]


def test_no_work_succeeds_and_no_private_table_is_given():
    code = """
names = "cuDevicePrimaryCtxRetain cuCtxCreate_v2 cuMemAlloc_v2 cuModuleLoadData cuLaunchKernel"
results = {cuda[name]() for name in [*names.split(), "cuLaunchKernel_ptsz", "cuGetExportTable"]}
name, description = c_char_p(), c_char_p()
cuda.cuGetErrorName(801, byref(name))
cuda.cuGetErrorString(801, byref(description))
answer(*results, name.value.decode(), description.value.decode())
"""
    assert ask(code) == [NOT_SUPPORTED, "CUDA_ERROR_NOT_SUPPORTED", "operation not supported"]


def test_invalid_arguments_give_errors():
    code = """
answer(
    cuda.cuInit(1),
    cuda.cuDeviceGetCount(None),
    cuda.cuDeviceGetName(create_string_buffer(8), -1, 0),
    cuda.cuDeviceGetAttribute(byref(c_int()), 0, 0),
    cuda.cuDeviceGet(byref(c_int()), 1),
    cuda.cuDeviceGetByPCIBusId(byref(c_int()), b"0000:02:00.0"),
)
"""
    assert ask(code) == [INVALID_VALUE] * 4 + [INVALID_DEVICE] * 2


def test_a_long_name_stays_within_each_buffer():
    code = """
short, long = create_string_buffer(b"#" * 7), create_string_buffer(1000)
cuda.cuDeviceGetName(short, 4, 0)
cuda.cuDeviceGetName(long, 1000, 0)
answer(short.raw.decode(), len(long.value), len(nvmlDeviceGetName(gpu)))
"""
    assert ask(WITH_NVML + code, gpu=H100._replace(model="x" * 500)) == ["xxx\0###\0", 95, 95]


def test_a_function_is_found_by_name_in_the_version_of_the_callers_release():
    code = """
def find(name, release):
    function, status = c_void_p(), c_int()
    result = cuda.cuGetProcAddress_v2(name, byref(function), release, c_size_t(0), byref(status))
    return result, status.value, function.value
def is_found(name, release, symbol):
    return find(name, release) == (0, 0, ctypes.cast(cuda[symbol], c_void_p).value)
answer(
    is_found(b"cuGetProcAddress", 11030, "cuGetProcAddress"),
    is_found(b"cuGetProcAddress", 12000, "cuGetProcAddress_v2"),
    is_found(b"cuDeviceTotalMem", 13000, "cuDeviceTotalMem_v2"),
    is_found(b"cuMemAlloc", 13000, "cuMemAlloc_v2"),
    find(b"cuNothing", 13000),
    cuda.cuGetProcAddress(b"cuNothing", byref(c_void_p()), 11080, c_size_t(0)),
)
"""
    assert ask(code) == [True, True, True, True, [0, 1, None], NOT_FOUND]


@pytest.mark.parametrize(
    ("selection", "result"), [("", NO_DEVICE), ("-1", NO_DEVICE), ("0", 0), ("2,3", 0)]
)
def test_a_job_can_hide_the_gpu_from_cuda_but_not_from_nvml(selection, result):
    code = "answer(cuda.cuInit(0), cuda.cudaGetDeviceCount(byref(c_int())), nvmlDeviceGetCount())"

    assert ask(WITH_NVML + code, CUDA_VISIBLE_DEVICES=selection) == [result, result, 1]


def test_the_gpu_stays_when_a_program_clears_its_environment():
    assert run_with_gpu(sys.executable, "-c", "import os; os.environ.clear()" + COUNT_GPUS) == "1"


def test_a_child_that_is_not_told_of_a_gpu_has_none():
    code = f"""
import os, sys
env = dict(LD_PRELOAD=os.environ["LD_PRELOAD"])
os.execve(sys.executable, [sys.executable, "-c", {COUNT_GPUS!r}], env)
"""
    assert run_with_gpu(sys.executable, "-c", code) == "0"
