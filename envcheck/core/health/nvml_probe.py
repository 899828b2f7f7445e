"""Asks NVIDIA's driver about its GPUs, without opening a context.

It runs as `python -c`, with pynvml's source on stdin, so it has to be one file. The first argument
is the time, on the monotonic clock, at which the process ends itself. A second one, `libcuda`, lets
it ask that library if there is no NVML.

Each line of the answer is a JSON object: `step` before a call, and `driver` or `gpu` with fields of
those records.
"""

from __future__ import annotations

import ctypes
import gc
import json
import os
import re
import signal
import sys
import time
from types import ModuleType

TYPE_CHECKING = False  # importing typing would take a tenth of this probe's time
if TYPE_CHECKING:
    from typing import Any

# nvmlReturn_t
INVALID_ARGUMENT = 2
NOT_SUPPORTED = 3
NO_PERMISSION = 4
NOT_FOUND = 6
DRIVER_NOT_LOADED = 9
LIBRARY_NOT_FOUND = 12
FUNCTION_NOT_FOUND = 13
GPU_IS_LOST = 15
RESET_REQUIRED = 16
NO_DATA = 21
VGPU_ECC_NOT_SUPPORTED = 22
ARGUMENT_VERSION_MISMATCH = 25
DEPRECATED = 26
GPU_NOT_FOUND = 28

# Healthy GPUs give these too.
HARMLESS_ERRORS = (
    INVALID_ARGUMENT,
    NOT_SUPPORTED,
    NO_PERMISSION,
    NOT_FOUND,
    FUNCTION_NOT_FOUND,
    NO_DATA,
    VGPU_ECC_NOT_SUPPORTED,
    ARGUMENT_VERSION_MISMATCH,
    DEPRECATED,
)
UNUSABLE_GPU_ERRORS = (GPU_IS_LOST, RESET_REQUIRED)
ABSENT_DRIVER_ERRORS = (NOT_FOUND, DRIVER_NOT_LOADED, LIBRARY_NOT_FOUND, GPU_NOT_FOUND)

# CUresult
CUDA_STUB_LIBRARY = 34
CUDA_NO_DEVICE = 100
CUDA_SYSTEM_NOT_READY = 802

# NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, which older releases of pynvml do not name
RECOVERY_ACTION_FIELD = 230

FABRIC_STATES = {1: "not started", 2: "in progress", 3: "completed"}
FABRIC_SUMMARIES = {1: "healthy", 2: "unhealthy", 3: "limited"}
# The newest comes first, and tells the most. A driver refuses a version of the structure that it
# does not know.
FABRIC_CALLS = (
    ("nvmlDeviceGetGpuFabricInfoV", "c_nvmlGpuFabricInfo_v3_t"),
    ("nvmlDeviceGetGpuFabricInfoV", "c_nvmlGpuFabricInfoV_t"),
    ("nvmlDeviceGetGpuFabricInfo", "c_nvmlGpuFabricInfo_t"),
)

# All of pynvml that is used below. What is not named here, or reached from here, is not compiled.
USED_NAMES = """
NVMLError nvmlLib nvmlInit nvmlSystemGetDriverVersion
nvmlSystemGetCudaDriverVersion nvmlSystemGetCudaDriverVersion_v2
nvmlDeviceGetCount nvmlDeviceGetHandleByIndex
nvmlDeviceGetName nvmlDeviceGetUUID nvmlDeviceGetPciInfo
nvmlDeviceGetMemoryInfo nvmlDeviceGetRemappedRows nvmlDeviceGetRetiredPagesPendingStatus
nvmlDeviceGetTotalEccErrors NVML_MEMORY_ERROR_TYPE_UNCORRECTED NVML_VOLATILE_ECC
nvmlDeviceGetMigMode nvmlDeviceGetMaxMigDeviceCount nvmlDeviceGetMigDeviceHandleByIndex
nvmlDeviceGetNvLinkState NVML_NVLINK_MAX_LINKS
nvmlDeviceGetGpuFabricInfo nvmlDeviceGetGpuFabricInfoV
c_nvmlGpuFabricInfo_t c_nvmlGpuFabricInfoV_t c_nvmlGpuFabricInfo_v3_t
nvmlDeviceGetFieldValues
"""
# A statement at the top level. The groups are its text, the name that it defines and the name that
# it assigns. NVML_ERROR_* count as no name, because error classes are made by listing them.
_STATEMENT = re.compile(
    r"^((?:@.*\n)*"  # decorators
    r"(?:(?:def|class|from \S+ import) (\w+)(?![\w,])"  # a definition,
    r"|(?!NVML_ERROR_)(\w+)[ \t]*="  # an assignment,
    r"|[^\s#])"  # or anything else
    r".*\n(?:[ \t#)\]}].*\n|\n)*)",  # the rest of the line, and the lines that continue it
    re.M,
)


