"""Asks NVIDIA's driver about its GPUs, and opens no context. Runs as `python -c`, with pynvml's source on stdin.

Each line of the answer is a JSON object: `step` before a call, `driver` and `gpu` with fields of those records.
The argument is the time, on the monotonic clock, at which the process ends itself.
A second one, `libcuda`, lets it ask that library where there is no NVML.
"""

from __future__ import annotations

import ctypes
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
NOT_SUPPORTED, NO_PERMISSION, NO_LIBRARY, NO_FUNCTION = 3, 4, 12, 13
NO_ANSWER = (
    2,
    NOT_SUPPORTED,
    NO_PERMISSION,
    6,
    NO_FUNCTION,
    21,
    22,
    25,
    26,
)  # what healthy GPUs say too
UNUSABLE = (15, 16)  # lost, and in need of a reset
ABSENT = (6, 9, NO_LIBRARY, 28)
CUDA_ABSENT = (34, 100)  # CUresult: a stub, and no device
FABRIC_STATES = {1: "not started", 2: "in progress", 3: "completed"}
FABRIC_SUMMARIES = {1: "healthy", 2: "unhealthy", 3: "limited"}
RECOVERY_ACTION_FIELD = (
    230  # NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, which older releases of pynvml do not name
)
CUDA_NOT_READY = 802
# From the newest, which tells the most. A driver refuses a version of the structure that it does not know.
FABRIC_CALLS = (
    ("nvmlDeviceGetGpuFabricInfoV", "c_nvmlGpuFabricInfo_v3_t"),
    ("nvmlDeviceGetGpuFabricInfoV", "c_nvmlGpuFabricInfoV_t"),
    ("nvmlDeviceGetGpuFabricInfo", "c_nvmlGpuFabricInfo_t"),
)

# All of pynvml that is used below. What is not named here, or reached from here, is not compiled.
USED = """NVMLError nvmlInit nvmlSystemGetDriverVersion nvmlSystemGetCudaDriverVersion nvmlSystemGetCudaDriverVersion_v2
nvmlDeviceGetCount nvmlDeviceGetHandleByIndex nvmlDeviceGetName nvmlDeviceGetUUID nvmlDeviceGetPciInfo
nvmlDeviceGetMemoryInfo nvmlDeviceGetTotalEccErrors nvmlDeviceGetRemappedRows nvmlDeviceGetMigMode
nvmlDeviceGetMaxMigDeviceCount nvmlDeviceGetMigDeviceHandleByIndex nvmlDeviceGetNvLinkState nvmlDeviceGetGpuFabricInfo
nvmlDeviceGetGpuFabricInfoV c_nvmlGpuFabricInfo_t c_nvmlGpuFabricInfoV_t NVML_NVLINK_MAX_LINKS
NVML_MEMORY_ERROR_TYPE_UNCORRECTED NVML_VOLATILE_ECC c_nvmlGpuFabricInfo_v3_t nvmlDeviceGetFieldValues
nvmlDeviceGetRetiredPagesPendingStatus"""
# A statement at the top level, with the name that it defines. Error classes are made by listing NVML_ERROR_*.
_STATEMENT = re.compile(
    r"^((?:@.*\n)*(?:(?:def|class|from \S+ import) (\w+)(?![\w,])|(?!NVML_ERROR_)(\w+)[ \t]*=|[^\s#])"
    r".*\n(?:[ \t#)\]}].*\n|\n)*)",
    re.M,
)


def say(**line: object) -> None:
    os.write(int(os.environ["ENVCHECK_ANSWER_FD"]), json.dumps(line).encode() + b"\n")


def reachable(source: str) -> str:
    """The statements of pynvml that USED needs. Compiling all of it takes 0.1 s and 20 MB, on every check."""
    statements = _STATEMENT.findall(source + "\n")
    by_name: dict[str, list[str]] = {}
    for text, defined, assigned in statements:
        by_name.setdefault(defined or assigned, []).append(text)
    pending = [USED, *by_name.pop("", ())]
    while pending:
        for name in by_name.keys() & re.findall(r"\w+", pending.pop()):
            pending += by_name.pop(name)
    return "".join(
        text for text, defined, assigned in statements if (defined or assigned) not in by_name
    )


def load(source: str) -> Any:
    module = sys.modules["pynvml"] = ModuleType("pynvml")
    try:
        exec(reachable(source), vars(module))
    except Exception:  # a release that is laid out differently
        exec(source, vars(module))
    return module


def release(code: int) -> str:
    return f"{code // 1000}.{code % 1000 // 10}"


def mapped(stem: str) -> str:
    try:
        with open("/proc/self/maps", errors="replace") as maps:
            return next((line[line.index("/") : -1] for line in maps if f"/{stem}.so" in line), "")
    except OSError:
        return ""


