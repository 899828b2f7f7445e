"""What the error codes of CUDA and HIP mean, and what to do about each.

CUDA's driver and runtime APIs share these numbers, except for 35 and 36, which only the runtime
has.

Sources: cuda.h of CUDA 12.4, and the names and texts that libcudart 12.1, libcuda 575.57.08 and
libamdhip64 6.3.3 give for each code. Read on 2026-12-25.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from envcheck.core.kinds import Stack

# What starting the driver returns where there is no GPU. HIP 5 returns 101.
NO_DEVICE_CODES = {"cuda": (100,), "rocm": (100, 101)}

# The variables that choose which GPUs are visible. The first that is set counts. On ROCm, they
# apply after ROCR_VISIBLE_DEVICES.
VISIBILITY_VARIABLES = {
    "cuda": ("CUDA_VISIBLE_DEVICES",),
    "rocm": ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
}


class GpuError(NamedTuple):
    stack: Stack  # cuda or rocm
    code: int
    names: tuple[str, ...]  # the driver's name for it comes first
    text: str  # as the vendor's library words it
    cause: str  # a sentence
    fix: str
    pattern: str = ""  # a regular expression for how frameworks word it

    @property
    def label(self) -> str:
        return f"error {self.code} ({self.names[0]})"


def find_error_by_code(stack: Stack, code: int | None) -> GpuError | None:
    """Return the error that has this code, if it is known."""
    for error in GPU_ERRORS:
        if error.stack == stack and error.code == code:
            return error
    return None


def find_error_in_message(stack: Stack, message: str) -> GpuError | None:
    """Return the error that a message mentions first, since one error brings on the next."""
    mentions = []
    for error in GPU_ERRORS:
        if error.stack != stack:
            continue

        patterns = [rf"\b{name}\b" for name in error.names]
        patterns += [re.escape(error.text), error.pattern]
        match = re.search("|".join(filter(None, patterns)), message)
        if match:
            mentions.append((match.start(), error))

    if not mentions:
        return None
    _, first = min(mentions)
    return first


def _cuda_error(
    *, code: int, driver_name: str = "", runtime_name: str, **description: str
) -> GpuError:
    names = [f"cudaError{runtime_name}"]
    if driver_name:
        names.insert(0, f"CUDA_ERROR_{driver_name}")
    return GpuError(stack="cuda", code=code, names=tuple(names), **description)


def _hip_error(*, code: int, name: str, **description: str) -> GpuError:
    return GpuError(stack="rocm", code=code, names=(f"hipError{name}",), **description)


# Causes that several errors share
_MEMORY_FULL = "The GPU has no free memory."
_KERNEL_FAULTED = "A kernel faulted, which in a test this small points to the GPU or its driver."
_ECC_ERROR = "The GPU's memory has an error that cannot be corrected."
_NO_AMD_GPU = "HIP finds no GPU that it can open."
_WRONG_GFX_TARGET = "The code was built for another gfx target than this GPU's."

# Fixes that several errors share
_DRAIN_NVIDIA_NODE = "Take the node out of service, and look for Xid errors in the kernel log."
_DRAIN_AMD_NODE = "Take the node out of service, and look for amdgpu errors in the kernel log."
_EXPOSE_AMD_GPU = (
    "Run on a machine with an AMD GPU. A container needs --device /dev/kfd --device /dev/dri, "
    "and its user must be in the groups that own them (render, video)."
)
_REBUILD_FOR_GFX_TARGET = (
    "Install a build for this GPU's target, and check HSA_OVERRIDE_GFX_VERSION."
)

GPU_ERRORS = (
    _cuda_error(
        code=34,
        driver_name="STUB_LIBRARY",
        runtime_name="StubLibrary",
        text="CUDA driver is a stub library",
        cause="The link-time stub of libcuda was loaded in place of the driver.",
        fix=(
            "Remove the stubs directory from LD_LIBRARY_PATH and ld.so.conf, "
            "and delete symlinks to the stub."
        ),
    ),
    _cuda_error(
        code=35,
        runtime_name="InsufficientDriver",
        text="CUDA driver version is insufficient for CUDA runtime version",
        cause="The driver is too old for this CUDA runtime, or the runtime finds no driver.",
        fix=(
            "Upgrade the driver, install builds for an older CUDA major version, "
            "or on data-centre GPUs add cuda-compat."
        ),
        pattern=r"NVIDIA driver on your system is too old|Found no NVIDIA driver",
    ),
    _cuda_error(
        code=36,
        runtime_name="CallRequiresNewerDriver",
        text="API call is not supported in the installed CUDA driver",
        cause=(
            "The driver supports this CUDA major version, "
            "but is missing a call that a later minor release added."
        ),
        fix=(
            "Upgrade the driver to the one that ships with this CUDA release, "
            "or on data-centre GPUs add cuda-compat."
        ),
    ),
    _cuda_error(
        code=46,
        driver_name="DEVICE_UNAVAILABLE",
        runtime_name="DevicesUnavailable",
        text="CUDA-capable device(s) is/are busy or unavailable",
        cause="Another process holds the GPU in exclusive mode, or its compute mode is Prohibited.",
        fix="See `nvidia-smi -q -d COMPUTE,PIDS`, then end that process or change the mode.",
    ),
    _cuda_error(
        code=100,
        driver_name="NO_DEVICE",
        runtime_name="NoDevice",
        text="no CUDA-capable device is detected",
        cause="The driver's library loads, but finds no GPU that it can open.",
        fix="Run on a machine with an NVIDIA GPU and its kernel driver. A container "
        "needs --gpus or a CDI device.",
        pattern=r"No CUDA GPUs are available",
    ),
    _cuda_error(
        code=101,
        driver_name="INVALID_DEVICE",
        runtime_name="InvalidDevice",
        text="invalid device ordinal",
        cause="A requested GPU does not exist, or is listed twice.",
        fix="Compare CUDA_VISIBLE_DEVICES with `nvidia-smi -L`.",
    ),
    _cuda_error(
        code=102,
        driver_name="DEVICE_NOT_LICENSED",
        runtime_name="DeviceNotLicensed",
        text="device doesn't have valid Grid license",
        cause="The virtual GPU has no licence.",
        fix="Check that nvidia-gridd runs and reaches its licence server.",
    ),
    _cuda_error(
        code=209,
        driver_name="NO_BINARY_FOR_GPU",
        runtime_name="NoKernelImageForDevice",
        text="no kernel image is available for execution on the device",
        cause="The code has neither a cubin for this GPU nor PTX that it can run.",
        fix="Install a build for this GPU, or rebuild with its architecture in "
        "TORCH_CUDA_ARCH_LIST or -gencode.",
    ),
    _cuda_error(
        code=214,
        driver_name="ECC_UNCORRECTABLE",
        runtime_name="ECCUncorrectable",
        text="uncorrectable ECC error encountered",
        cause=_ECC_ERROR,
        fix=_DRAIN_NVIDIA_NODE,
    ),
    _cuda_error(
        code=218,
        driver_name="INVALID_PTX",
        runtime_name="InvalidPtx",
        text="a PTX JIT compilation failed",
        cause="The driver could not compile the PTX for this GPU.",
        fix="Check that libnvidia-ptxjitcompiler.so.1 is from the same release as libcuda.so.1.",
    ),
    _cuda_error(
        code=220,
        driver_name="NVLINK_UNCORRECTABLE",
        runtime_name="NvlinkUncorrectable",
        text="uncorrectable NVLink error detected during the execution",
        cause="An NVLink has an error that cannot be corrected.",
        fix=_DRAIN_NVIDIA_NODE,
    ),
    _cuda_error(
        code=221,
        driver_name="JIT_COMPILER_NOT_FOUND",
        runtime_name="JitCompilerNotFound",
        text="PTX JIT compiler library not found",
        cause="The driver's libnvidia-ptxjitcompiler.so.1 is not found, so no PTX can run.",
        fix=(
            "Put it on the library search path, from the same release as libcuda.so.1: "
            "mount or install the whole driver."
        ),
    ),
    _cuda_error(
        code=222,
        driver_name="UNSUPPORTED_PTX_VERSION",
        runtime_name="UnsupportedPtxVersion",
        text="the provided PTX was compiled with an unsupported toolchain",
        cause="The PTX comes from a newer CUDA than the driver supports.",
        fix="Upgrade the driver, add cuda-compat, or install a build that has "
        "a cubin for this GPU.",
    ),
    _cuda_error(
        code=223,
        driver_name="JIT_COMPILATION_DISABLED",
        runtime_name="JitCompilationDisabled",
        text="PTX JIT compilation was disabled",
        cause="The code has only PTX for this GPU, and compiling it is turned off.",
        fix="Unset CUDA_DISABLE_PTX_JIT.",
    ),
    _cuda_error(
        code=304,
        driver_name="OPERATING_SYSTEM",
        runtime_name="OperatingSystem",
        text="OS call failed or operation not supported on this OS",
        cause="The system refused a call that the driver needs.",
        fix="Check the seccomp, SELinux or AppArmor policy, and that /proc and "
        "/dev/nvidia* can be used.",
    ),
    _cuda_error(
        code=700,
        driver_name="ILLEGAL_ADDRESS",
        runtime_name="IllegalAddress",
        text="an illegal memory access was encountered",
        cause=_KERNEL_FAULTED,
        fix=_DRAIN_NVIDIA_NODE,
    ),
    _cuda_error(
        code=719,
        driver_name="LAUNCH_FAILED",
        runtime_name="LaunchFailure",
        text="unspecified launch failure",
        cause=_KERNEL_FAULTED,
        fix=_DRAIN_NVIDIA_NODE,
    ),
    _cuda_error(
        code=802,
        driver_name="SYSTEM_NOT_READY",
        runtime_name="SystemNotReady",
        text="system not yet initialized",
        cause="A daemon that the driver needs is not running: on NVSwitch nodes, Fabric Manager.",
        fix="On the host, start nvidia-fabricmanager from the same release as the driver.",
    ),
    _cuda_error(
        code=803,
        driver_name="SYSTEM_DRIVER_MISMATCH",
        runtime_name="SystemDriverMismatch",
        text="system has unsupported display driver / cuda driver combination",
        cause="The libcuda that loads does not match the kernel module.",
        fix=(
            "Remove cuda-compat, or a driver in the image, from the library search path. "
            "After a driver upgrade, reboot."
        ),
    ),
    _cuda_error(
        code=804,
        driver_name="COMPAT_NOT_SUPPORTED_ON_DEVICE",
        runtime_name="CompatNotSupportedOnDevice",
        text="forward compatibility was attempted on non supported HW",
        cause="The libcuda that loads is newer than the kernel module, and this GPU has "
        "no forward compatibility.",
        fix="Remove cuda-compat from the image, or upgrade the host's driver. After a "
        "driver upgrade, reboot.",
    ),
    _cuda_error(
        code=805,
        driver_name="MPS_CONNECTION_FAILED",
        runtime_name="MpsConnectionFailed",
        text="MPS client failed to connect to the MPS control daemon or the MPS server",
        cause="The MPS daemon cannot be reached.",
        fix="Start it and share CUDA_MPS_PIPE_DIRECTORY and the IPC namespace with "
        "it, or unset that variable.",
    ),
    _cuda_error(
        code=999,
        driver_name="UNKNOWN",
        runtime_name="Unknown",
        text="",
        cause=(
            "The driver is in a bad state, "
            "most often because nvidia_uvm is not loaded or its device is not accessible."
        ),
        fix="Check /dev/nvidia-uvm and the kernel log, then reload nvidia_uvm or reboot.",
        pattern=r"CUDA unknown error",
    ),
    _cuda_error(
        code=2,
        driver_name="OUT_OF_MEMORY",
        runtime_name="MemoryAllocation",
        text="out of memory",
        cause=_MEMORY_FULL,
        fix="Stop the processes that `nvidia-smi` lists on it, or validate while it is idle.",
        pattern=r"CUBLAS_STATUS_ALLOC_FAILED|OutOfMemoryError",
    ),
    _hip_error(
        code=35,
        name="InsufficientDriver",
        text="driver version is insufficient for runtime version",
        cause="The amdgpu driver is too old for this ROCm.",
        fix="Upgrade amdgpu on the host, or use an older ROCm.",
    ),
    _hip_error(
        code=98,
        name="InvalidDeviceFunction",
        text="invalid device function",
        cause=_WRONG_GFX_TARGET,
        fix=_REBUILD_FOR_GFX_TARGET,
    ),
    _hip_error(
        code=100,
        name="NoDevice",
        text="no ROCm-capable device is detected",
        cause=_NO_AMD_GPU,
        fix=_EXPOSE_AMD_GPU,
        pattern=r"No HIP GPUs are available",
    ),
    _hip_error(
        code=101,
        name="InvalidDevice",
        text="invalid device ordinal",
        cause=_NO_AMD_GPU,
        fix=_EXPOSE_AMD_GPU,
    ),
    _hip_error(
        code=200,
        name="InvalidImage",
        text="device kernel image is invalid",
        cause=_WRONG_GFX_TARGET,
        fix=_REBUILD_FOR_GFX_TARGET,
    ),
    _hip_error(
        code=209,
        name="NoBinaryForGpu",
        text="no kernel image is available for execution on the device",
        cause=_WRONG_GFX_TARGET,
        fix=_REBUILD_FOR_GFX_TARGET,
    ),
    _hip_error(
        code=214,
        name="ECCNotCorrectable",
        text="uncorrectable ECC error encountered",
        cause=_ECC_ERROR,
        fix=_DRAIN_AMD_NODE,
    ),
    _hip_error(
        code=218,
        name="InvalidKernelFile",
        text="invalid kernel file",
        cause=_WRONG_GFX_TARGET,
        fix=_REBUILD_FOR_GFX_TARGET,
    ),
    _hip_error(
        code=303,
        name="SharedObjectInitFailed",
        text="shared object initialization failed",
        cause=_WRONG_GFX_TARGET,
        fix=_REBUILD_FOR_GFX_TARGET,
    ),
    _hip_error(
        code=700,
        name="IllegalAddress",
        text="an illegal memory access was encountered",
        cause=_KERNEL_FAULTED,
        fix=_DRAIN_AMD_NODE,
    ),
    _hip_error(
        code=719,
        name="LaunchFailure",
        text="unspecified launch failure",
        cause=_KERNEL_FAULTED,
        fix=_DRAIN_AMD_NODE,
    ),
    _hip_error(
        code=2,
        name="OutOfMemory",
        text="out of memory",
        cause=_MEMORY_FULL,
        fix="Stop the processes that `amd-smi process` lists on it, or validate while it is idle.",
        pattern=r"OutOfMemoryError",
    ),
)