def send(**line: object) -> None:
    os.write(int(os.environ["ENVCHECK_ANSWER_FD"]), json.dumps(line).encode() + b"\n")


def keep_used_statements(source: str) -> str:
    """Return the statements of pynvml that USED needs.

    Compiling all of it would take 0.1 s and 20 MB on every check.
    """
    statements = _STATEMENT.findall(source + "\n")
    unreached: dict[str, list[str]] = {}
    for text, defined, assigned in statements:
        unreached.setdefault(defined or assigned, []).append(text)

    # A statement that has no name is always kept.
    pending = [USED_NAMES, *unreached.pop("", ())]
    while pending:
        words = re.findall(r"\w+", pending.pop())
        for name in unreached.keys() & words:
            pending += unreached.pop(name)

    return "".join(
        text for text, defined, assigned in statements if (defined or assigned) not in unreached
    )


def load_pynvml(source: str) -> Any:
    module = sys.modules["pynvml"] = ModuleType("pynvml")
    try:
        exec(keep_used_statements(source), vars(module))
    except Exception:  # a release that is laid out differently
        exec(source, vars(module))
    return module


def format_cuda_version(code: int) -> str:
    return f"{code // 1000}.{code % 1000 // 10}"


def find_mapped_library(stem: str) -> str:
    """Return the path of a library that this process has loaded, or "" if it has not."""
    try:
        with open("/proc/self/maps", errors="replace") as maps:
            for line in maps:
                if f"/{stem}.so" in line:
                    return line[line.index("/") : -1]
    except OSError:
        pass
    return ""


def refuse_stand_in(library: ctypes.CDLL) -> bool:
    """Report an error if a library is envcheck's stand-in, and return whether it is."""
    if not hasattr(library, "envcheck_stand_in"):
        return False

    detail = "the library is envcheck's stand-in, which only pretends to have a GPU"
    send(driver={"source": "stand-in", "state": "error", "detail": detail})
    return True


