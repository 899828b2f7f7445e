"""Counts the GPUs, or runs copies and a kernel on one, through the CUDA driver API or HIP.

Run with `-c` and a JSON request as its argument: stack, library, compilers (where hiprtc may be), gpu (null to
count) and perhaps deadline (when it ends itself, on the monotonic clock). It answers in lines of JSON, and names
each call before making it, since any may be its last.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import sys
import time
from array import array
from ctypes import (
    CDLL,
    byref,
    c_char_p,
    c_int,
    c_size_t,
    c_uint,
    c_void_p,
    create_string_buffer,
    memmove,
    memset,
)
from ctypes import addressof as address_of
from ctypes import string_at as bytes_at
from typing import Any

# result[i] = source[i] * factor + i, in 32 bits. Every driver since CUDA 6.0 compiles this version of PTX.
ENTRY = "envcheck_affine"
PTX = """
.version 4.0
.target sm_30
.address_size 64

.visible .entry envcheck_affine(.param .u64 source, .param .u64 result, .param .u32 count, .param .u32 factor)
{
    .reg .pred %p<1>;
    .reg .b32 %r<7>;
    .reg .b64 %d<3>;

    mov.u32 %r0, %ctaid.x;
    mov.u32 %r1, %ntid.x;
    mov.u32 %r2, %tid.x;
    mad.lo.u32 %r3, %r0, %r1, %r2;
    ld.param.u32 %r4, [count];
    setp.ge.u32 %p0, %r3, %r4;
    @%p0 ret;
    mul.wide.u32 %d0, %r3, 4;
    ld.param.u64 %d1, [source];
    cvta.to.global.u64 %d1, %d1;
    add.u64 %d1, %d1, %d0;
    ld.global.u32 %r5, [%d1];
    ld.param.u32 %r6, [factor];
    mad.lo.u32 %r5, %r5, %r6, %r3;
    ld.param.u64 %d2, [result];
    cvta.to.global.u64 %d2, %d2;
    add.u64 %d2, %d2, %d0;
    st.global.u32 [%d2], %r5;
    ret;
}
"""
HIP_SOURCE = """
extern "C" __global__ void envcheck_affine(const unsigned *source, unsigned *result, unsigned count, unsigned factor) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) result[i] = source[i] * factor + i;
}
"""
COUNT, BLOCK, FACTOR = 10007, 256, 40503  # the last block is only partly used
COPY_BYTES, COPIES = 32 << 20, 4
CAPABILITY = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR


class Stop(Exception):
    def __init__(self, result: str, detail: str = "", code: int | None = None) -> None:
        self.answer = {"result": result, "detail": detail, "code": code}


def say(**answer: object) -> None:
    data = b"\0\n" + json.dumps(answer).encode() + b"\n"  # the NUL is a beat for `pace`
    while data:
        data = data[os.write(int(os.environ["ENVCHECK_ANSWER_FD"]), data) :]


class Library:
    """Whatever is wider than an int is passed as a ctypes value. Device addresses are as wide as pointers."""

    def __init__(self, path: str) -> None:
        say(step="dlopen")
        try:
            self.functions = CDLL(path)
        except OSError as error:
            raise Stop("absent", str(error)) from None

    def has(self, name: str) -> bool:
        return hasattr(self.functions, name)

    def call(self, name: str, *arguments: Any) -> None:
        say(step=name.replace("_v2", ""))
        self.quietly(name, *arguments)

    def quietly(self, name: str, *arguments: Any) -> None:
        if not self.has(name):
            raise Stop("error", "the library has no such function")
        code = getattr(self.functions, name)(*arguments)
        if code:
            raise Stop("error", code=code)

    def get(self, kind: Any, name: str, *arguments: Any) -> Any:
        """What a function writes through its first argument."""
        value = kind()
        self.call(name, byref(value), *arguments)
        return value

    def text(self, name: str, device: int) -> str:
        """Only a label, so that an error here is left for the real work to meet."""
        buffer = create_string_buffer(256)
        with contextlib.suppress(Stop):
            self.call(name, buffer, len(buffer), device)
        return buffer.value.decode("utf-8", "replace")


class Cuda(Library):
    """cuda.h maps names to their `_v2`. The plain ones take 32-bit sizes and addresses."""

    prefix, count = "cu", "cuDeviceGetCount"
    allocate, to_device, to_host = "cuMemAlloc_v2", "cuMemcpyHtoD_v2", "cuMemcpyDtoH_v2"
    launch, synchronize = "cuLaunchKernel", "cuCtxSynchronize"

    def arch(self, device: int) -> str:
        return "sm_" + "".join(
            str(self.get(c_int, "cuDeviceGetAttribute", part, device).value) for part in CAPABILITY
        )

    def open(self, device: int) -> None:
        self.call("cuCtxSetCurrent", self.get(c_void_p, "cuDevicePrimaryCtxRetain", device))

    def pinned(self, size: int) -> Any:
        return self.get(c_void_p, "cuMemAllocHost_v2", c_size_t(size))

    def code(self, arch: str, compilers: list[str]) -> bytes:
        return PTX.encode()


class Hip(Library):
    prefix, count = "hip", "hipGetDeviceCount"
    allocate, to_device, to_host = "hipMalloc", "hipMemcpyHtoD", "hipMemcpyDtoH"
    launch, synchronize = "hipModuleLaunchKernel", "hipDeviceSynchronize"

    def arch(self, device: int) -> str:
        """hipDeviceProp_t changes between releases, so gcnArchName is found by its look, after the model's name."""
        properties = create_string_buffer(1 << 14)
        newer = "hipGetDevicePropertiesR0600"
        self.call(newer if self.has(newer) else "hipGetDeviceProperties", properties, device)
        found = re.search(rb"gfx[0-9a-f]{3,}(:[a-z]+[+-])*(?=\0)", properties.raw[256:])
        return found.group().decode() if found else ""

    def open(self, device: int) -> None:
        self.call("hipSetDevice", device)

    def pinned(self, size: int) -> Any:
        return self.get(c_void_p, "hipHostMalloc", c_size_t(size), 0)

    def code(self, arch: str, compilers: list[str]) -> bytes:
        reason = "no libhiprtc was found"
        for path in compilers:
            try:
                compiler = Library(path)
            except Stop as stop:
                reason = str(stop.answer["detail"])
                continue
            if compiler.has("hiprtcCreateProgram"):
                return compile_hip(compiler, arch)
        raise Stop("unable", reason)


