"""Counts the GPUs, or runs copies and a kernel on one, through the CUDA driver API or HIP.

Run it with `-c`, and with a JSON request as its argument:

- stack: cuda or rocm
- library: the driver or the runtime to load
- compilers: the libraries that may hold hiprtc
- gpu: its index, or null to count the GPUs
- deadline (optional): when this process ends itself, on the monotonic clock

It answers in lines of JSON, and reports each call before it makes it, since any may be its last.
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
    addressof,
    byref,
    c_char_p,
    c_int,
    c_size_t,
    c_uint,
    c_void_p,
    create_string_buffer,
    memmove,
    memset,
    string_at,
)
from typing import Any

# The kernel computes result[i] = source[i] * factor + i, in 32 bits.
KERNEL_NAME = "envcheck_affine"
# Every driver since CUDA 6.0 compiles this version of PTX.
PTX = """
.version 4.0
.target sm_30
.address_size 64

.visible .entry envcheck_affine(.param .u64 source, .param .u64 result, \
.param .u32 count, .param .u32 factor)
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
extern "C" __global__ void envcheck_affine(const unsigned *source, unsigned *result, \
unsigned count, unsigned factor) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) result[i] = source[i] * factor + i;
}
"""
VALUE_COUNT = 10007  # so that the last block is only partly used
BLOCK_SIZE = 256
FACTOR = 40503
INPUT_MULTIPLIER = 2654435761  # spreads the inputs over all 32 bits
UINT32_RANGE = 1 << 32

COPY_BYTES = 32 << 20
COPY_ROUNDS = 4
COPY_PATTERN = bytes(range(1, 252))  # it has no zero, and its length is prime

CAPABILITY_ATTRIBUTES = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR
NAME_BYTES = 256  # of a GPU's name, with which hipDeviceProp_t begins
HIP_PROPERTIES_BYTES = 1 << 14  # enough for the hipDeviceProp_t of any release
GFX_TARGET = rb"gfx[0-9a-f]{3,}(:[a-z]+[+-])*(?=\0)"  # such as gfx90a:sramecc+:xnack-

HEARTBEAT = b"\0\n"  # the parent's HangDetector counts the NULs


class Stop(Exception):
    """Ends the probe with a result other than "ok"."""

    def __init__(self, result: str, detail: str = "", code: int | None = None) -> None:
        self.result = result
        self.detail = detail
        self.code = code


def say(**answer: object) -> None:
    descriptor = int(os.environ["ENVCHECK_ANSWER_FD"])
    data = HEARTBEAT + json.dumps(answer).encode() + b"\n"
    while data:
        written = os.write(descriptor, data)
        data = data[written:]


def report_call(name: str) -> None:
    say(step=name.replace("_v2", ""))


class Library:
    """A vendor's library, whose functions return an error code.

    Pass whatever is wider than an int as a ctypes value. Device addresses are as wide as pointers.
    """

    def __init__(self, path: str) -> None:
        say(step="dlopen")
        try:
            self.functions = CDLL(path)
        except OSError as error:
            raise Stop("absent", str(error)) from None

    def has_function(self, name: str) -> bool:
        return hasattr(self.functions, name)

    def call(self, name: str, *arguments: Any) -> None:
        report_call(name)
        self.call_quietly(name, *arguments)

    def call_quietly(self, name: str, *arguments: Any) -> None:
        if not self.has_function(name):
            raise Stop("error", "the library has no such function")

        code = getattr(self.functions, name)(*arguments)
        if code:
            raise Stop("error", code=code)

    def get(self, value_type: Any, name: str, *arguments: Any) -> Any:
        """Return the value that a function writes through its first argument."""
        value = value_type()
        self.call(name, byref(value), *arguments)
        return value

    def get_label(self, name: str, device: int) -> str:
        """Return a text that describes a GPU. An error is left for the real work to meet."""
        buffer = create_string_buffer(NAME_BYTES)
        with contextlib.suppress(Stop):
            self.call(name, buffer, len(buffer), device)
        return buffer.value.decode("utf-8", "replace")


class Cuda(Library):
    """The CUDA driver API."""

    prefix = "cu"
    count_devices = "cuDeviceGetCount"
    launch = "cuLaunchKernel"
    synchronize = "cuCtxSynchronize"

    # cuda.h maps these names to their `_v2`. The plain ones take 32-bit sizes and addresses.
    allocate = "cuMemAlloc_v2"
    copy_to_device = "cuMemcpyHtoD_v2"
    copy_to_host = "cuMemcpyDtoH_v2"

    def __init__(self, path: str) -> None:
        super().__init__(path)

        # If the stand-in is preloaded, the job gets it whichever file this is.
        if self.has_function("envcheck_stand_in") or hasattr(CDLL(None), "envcheck_stand_in"):
            report_call("cuInit")
            raise Stop("error", "libcuda is envcheck's stand-in, which only pretends to have a GPU")

    def read_arch(self, device: int) -> str:
        major, minor = (
            self.get(c_int, "cuDeviceGetAttribute", attribute, device)
            for attribute in CAPABILITY_ATTRIBUTES
        )
        return f"sm_{major.value}{minor.value}"

    def select_device(self, device: int) -> None:
        context = self.get(c_void_p, "cuDevicePrimaryCtxRetain", device)
        self.call("cuCtxSetCurrent", context)

    def allocate_pinned(self, size: int) -> Any:
        return self.get(c_void_p, "cuMemAllocHost_v2", c_size_t(size))

    def code(self, arch: str, compilers: list[str]) -> bytes:
        """Return the kernel's PTX, which the driver compiles itself."""
        return PTX.encode()