class Nvml:
    def __init__(self, binding: Any) -> None:
        self.binding = binding
        self.doubts: list[str] = []
        self.step = ""

    def call(self, name: str, *arguments: object) -> Any:
        if name != self.step:
            self.step = name
            say(step=name)
        answer = getattr(self.binding, name)(*arguments)
        return answer.decode("utf-8", "replace") if isinstance(answer, bytes) else answer

    def ask(self, name: str, *arguments: object) -> Any:
        """None where a GPU, a driver or a user has no answer to this."""
        try:
            return self.call(name, *arguments)
        except self.binding.NVMLError as error:
            if error.value in UNUSABLE:
                raise
            self.doubts += [] if error.value in NO_ANSWER else [self.explain(error)]
        except UnicodeDecodeError:  # some drivers under WSL garble the model's name
            pass
        return None

    def explain(self, error: Any) -> str:
        names = (
            name
            for name, value in vars(self.binding).items()
            if "NVML_ERROR_" in name and value == error.value
        )
        return f"{self.step} gives error {error.value} ({next(names, 'not a known one')})"

    def report(self) -> None:
        try:
            self.call("nvmlInit")
            say(
                driver={
                    "version": self.driver_version(),
                    "cuda": self.cuda(),
                    "library": mapped("libnvidia-ml"),
                }
            )

            gpus = list(filter(None, map(self.read_gpu, range(self.call("nvmlDeviceGetCount")))))
            if may_lack_fabric_manager(gpus) and start_cuda()[1] == CUDA_NOT_READY:
                gpus = [{**gpu, "fabric": "not started"} for gpu in gpus]
            for gpu in gpus:
                say(gpu=gpu)

            if cuda_may_reorder(gpus):
                say(driver={"cuda_buses": read_cuda_buses()})
            say(driver={"state": "answered"})
        except self.binding.NVMLError as error:
            state, detail = "absent" if error.value in ABSENT else "error", self.explain(error)
            if error.value == NO_LIBRARY:
                if "libcuda" in sys.argv[2:] and report_libcuda():
                    return
                detail = why_not_loaded("libnvidia-ml.so.1")
            say(
                driver={
                    "state": state,
                    "code": error.value,
                    "detail": detail,
                    "library": mapped("libnvidia-ml"),
                }
            )

    def driver_version(self) -> str:
        try:
            return str(self.call("nvmlSystemGetDriverVersion"))
        except self.binding.NVMLError as error:
            if error.value in NO_ANSWER:  # as under JetPack 6.0
                return ""
            raise

    def cuda(self) -> str:
        """The second version of the call asks the libcuda that loads, which may be a forward-compatibility one."""
        try:
            return release(self.call("nvmlSystemGetCudaDriverVersion_v2"))
        except self.binding.NVMLError as error:
            if error.value == NO_LIBRARY:
                return "none"
        code = self.ask("nvmlSystemGetCudaDriverVersion")
        return release(code) if code else ""

    def read_gpu(self, index: int) -> dict[str, Any] | None:
        self.doubts, self.step = [], ""
        gpu: dict[str, Any] = {"index": index}
        try:
            handle = self.call("nvmlDeviceGetHandleByIndex", index)
            gpu["uuid"] = self.ask("nvmlDeviceGetUUID", handle) or ""
            gpu["model"] = self.ask("nvmlDeviceGetName", handle) or ""
            gpu["bus"] = os.fsdecode(getattr(self.ask("nvmlDeviceGetPciInfo", handle), "busId", ""))
            gpu.update(self.memory(handle))
            gpu.update(self.mig(handle))
            gpu["links"] = self.links(handle)
            gpu.update(self.fabric(handle))
            gpu["recovery"] = self.recovery_action(handle)
        except self.binding.NVMLError as error:
            if error.value == NO_PERMISSION:  # counted, and someone else's
                return None
            gpu["error"] = self.explain(error)
        return {**gpu, "doubts": sorted(set(self.doubts))}

    def memory(self, handle: object) -> dict[str, object]:
        total = getattr(self.ask("nvmlDeviceGetMemoryInfo", handle), "total", None)
        kind = self.binding.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, self.binding.NVML_VOLATILE_ECC
        ecc = self.ask("nvmlDeviceGetTotalEccErrors", handle, *kind)
        _, _, pending, failed = self.ask("nvmlDeviceGetRemappedRows", handle) or (0, 0, 0, 0)
        return {
            "memory": total,
            "ecc": ecc,
            "remapping": "failed" if failed else "pending" if pending else "",
            "retirement_pending": bool(self.ask("nvmlDeviceGetRetiredPagesPendingStatus", handle)),
        }

    def recovery_action(self, handle: object) -> int:
        """Each field has a status of its own, which is an error on a driver that is too old for it."""
        fields = self.ask("nvmlDeviceGetFieldValues", handle, [RECOVERY_ACTION_FIELD])
        if fields is None:
            return 0
        if fields[0].nvmlReturn in UNUSABLE:
            raise self.binding.NVMLError(fields[0].nvmlReturn)
        return 0 if fields[0].nvmlReturn else int(fields[0].value.uiVal)

    def mig(self, handle: object) -> dict[str, object]:
        if not (self.ask("nvmlDeviceGetMigMode", handle) or [0])[0]:
            return {}
        slots = range(self.ask("nvmlDeviceGetMaxMigDeviceCount", handle) or 0)
        handles = filter(
            None, [self.ask("nvmlDeviceGetMigDeviceHandleByIndex", handle, slot) for slot in slots]
        )
        return {
            "mig": True,
            "instances": [self.ask("nvmlDeviceGetUUID", each) or "" for each in handles],
        }

    def links(self, handle: object) -> int | None:
        numbers = range(self.binding.NVML_NVLINK_MAX_LINKS)
        states = [self.ask("nvmlDeviceGetNvLinkState", handle, link) for link in numbers]
        return states.count(1) if any(state is not None for state in states) else None

    def fabric(self, handle: object) -> dict[str, str]:
        for call, structure in FABRIC_CALLS:
            if not hasattr(self.binding, structure):
                continue
            info = getattr(self.binding, structure)()
            if self.ask(call, handle, ctypes.byref(info)) is not None:
                return read_fabric(info)
        return {}