class Nvml:
    def __init__(self, binding: Any) -> None:
        self.binding = binding
        self.doubts: list[str] = []  # the unexpected errors of the GPU that is being read
        self.step = ""

    def call(self, name: str, *arguments: object) -> Any:
        """Announce a call of NVML as a step, make it, and return its answer."""
        if name != self.step:
            self.step = name
            send(step=name)

        answer = getattr(self.binding, name)(*arguments)
        if isinstance(answer, bytes):
            return answer.decode("utf-8", "replace")
        return answer

    def try_call(self, name: str, *arguments: object) -> Any:
        """Call NVML. Return None if this GPU, this driver or this user has no answer."""
        try:
            return self.call(name, *arguments)
        except self.binding.NVMLError as error:
            if error.value in UNUSABLE_GPU_ERRORS:
                raise
            if error.value not in HARMLESS_ERRORS:
                self.doubts.append(self.describe_error(error))
        except UnicodeDecodeError:  # some drivers under WSL garble the model's name
            pass
        return None

    def describe_error(self, error: Any) -> str:
        description = f"{self.step} returns error {error.value}"
        for name, value in vars(self.binding).items():
            if "NVML_ERROR_" in name and value == error.value:
                return f"{description} ({name})"
        return f"{description} (unknown)"

    def report(self) -> None:
        """Send all that is known of the driver and its GPUs."""
        if refuse_stand_in(ctypes.CDLL(None)):  # all that is preloaded
            return

        try:
            self.call("nvmlInit")
            if refuse_stand_in(self.binding.nvmlLib):
                return

            self.report_versions()
            self.report_gpus()
            send(driver={"state": "answered"})
        except self.binding.NVMLError as error:
            self.report_error(error)

    def report_versions(self) -> None:
        driver = {
            "version": self.read_driver_version(),
            "cuda": self.read_cuda_version(),
            "library": find_mapped_library("libnvidia-ml"),
        }
        send(driver=driver)

    def report_gpus(self) -> None:
        gpus = []
        for index in range(self.call("nvmlDeviceGetCount")):
            gpu = self.read_gpu(index)
            if gpu:
                gpus.append(gpu)

        if may_lack_fabric_manager(gpus):
            _, code = start_cuda()
            if code == CUDA_SYSTEM_NOT_READY:
                for gpu in gpus:
                    gpu["fabric"] = "not started"

        for gpu in gpus:
            send(gpu=gpu)

        if may_cuda_reorder(gpus):
            send(driver={"cuda_buses": read_cuda_buses()})

    def report_error(self, error: Any) -> None:
        if error.value != LIBRARY_NOT_FOUND:
            detail = self.describe_error(error)
        elif "libcuda" in sys.argv[2:] and report_from_libcuda():
            return
        else:
            detail = explain_load_failure("libnvidia-ml.so.1")

        driver = {
            "state": "absent" if error.value in ABSENT_DRIVER_ERRORS else "error",
            "code": error.value,
            "detail": detail,
            "library": find_mapped_library("libnvidia-ml"),
        }
        send(driver=driver)

    def read_driver_version(self) -> str:
        try:
            return str(self.call("nvmlSystemGetDriverVersion"))
        except self.binding.NVMLError as error:
            if error.value in HARMLESS_ERRORS:  # as under JetPack 6.0
                return ""
            raise

    def read_cuda_version(self) -> str:
        """Return the newest CUDA that the driver runs, or "none" if there is no libcuda."""
        # This call asks the libcuda that loads, which may be a forward-compatibility one.
        try:
            return format_cuda_version(self.call("nvmlSystemGetCudaDriverVersion_v2"))
        except self.binding.NVMLError as error:
            if error.value == LIBRARY_NOT_FOUND:
                return "none"

        code = self.try_call("nvmlSystemGetCudaDriverVersion")
        return format_cuda_version(code) if code else ""

    def read_gpu(self, index: int) -> dict[str, Any] | None:
        """Return the fields of a `Gpu`, or None for one that is counted but is someone else's."""
        self.doubts = []
        self.step = ""

        gpu: dict[str, Any] = {"index": index}
        try:
            handle = self.call("nvmlDeviceGetHandleByIndex", index)
            gpu["uuid"] = self.try_call("nvmlDeviceGetUUID", handle) or ""
            gpu["model"] = self.try_call("nvmlDeviceGetName", handle) or ""
            gpu["bus"] = self.read_bus(handle)
            gpu.update(self.read_memory(handle))
            gpu.update(self.read_mig(handle))
            gpu["links"] = self.count_active_links(handle)
            gpu.update(self.read_fabric(handle))
            gpu["recovery"] = self.read_recovery_action(handle)
        except self.binding.NVMLError as error:
            if error.value == NO_PERMISSION:
                return None
            gpu["error"] = self.describe_error(error)

        gpu["doubts"] = sorted(set(self.doubts))
        return gpu

    def read_bus(self, handle: object) -> str:
        pci_info = self.try_call("nvmlDeviceGetPciInfo", handle)
        return os.fsdecode(getattr(pci_info, "busId", ""))

    def read_memory(self, handle: object) -> dict[str, object]:
        memory_info = self.try_call("nvmlDeviceGetMemoryInfo", handle)
        ecc = self.try_call(
            "nvmlDeviceGetTotalEccErrors",
            handle,
            self.binding.NVML_MEMORY_ERROR_TYPE_UNCORRECTED,
            self.binding.NVML_VOLATILE_ECC,
        )
        remapping = self.read_remapping(handle)
        retirement_pending = self.try_call("nvmlDeviceGetRetiredPagesPendingStatus", handle)

        return {
            "memory": getattr(memory_info, "total", None),
            "ecc": ecc,
            "remapping": remapping,
            "retirement_pending": bool(retirement_pending),
        }

    def read_remapping(self, handle: object) -> str:
        _, _, pending, failed = self.try_call("nvmlDeviceGetRemappedRows", handle) or (0, 0, 0, 0)
        if failed:
            return "failed"
        if pending:
            return "pending"
        return ""

    def read_recovery_action(self, handle: object) -> int:
        fields = self.try_call("nvmlDeviceGetFieldValues", handle, [RECOVERY_ACTION_FIELD])
        if fields is None:
            return 0

        # Each field has a status of its own, which is an error on a driver that is too old for it.
        status = fields[0].nvmlReturn
        if status in UNUSABLE_GPU_ERRORS:
            raise self.binding.NVMLError(status)
        if status:
            return 0
        return int(fields[0].value.uiVal)

    def read_mig(self, handle: object) -> dict[str, object]:
        modes = self.try_call("nvmlDeviceGetMigMode", handle)  # the current and the pending one
        if not modes or not modes[0]:
            return {}

        instances = []
        for slot in range(self.try_call("nvmlDeviceGetMaxMigDeviceCount", handle) or 0):
            instance = self.try_call("nvmlDeviceGetMigDeviceHandleByIndex", handle, slot)
            if instance:
                instances.append(instance)

        uuids = [self.try_call("nvmlDeviceGetUUID", instance) or "" for instance in instances]
        return {"mig": True, "instances": uuids}

    def count_active_links(self, handle: object) -> int | None:
        """Return how many NVLinks are active, or None if the GPU answers for none of them."""
        links = range(self.binding.NVML_NVLINK_MAX_LINKS)
        states = [self.try_call("nvmlDeviceGetNvLinkState", handle, link) for link in links]
        if states.count(None) == len(states):
            return None
        return states.count(1)

    def read_fabric(self, handle: object) -> dict[str, str]:
        for call, structure in FABRIC_CALLS:
            if not hasattr(self.binding, structure):
                continue

            info = getattr(self.binding, structure)()
            if self.try_call(call, handle, ctypes.byref(info)) is not None:
                return parse_fabric_info(info)
        return {}