class Hip(Library):
    """The HIP runtime."""

    prefix = "hip"
    count_devices = "hipGetDeviceCount"
    launch = "hipModuleLaunchKernel"
    synchronize = "hipDeviceSynchronize"

    allocate = "hipMalloc"
    copy_to_device = "hipMemcpyHtoD"
    copy_to_host = "hipMemcpyDtoH"

    def read_arch(self, device: int) -> str:
        function = "hipGetDevicePropertiesR0600"
        if not self.has_function(function):
            function = "hipGetDeviceProperties"

        properties = create_string_buffer(HIP_PROPERTIES_BYTES)
        self.call(function, properties, device)

        # The layout changes between releases, so gcnArchName is searched for, after the GPU's name.
        match = re.search(GFX_TARGET, properties.raw[NAME_BYTES:])
        return match.group().decode() if match else ""

    def select_device(self, device: int) -> None:
        self.call("hipSetDevice", device)

    def allocate_pinned(self, size: int) -> Any:
        return self.get(c_void_p, "hipHostMalloc", c_size_t(size), 0)

    def code(self, arch: str, compilers: list[str]) -> bytes:
        """Return the kernel, compiled by the first of `compilers` that loads and holds hiprtc."""
        reason = "no libhiprtc was found"
        for path in compilers:
            try:
                compiler = Library(path)
            except Stop as stop:
                reason = stop.detail
                continue

            if compiler.has_function("hiprtcCreateProgram"):
                return compile_hip(compiler, arch)

        raise Stop("unable", reason)


def compile_hip(compiler: Library, arch: str) -> bytes:
    # Left to find the target itself, hiprtc opens libamdhip64.so, a link that only development
    # packages have.
    options = [f"--gpu-architecture={arch}".encode()] if arch else []
    option_array = (c_char_p * len(options))(*options)

    source = (HIP_SOURCE.encode(), b"envcheck.hip")
    no_headers = (0, None, None)
    program = c_void_p()
    size = c_size_t()

    try:
        compiler.call("hiprtcCreateProgram", byref(program), *source, *no_headers)
        compiler.call("hiprtcCompileProgram", program, len(options), option_array)
        compiler.call("hiprtcGetCodeSize", program, byref(size))
        code = create_string_buffer(size.value)
        compiler.call("hiprtcGetCode", program, code)
    except Stop as stop:
        log = read_compiler_log(compiler, program)
        raise Stop("unable", f"hiprtc gave error {stop.code}. {log}") from None
    return code.raw


def read_compiler_log(compiler: Library, program: c_void_p) -> str:
    if not program:
        return ""

    size = c_size_t()
    try:
        compiler.call_quietly("hiprtcGetProgramLogSize", program, byref(size))
        log = create_string_buffer(size.value + 1)
        compiler.call_quietly("hiprtcGetProgramLog", program, log)
    except Stop:
        return ""
    return log.value.decode("utf-8", "replace")