def compile_hip(compiler: Library, arch: str) -> bytes:
    """Left to find the target itself, hiprtc opens libamdhip64.so, a link that only development packages have."""
    program, size = c_void_p(), c_size_t()
    options = [f"--gpu-architecture={arch}".encode()] if arch else []
    try:
        compiler.call(
            "hiprtcCreateProgram",
            byref(program),
            HIP_SOURCE.encode(),
            b"envcheck.hip",
            0,
            None,
            None,
        )
        compiler.call(
            "hiprtcCompileProgram", program, len(options), (c_char_p * len(options))(*options)
        )
        compiler.call("hiprtcGetCodeSize", program, byref(size))
        code = create_string_buffer(size.value)
        compiler.call("hiprtcGetCode", program, code)
    except Stop as stop:
        raise Stop(
            "unable", f"hiprtc gave error {stop.answer['code']}. {compiler_log(compiler, program)}"
        ) from None
    return code.raw


def compiler_log(compiler: Library, program: c_void_p) -> str:
    size = c_size_t()
    with contextlib.suppress(Stop):
        if program:
            compiler.quietly("hiprtcGetProgramLogSize", program, byref(size))
            log = create_string_buffer(size.value + 1)
            compiler.quietly("hiprtcGetProgramLog", program, log)
            return log.value.decode("utf-8", "replace")
    return ""