def parse_fabric_info(info: Any) -> dict[str, str]:
    # The state is one byte in nvml.h, and pynvml reads the padding too.
    state = FABRIC_STATES.get(info.state & 0xFF, "")
    if state != "completed":
        return {"fabric": state}

    # Source: subdevice_ctrl_gpu_kernel.c in NVIDIA/open-gpu-kernel-modules.
    if info.status == NOT_SUPPORTED:
        return {"fabric": "degraded"}
    if info.status:
        return {"fabric": "failed"}

    health = FABRIC_SUMMARIES.get(getattr(info, "healthSummary", 0))
    if not health:
        health = summarize_health(getattr(info, "healthMask", 0))
    return {"fabric": state, "fabric_health": health}


def summarize_health(mask: int) -> str:
    """Sum up an older driver's NVML_GPU_FABRIC_HEALTH_MASK_*.

    A newer driver does the same itself, in nvlinkGetFabricHealthSummary.
    """

    def is_true(shift: int) -> bool:
        return (mask >> shift) & 3 == 1

    degraded_bandwidth = is_true(0)
    route_recovery = is_true(2)
    route_unhealthy = is_true(4)
    access_timeout = is_true(6)
    misconfigured = (mask >> 8) & 0xF > 1

    if route_unhealthy or access_timeout or misconfigured:
        return "unhealthy"
    if degraded_bandwidth or route_recovery:
        return "limited"
    return "healthy" if mask else ""


