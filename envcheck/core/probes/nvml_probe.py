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
NO_ANSWER = (2, NOT_SUPPORTED, NO_PERMISSION, 6, NO_FUNCTION, 21, 22, 25, 26)  # what healthy GPUs say too
UNUSABLE = (15, 16)  # lost, and in need of a reset
ABSENT = (6, 9, NO_LIBRARY, 28)
CUDA_ABSENT = (34, 100)  # CUresult: a stub, and no device
FABRIC_STATES = {1: "not started", 2: "in progress", 3: "completed"}

# All of pynvml that is used below. What is not named here, or reached from here, is not compiled.
USED = """NVMLError nvmlInit nvmlSystemGetDriverVersion nvmlSystemGetCudaDriverVersion nvmlSystemGetCudaDriverVersion_v2
nvmlDeviceGetCount nvmlDeviceGetHandleByIndex nvmlDeviceGetName nvmlDeviceGetUUID nvmlDeviceGetPciInfo
nvmlDeviceGetMemoryInfo nvmlDeviceGetTotalEccErrors nvmlDeviceGetRemappedRows nvmlDeviceGetMigMode
nvmlDeviceGetMaxMigDeviceCount nvmlDeviceGetMigDeviceHandleByIndex nvmlDeviceGetNvLinkState nvmlDeviceGetGpuFabricInfo
nvmlDeviceGetGpuFabricInfoV c_nvmlGpuFabricInfo_t c_nvmlGpuFabricInfoV_t NVML_NVLINK_MAX_LINKS
NVML_MEMORY_ERROR_TYPE_UNCORRECTED NVML_VOLATILE_ECC"""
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
    return "".join(text for text, defined, assigned in statements if (defined or assigned) not in by_name)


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
        names = (name for name, value in vars(self.binding).items() if "NVML_ERROR_" in name and value == error.value)
        return f"{self.step} gives error {error.value} ({next(names, 'not a known one')})"

    def report(self) -> None:
        try:
            self.call("nvmlInit")
            version = self.call("nvmlSystemGetDriverVersion")
            say(driver={"version": version, "cuda": self.cuda(), "library": mapped("libnvidia-ml")})
            for index in range(self.call("nvmlDeviceGetCount")):
                self.report_gpu(index)
            say(driver={"state": "answered"})
        except self.binding.NVMLError as error:
            state, detail = "absent" if error.value in ABSENT else "error", self.explain(error)
            if error.value == NO_LIBRARY:
                if "libcuda" in sys.argv[2:] and report_libcuda():
                    return
                detail = why_not_loaded("libnvidia-ml.so.1")
            say(driver={"state": state, "code": error.value, "detail": detail, "library": mapped("libnvidia-ml")})

    def cuda(self) -> str:
        """The second version of the call asks the libcuda that loads, which may be a forward-compatibility one."""
        try:
            return release(self.call("nvmlSystemGetCudaDriverVersion_v2"))
        except self.binding.NVMLError as error:
            if error.value == NO_LIBRARY:
                return "none"
        code = self.ask("nvmlSystemGetCudaDriverVersion")
        return release(code) if code else ""

    def report_gpu(self, index: int) -> None:
        self.doubts, self.step = [], ""
        gpu: dict[str, Any] = {"index": index}
        try:
            handle = self.call("nvmlDeviceGetHandleByIndex", index)
            gpu["uuid"] = self.ask("nvmlDeviceGetUUID", handle) or ""
            gpu["model"] = self.ask("nvmlDeviceGetName", handle) or ""
            gpu["bus"] = os.fsdecode(getattr(self.ask("nvmlDeviceGetPciInfo", handle), "busId", ""))
            gpu.update(self.memory(handle), **self.mig(handle), links=self.links(handle), fabric=self.fabric(handle))
        except self.binding.NVMLError as error:
            if error.value == NO_PERMISSION:  # counted, and someone else's
                return
            gpu["error"] = self.explain(error)
        say(gpu={**gpu, "doubts": sorted(set(self.doubts))})

    def memory(self, handle: object) -> dict[str, object]:
        total = getattr(self.ask("nvmlDeviceGetMemoryInfo", handle), "total", None)
        kind = self.binding.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, self.binding.NVML_VOLATILE_ECC
        ecc = self.ask("nvmlDeviceGetTotalEccErrors", handle, *kind)
        _, _, pending, failed = self.ask("nvmlDeviceGetRemappedRows", handle) or (0, 0, 0, 0)
        return {"memory": total, "ecc": ecc, "remapping": "failed" if failed else "pending" if pending else ""}

    def mig(self, handle: object) -> dict[str, object]:
        if not (self.ask("nvmlDeviceGetMigMode", handle) or [0])[0]:
            return {}
        slots = range(self.ask("nvmlDeviceGetMaxMigDeviceCount", handle) or 0)
        handles = filter(None, [self.ask("nvmlDeviceGetMigDeviceHandleByIndex", handle, slot) for slot in slots])
        return {"mig": True, "instances": [self.ask("nvmlDeviceGetUUID", each) or "" for each in handles]}

    def links(self, handle: object) -> int | None:
        numbers = range(self.binding.NVML_NVLINK_MAX_LINKS)
        states = [self.ask("nvmlDeviceGetNvLinkState", handle, link) for link in numbers]
        return states.count(1) if any(state is not None for state in states) else None

    def fabric(self, handle: object) -> str:
        """The older call comes first: the newer takes a version of its structure that the driver may not know."""
        for name in ("GpuFabricInfo", "GpuFabricInfoV"):
            structure = getattr(self.binding, f"c_nvml{name}_t", None)
            info = structure() if structure else None
            if info is not None and self.ask("nvmlDeviceGet" + name, handle, ctypes.byref(info)) is not None:
                state = FABRIC_STATES.get(info.state & 0xFF, "")  # one byte in nvml.h; pynvml reads the padding too
                if state == "completed" and info.status:
                    return "" if info.status == NOT_SUPPORTED else "failed"
                return state
        return ""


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
    calls = {"cuInit": 0, "cuDriverGetVersion": ctypes.byref(version), "cuDeviceGetCount": ctypes.byref(count)}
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
    os._exit(0)  # the driver's handlers at exit can only add a hang