def check_copies(api: Cuda | Hip) -> None:
    """Copy pinned memory to the GPU and back, check it, and report the bandwidth each way."""
    host = api.allocate_pinned(COPY_BYTES)
    device = api.get(c_void_p, api.allocate, c_size_t(COPY_BYTES))
    sent = (COPY_PATTERN * (COPY_BYTES // len(COPY_PATTERN) + 1))[:COPY_BYTES]

    memmove(host, sent, COPY_BYTES)
    seconds_to_device = time_copy(api, api.copy_to_device, destination=device, source=host)
    memset(host, 0, COPY_BYTES)
    seconds_to_host = time_copy(api, api.copy_to_host, destination=host, source=device)

    say(step="the copies")
    if string_at(host, COPY_BYTES) != sent:
        raise Stop(
            "wrong", f"{COPY_BYTES >> 20} MiB were corrupted when copied to the GPU and back"
        )

    bandwidths = {
        "copy-to-device": COPY_BYTES / seconds_to_device / 1e9,
        "copy-to-host": COPY_BYTES / seconds_to_host / 1e9,
    }
    say(figures=bandwidths)


def time_copy(api: Cuda | Hip, function: str, destination: Any, source: Any) -> float:
    """Return the seconds that the fastest of a few copies took."""
    size = c_size_t(COPY_BYTES)
    durations = []

    for _ in range(COPY_ROUNDS):
        report_call(function)
        started = time.perf_counter()
        api.call_quietly(function, destination, source, size)
        api.call_quietly(api.synchronize)
        durations.append(time.perf_counter() - started)

    return min(durations)


def check_kernel(api: Cuda | Hip, code: bytes) -> None:
    """Run the kernel, and check the values that it computes."""
    # There is one value more than the kernel may write, and it must stay as it was.
    inputs = [index * INPUT_MULTIPLIER % UINT32_RANGE for index in range(1, VALUE_COUNT + 2)]
    expected = list(inputs)
    for index in range(VALUE_COUNT):
        expected[index] = (inputs[index] * FACTOR + index) % UINT32_RANGE

    actual = run_kernel(api, code, inputs)

    say(step="the kernel")
    wrong = [index for index, value in enumerate(actual) if value != expected[index]]
    if wrong:
        first = wrong[0]
        raise Stop(
            "wrong",
            f"value {first} is {actual[first]}, not {expected[first]} "
            f"({len(wrong)} of {VALUE_COUNT} differ)",
        )


def run_kernel(api: Cuda | Hip, code: bytes, inputs: list[int]) -> list[int]:
    """Return the kernel's result buffer, which starts as a copy of the inputs."""
    values = array("I", inputs)
    host = c_void_p(values.buffer_info()[0])
    size = c_size_t(len(values) * values.itemsize)

    source = api.get(c_void_p, api.allocate, size)
    result = api.get(c_void_p, api.allocate, size)
    api.call(api.copy_to_device, source, host, size)
    api.call(api.copy_to_device, result, host, size)

    module = api.get(c_void_p, api.prefix + "ModuleLoadData", code)
    function = api.get(c_void_p, api.prefix + "ModuleGetFunction", module, KERNEL_NAME.encode())

    arguments = (source, result, c_uint(VALUE_COUNT), c_uint(FACTOR))
    pointers = (c_void_p * len(arguments))(*map(addressof, arguments))
    grid = ((VALUE_COUNT + BLOCK_SIZE - 1) // BLOCK_SIZE, 1, 1)
    block = (BLOCK_SIZE, 1, 1)
    shared_bytes = 0
    stream = extra = None
    launch_arguments = (function, *grid, *block, shared_bytes, stream, pointers, extra)

    api.call(api.launch, *launch_arguments)
    api.call(api.synchronize)
    api.call(api.copy_to_host, host, result, size)
    return values.tolist()


def run_request(request: dict[str, Any]) -> None:
    if "deadline" in request:
        seconds_left = request["deadline"] - time.monotonic()
        signal.setitimer(signal.ITIMER_REAL, max(0.001, seconds_left))  # 0 would turn it off

    api = Cuda(request["library"]) if request["stack"] == "cuda" else Hip(request["library"])
    api.call(api.prefix + "Init", 0)
    if request["gpu"] is None:
        say(count=api.get(c_int, api.count_devices).value)
        return

    device = api.get(c_int, api.prefix + "DeviceGet", request["gpu"]).value
    model = api.get_label(api.prefix + "DeviceGetName", device)
    bus = api.get_label(api.prefix + "DeviceGetPCIBusId", device)
    say(model=model, bus=bus)

    arch = api.read_arch(device)
    say(arch=arch)

    api.select_device(device)
    check_copies(api)
    check_kernel(api, api.code(arch, request["compilers"]))


def main() -> None:
    try:
        run_request(json.loads(sys.argv[1]))
        say(result="ok", step="exit")
        return  # the libraries' exit handlers run, as they do in a job
    except Stop as stop:
        say(result=stop.result, detail=stop.detail, code=stop.code)
    except Exception as error:
        say(result="unable", detail=f"{type(error).__name__}: {error}")

    os._exit(0)  # the fault is known, and a faulty driver's exit handlers may hang


if __name__ == "__main__":
    main()