def may_lack_fabric_manager(gpus: list[dict[str, Any]]) -> bool:
    """Return whether several GPUs on a board have neither a fabric state nor an active link.

    Before Hopper, NVML has no state of the fabric. Fabric Manager trains the links, so without it
    none is active.
    """
    on_board = [gpu for gpu in gpus if "SXM" in gpu.get("model", "") and not gpu.get("mig")]
    is_connected = any(gpu.get("links") or gpu.get("fabric") for gpu in on_board)
    return len(on_board) > 1 and not is_connected


def may_cuda_reorder(gpus: list[dict[str, Any]]) -> bool:
    """Return whether the numbers in CUDA_VISIBLE_DEVICES may not be NVML's.

    By default CUDA numbers the fastest model first, and NVML goes by the PCI bus.
    """
    selection = os.environ.get("CUDA_VISIBLE_DEVICES", "").strip()
    has_numbers = selection[:1].isdecimal()
    has_mixed_models = len({gpu.get("model") for gpu in gpus}) > 1
    return has_numbers and has_mixed_models and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"


def start_cuda() -> tuple[Any, int | None]:
    """Return libcuda and the result of cuInit, or None twice if there is no libcuda."""
    send(step="cuInit")
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None, None
    return cuda, cuda.cuInit(0)


def read_cuda_buses() -> list[str]:
    """Return the PCI address of each GPU that CUDA sees, or none if it does not tell."""
    cuda, code = start_cuda()
    send(step="cuDeviceGetPCIBusId")
    count = ctypes.c_int()
    if code != 0 or cuda.cuDeviceGetCount(ctypes.byref(count)) != 0:
        return []

    device = ctypes.c_int()
    bus = ctypes.create_string_buffer(32)
    buses = []
    for number in range(count.value):
        if cuda.cuDeviceGet(ctypes.byref(device), number) != 0:
            return []
        if cuda.cuDeviceGetPCIBusId(bus, len(bus), device) != 0:
            return []
        buses.append(os.fsdecode(bus.value))
    return buses


def explain_load_failure(name: str) -> str:
    try:
        ctypes.CDLL(name)
    except OSError as error:
        return str(error)
    return f"{name} could not be loaded"


def report_from_libcuda() -> bool:
    """Send what libcuda knows, and return whether there is one.

    A container with the capability compute alone has no NVML, and neither has an older Jetson.
    """
    send(step="loading libcuda.so.1")
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    if refuse_stand_in(cuda):
        return True

    send(driver={"source": "libcuda", "library": find_mapped_library("libcuda")})

    version = ctypes.c_int()
    count = ctypes.c_int()
    calls = {
        "cuInit": 0,
        "cuDriverGetVersion": ctypes.byref(version),
        "cuDeviceGetCount": ctypes.byref(count),
    }
    for name, argument in calls.items():
        send(step=name)
        code = getattr(cuda, name)(argument)
        if code:
            state = "absent" if code in (CUDA_STUB_LIBRARY, CUDA_NO_DEVICE) else "error"
            send(driver={"state": state, "code": code, "detail": f"{name} returns error {code}"})
            return True

    for index in range(count.value):
        send(gpu={"index": index})
    send(driver={"state": "answered", "cuda": format_cuda_version(version.value)})
    return True


def main() -> None:
    gc.disable()  # the process is too short-lived for cycles to add up

    seconds_left = float(sys.argv[1]) - time.monotonic()
    signal.setitimer(signal.ITIMER_REAL, max(0.001, seconds_left))

    binding = load_pynvml(sys.stdin.buffer.read().decode())
    Nvml(binding).report()

    # C's exit runs the libraries' exit handlers, as a job does, and skips Python's slow teardown.
    send(step="exit")
    ctypes.CDLL(None).exit(0)


if __name__ == "__main__":
    main()