def check_copies(api: Cuda | Hip) -> None:
    """The best of a few copies each way, from pinned memory. What comes back must be what was sent."""
    size = c_size_t(COPY_BYTES)
    host, device = api.pinned(COPY_BYTES), api.get(c_void_p, api.allocate, size)
    sent = (bytes(range(1, 252)) * (COPY_BYTES // 251 + 1))[:COPY_BYTES]
    memmove(host, sent, COPY_BYTES)
    there = min(timed(api, api.to_device, device, host, size) for _ in range(COPIES))
    memset(host, 0, COPY_BYTES)
    back = min(timed(api, api.to_host, host, device, size) for _ in range(COPIES))
    say(step="the copies")
    if bytes_at(host, COPY_BYTES) != sent:
        raise Stop("wrong", f"{COPY_BYTES >> 20} MiB came back from the GPU changed")
    say(
        figures={
            "copy-to-device": COPY_BYTES / there / 1e9,
            "copy-to-host": COPY_BYTES / back / 1e9,
        }
    )


def timed(api: Cuda | Hip, copy: str, *arguments: Any) -> float:
    say(step=copy.replace("_v2", ""))
    started = time.perf_counter()
    api.quietly(copy, *arguments)
    api.quietly(api.synchronize)
    return time.perf_counter() - started


def check_kernel(api: Cuda | Hip, code: bytes) -> None:
    """The result has one value more than the kernel may write, which must stay as it was."""
    values = array("I", (index * 2654435761 % (1 << 32) for index in range(1, COUNT + 2)))
    expected = [
        (value * FACTOR + index) % (1 << 32) for index, value in enumerate(values[:COUNT])
    ] + [values[COUNT]]
    host, size = c_void_p(values.buffer_info()[0]), c_size_t(len(values) * values.itemsize)
    source, result = (api.get(c_void_p, api.allocate, size) for _ in range(2))
    for buffer in (source, result):
        api.call(api.to_device, buffer, host, size)
    module = api.get(c_void_p, api.prefix + "ModuleLoadData", code)
    function = api.get(c_void_p, api.prefix + "ModuleGetFunction", module, ENTRY.encode())
    arguments = (source, result, c_uint(COUNT), c_uint(FACTOR))
    pointers = (c_void_p * len(arguments))(*map(address_of, arguments))
    api.call(api.launch, function, -(-COUNT // BLOCK), 1, 1, BLOCK, 1, 1, 0, None, pointers, None)
    api.call(api.synchronize)
    api.call(api.to_host, host, result, size)
    say(step="the kernel")
    wrong = [index for index, value in enumerate(values) if value != expected[index]]
    if wrong:
        first = wrong[0]
        raise Stop(
            "wrong",
            f"value {first} is {values[first]}, not {expected[first]} ({len(wrong)} of {COUNT} differ)",
        )


def run(request: dict[str, Any]) -> None:
    if "deadline" in request:
        signal.setitimer(signal.ITIMER_REAL, max(0.001, request["deadline"] - time.monotonic()))
    api = Cuda(request["library"]) if request["stack"] == "cuda" else Hip(request["library"])
    api.call(api.prefix + "Init", 0)
    if request["gpu"] is None:
        say(count=api.get(c_int, api.count).value)
        return
    device = api.get(c_int, api.prefix + "DeviceGet", request["gpu"]).value
    say(
        model=api.text(api.prefix + "DeviceGetName", device),
        bus=api.text(api.prefix + "DeviceGetPCIBusId", device),
    )
    arch = api.arch(device)
    say(arch=arch)
    api.open(device)
    check_copies(api)
    check_kernel(api, api.code(arch, request["compilers"]))


def main() -> None:
    try:
        run(json.loads(sys.argv[1]))
        say(result="ok", step="exit")
        return  # the libraries' exit handlers run, as they do in a job
    except Stop as stop:
        say(**stop.answer)
    except Exception as error:
        say(result="unable", detail=f"{type(error).__name__}: {error}")
    os._exit(0)  # the fault is known, and a sick driver's exit handlers may hang


if __name__ == "__main__":
    main()
