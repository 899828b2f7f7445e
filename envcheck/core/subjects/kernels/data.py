"""What the error codes of CUDA and HIP mean, and what to do about each.

CUDA's driver and runtime APIs share these numbers; 35 and 36 are the runtime's alone.

Sources: cuda.h of CUDA 12.4, and the names and texts that libcudart 12.1, libcuda 575.57.08 and libamdhip64 6.3.3
give for each code. Read on 2026-12-25.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from envcheck.core.kinds import Stack


class GpuError(NamedTuple):
    stack: Stack  # cuda or rocm
    code: int
    names: tuple[str, ...]  # the driver's first
    text: str  # as the vendor's library words it
    cause: str  # a sentence
    fix: str
    also: str = ""  # a pattern for how frameworks word it

    @property
    def label(self) -> str:
        return f"error {self.code} ({self.names[0]})"


def _cuda(
    code: int, driver: str, runtime: str, text: str, cause: str, fix: str, also: str = ""
) -> GpuError:
    names = (f"CUDA_ERROR_{driver}",) * bool(driver) + (f"cudaError{runtime}",)
    return GpuError("cuda", code, names, text, cause, fix, also)


def _hip(code: int, name: str, text: str, cause: str, fix: str, also: str = "") -> GpuError:
    return GpuError("rocm", code, (f"hipError{name}",), text, cause, fix, also)


_FULL = "The GPU has no memory free."
_FAULTED = "A kernel faulted, which in a test this small points to the GPU or its driver."
_ECC = "The GPU's memory has an error that cannot be corrected."
_DRAIN = "Take the node out of service, and look for Xid errors in the kernel log."
_DRAIN_AMD = "Take the node out of service, and look for amdgpu errors in the kernel log."
_AMD_HIDDEN = "HIP finds no GPU that it may open."
_AMD_ACCESS = (
    "Run on a machine with an AMD GPU. A container needs --device /dev/kfd --device /dev/dri, "
    "and its user the groups that own them (render, video)."
)
_AMD_CODE = "The code was built for another gfx target than this GPU's."
_AMD_REBUILD = "Install a build for this GPU's target, and check HSA_OVERRIDE_GFX_VERSION."

# fmt: off
ERRORS = (
    _cuda(34, "STUB_LIBRARY", "StubLibrary", "CUDA driver is a stub library",
          "The link-time stub of libcuda was loaded in place of the driver.",
          "Take the stubs folder off LD_LIBRARY_PATH and out of ld.so.conf, and delete links to the stub."),
    _cuda(35, "", "InsufficientDriver", "CUDA driver version is insufficient for CUDA runtime version",
          "The driver is too old for this CUDA runtime, or the runtime finds no driver.",
          "Upgrade the driver, install builds for an older CUDA major, or on data-centre GPUs add cuda-compat.",
          r"NVIDIA driver on your system is too old|Found no NVIDIA driver"),
    _cuda(36, "", "CallRequiresNewerDriver", "API call is not supported in the installed CUDA driver",
          "The driver runs this CUDA major, and lacks a call that came with a later release of it.",
          "Upgrade the driver to the one of this CUDA release, or on data-centre GPUs add cuda-compat."),
    _cuda(46, "DEVICE_UNAVAILABLE", "DevicesUnavailable", "CUDA-capable device(s) is/are busy or unavailable",
          "Another process holds the GPU in exclusive mode, or its compute mode is Prohibited.",
          "See `nvidia-smi -q -d COMPUTE,PIDS`, then end that process or change the mode."),
    _cuda(100, "NO_DEVICE", "NoDevice", "no CUDA-capable device is detected",
          "The driver's library loads, and finds no GPU that it may open.",
          "Run on a machine with an NVIDIA GPU and its kernel driver. A container needs --gpus or a CDI device.",
          r"No CUDA GPUs are available"),
    _cuda(101, "INVALID_DEVICE", "InvalidDevice", "invalid device ordinal",
          "A GPU was asked for that is not there, or that is listed twice.",
          "Compare CUDA_VISIBLE_DEVICES with `nvidia-smi -L`."),
    _cuda(102, "DEVICE_NOT_LICENSED", "DeviceNotLicensed", "device doesn't have valid Grid license",
          "The virtual GPU has no licence.", "Check that nvidia-gridd runs and reaches its licence server."),
    _cuda(209, "NO_BINARY_FOR_GPU", "NoKernelImageForDevice",
          "no kernel image is available for execution on the device",
          "The code has neither a cubin for this GPU nor PTX that it can run.",
          "Install a build for this GPU, or rebuild with its architecture in TORCH_CUDA_ARCH_LIST or -gencode."),
    _cuda(214, "ECC_UNCORRECTABLE", "ECCUncorrectable", "uncorrectable ECC error encountered", _ECC, _DRAIN),
    _cuda(218, "INVALID_PTX", "InvalidPtx", "a PTX JIT compilation failed",
          "The driver could not compile the PTX for this GPU.",
          "Check that libnvidia-ptxjitcompiler.so.1 is of the same release as libcuda.so.1."),
    _cuda(220, "NVLINK_UNCORRECTABLE", "NvlinkUncorrectable",
          "uncorrectable NVLink error detected during the execution",
          "An NVLink has an error that cannot be corrected.", _DRAIN),
    _cuda(221, "JIT_COMPILER_NOT_FOUND", "JitCompilerNotFound", "PTX JIT compiler library not found",
          "The driver's libnvidia-ptxjitcompiler.so.1 is not found, so no PTX can run.",
          "Put it on the search path, from the same release as libcuda.so.1: mount or install the whole driver."),
    _cuda(222, "UNSUPPORTED_PTX_VERSION", "UnsupportedPtxVersion",
          "the provided PTX was compiled with an unsupported toolchain",
          "The PTX comes from a newer CUDA than the driver knows.",
          "Upgrade the driver, add cuda-compat, or install a build that has a cubin for this GPU."),
    _cuda(223, "JIT_COMPILATION_DISABLED", "JitCompilationDisabled", "PTX JIT compilation was disabled",
          "The code has only PTX for this GPU, and compiling it is turned off.", "Unset CUDA_DISABLE_PTX_JIT."),
    _cuda(304, "OPERATING_SYSTEM", "OperatingSystem", "OS call failed or operation not supported on this OS",
          "The system refused a call that the driver needs.",
          "Check the seccomp, SELinux or AppArmor policy, and that /proc and /dev/nvidia* can be used."),
    _cuda(700, "ILLEGAL_ADDRESS", "IllegalAddress", "an illegal memory access was encountered", _FAULTED, _DRAIN),
    _cuda(719, "LAUNCH_FAILED", "LaunchFailure", "unspecified launch failure", _FAULTED, _DRAIN),
    _cuda(802, "SYSTEM_NOT_READY", "SystemNotReady", "system not yet initialized",
          "A daemon that the driver needs is not running: on NVSwitch nodes, Fabric Manager.",
          "On the host, start nvidia-fabricmanager, of the same release as the driver."),
    _cuda(803, "SYSTEM_DRIVER_MISMATCH", "SystemDriverMismatch",
          "system has unsupported display driver / cuda driver combination",
          "The libcuda that loads does not fit the kernel module.",
          "Take cuda-compat, or a driver in the image, off the search path. After a driver upgrade, reboot."),
    _cuda(804, "COMPAT_NOT_SUPPORTED_ON_DEVICE", "CompatNotSupportedOnDevice",
          "forward compatibility was attempted on non supported HW",
          "The libcuda that loads is newer than the kernel module, and this GPU has no forward compatibility.",
          "Remove cuda-compat from the image, or upgrade the host's driver. After a driver upgrade, reboot."),
    _cuda(805, "MPS_CONNECTION_FAILED", "MpsConnectionFailed",
          "MPS client failed to connect to the MPS control daemon or the MPS server",
          "The MPS daemon cannot be reached.",
          "Start it and share CUDA_MPS_PIPE_DIRECTORY and the IPC namespace with it, or unset that variable."),
    _cuda(999, "UNKNOWN", "Unknown", "",
          "The driver is in a bad state, most often because nvidia_uvm is not loaded or its device is out of reach.",
          "Check /dev/nvidia-uvm and the kernel log, then reload nvidia_uvm or reboot.", r"CUDA unknown error"),
    _cuda(2, "OUT_OF_MEMORY", "MemoryAllocation", "out of memory", _FULL,
          "End the processes that `nvidia-smi` lists on it, or validate while it is idle.",
          r"CUBLAS_STATUS_ALLOC_FAILED|OutOfMemoryError"),
    _hip(35, "InsufficientDriver", "driver version is insufficient for runtime version",
         "The amdgpu driver is too old for this ROCm.", "Upgrade amdgpu on the host, or use an older ROCm."),
    _hip(98, "InvalidDeviceFunction", "invalid device function", _AMD_CODE, _AMD_REBUILD),
    _hip(100, "NoDevice", "no ROCm-capable device is detected", _AMD_HIDDEN, _AMD_ACCESS, r"No HIP GPUs are available"),
    _hip(101, "InvalidDevice", "invalid device ordinal", _AMD_HIDDEN, _AMD_ACCESS),
    _hip(200, "InvalidImage", "device kernel image is invalid", _AMD_CODE, _AMD_REBUILD),
    _hip(209, "NoBinaryForGpu", "no kernel image is available for execution on the device", _AMD_CODE, _AMD_REBUILD),
    _hip(214, "ECCNotCorrectable", "uncorrectable ECC error encountered", _ECC, _DRAIN_AMD),
    _hip(218, "InvalidKernelFile", "invalid kernel file", _AMD_CODE, _AMD_REBUILD),
    _hip(303, "SharedObjectInitFailed", "shared object initialization failed", _AMD_CODE, _AMD_REBUILD),
    _hip(700, "IllegalAddress", "an illegal memory access was encountered", _FAULTED, _DRAIN_AMD),
    _hip(719, "LaunchFailure", "unspecified launch failure", _FAULTED, _DRAIN_AMD),
    _hip(2, "OutOfMemory", "out of memory", _FULL,
         "End the processes that `amd-smi process` lists on it, or validate while it is idle.", r"OutOfMemoryError"),
)
# fmt: on
# What starting the driver returns where there is no GPU. HIP 5 says 101.
NO_DEVICE = {"cuda": (100,), "rocm": (100, 101)}
# The variables that choose among the GPUs. The first that is set counts, after ROCR_VISIBLE_DEVICES on ROCm.
CHOOSERS = {
    "cuda": ("CUDA_VISIBLE_DEVICES",),
    "rocm": ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
}


def by_code(stack: Stack, code: int | None) -> GpuError | None:
    return next((error for error in ERRORS if (error.stack, error.code) == (stack, code)), None)


def in_message(stack: Stack, message: str) -> GpuError | None:
    """The error that a message names or words. Of several, the first, since one error brings on the next."""
    found = []
    for error in ERRORS:
        patterns = [*(rf"\b{name}\b" for name in error.names), re.escape(error.text), error.also]
        match = (
            re.search("|".join(filter(None, patterns)), message) if error.stack == stack else None
        )
        found += [(match.start(), error)] if match else []
    return min(found)[1] if found else None