def read_fabric(info: Any) -> dict[str, str]:
    state = FABRIC_STATES.get(
        info.state & 0xFF, ""
    )  # one byte in nvml.h; pynvml reads the padding too
    if state != "completed":
        return {"fabric": state}
    if info.status:
        # subdevice_ctrl_gpu_kernel.c in NVIDIA/open-gpu-kernel-modules gives NOT_SUPPORTED for a degraded GPU.
        return {"fabric": "degraded" if info.status == NOT_SUPPORTED else "failed"}

    summary = FABRIC_SUMMARIES.get(getattr(info, "healthSummary", 0))
    return {
        "fabric": state,
        "fabric_health": summary or summarize_health(getattr(info, "healthMask", 0)),
    }


def summarize_health(mask: int) -> str:
    """Sum up NVML_GPU_FABRIC_HEALTH_MASK_* for an older driver, as nvlinkGetFabricHealthSummary does in a newer one."""
    degraded_bandwidth, route_recovery, route_unhealthy, access_timeout = (
        mask >> shift & 3 == 1 for shift in (0, 2, 4, 6)
    )
    misconfigured = mask >> 8 & 0xF > 1

    if route_unhealthy or access_timeout or misconfigured:
        return "unhealthy"
    if degraded_bandwidth or route_recovery:
        return "limited"
    return "healthy" if mask else ""


def may_lack_fabric_manager(gpus: list[dict[str, Any]]) -> bool:
    """Before Hopper, NVML has no state of the fabric. Fabric Manager trains the links, so without it none is active."""
    on_board = [gpu for gpu in gpus if "SXM" in gpu.get("model", "") and not gpu.get("mig")]
    return len(on_board) > 1 and not any(gpu.get("links") or gpu.get("fabric") for gpu in on_board)


def cuda_may_reorder(gpus: list[dict[str, Any]]) -> bool:
    """By default CUDA numbers the fastest model first, and NVML goes by the PCI bus."""
    has_numbers = os.environ.get("CUDA_VISIBLE_DEVICES", "").strip()[:1].isdecimal()
    is_mixed = len({gpu.get("model") for gpu in gpus}) > 1
    return has_numbers and is_mixed and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"


def start_cuda() -> tuple[Any, int | None]:
    """Return libcuda and the result of cuInit, or None twice if there is no libcuda."""
    say(step="cuInit")
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None, None
    return cuda, cuda.cuInit(0)


def read_cuda_buses() -> list[str]:
    """Return the PCI address of each GPU that CUDA sees, or none if it does not tell."""
    cuda, code = start_cuda()
    count, device, bus = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(32)
    say(step="cuDeviceGetPCIBusId")
    if code != 0 or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return []

    buses = []
    for number in range(count.value):
        if cuda.cuDeviceGet(ctypes.byref(device), number) or cuda.cuDeviceGetPCIBusId(
            bus, len(bus), device
        ):
            return []
        buses.append(os.fsdecode(bus.value))
    return buses


def why_not_loaded(name: str) -> str:
    try:
        ctypes.CDLL(name)
    except OSError as error:
        return str(error)
    return f"{name} could not be loaded"


def report_libcuda() -> bool:
    """A container with the capability compute alone has no NVML, and neither has an older Jetson."""
    say(step="loading libcuda.so.1")
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    say(driver={"source": "libcuda", "library": mapped("libcuda")})
    version, count = ctypes.c_int(), ctypes.c_int()
    calls = {
        "cuInit": 0,
        "cuDriverGetVersion": ctypes.byref(version),
        "cuDeviceGetCount": ctypes.byref(count),
    }
    for name, argument in calls.items():
        say(step=name)
        code = getattr(cuda, name)(argument)
        if code:
            state = "absent" if code in CUDA_ABSENT else "error"
            say(driver={"state": state, "code": code, "detail": f"{name} gives error {code}"})
            return True
    for index in range(count.value):
        say(gpu={"index": index})
    say(driver={"state": "answered", "cuda": release(version.value)})
    return True


if __name__ == "__main__":
    signal.setitimer(signal.ITIMER_REAL, max(0.001, float(sys.argv[1]) - time.monotonic()))
    Nvml(load(sys.stdin.buffer.read().decode())).report()
    say(step="exit")
    ctypes.CDLL(None).exit(
        0
    )  # runs the libraries' exit handlers, as a job does, and skips Python's slow teardown
