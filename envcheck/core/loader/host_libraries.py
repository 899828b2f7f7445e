"""The libraries that come from the host's driver, and so are rightly absent from an image.

Sources: NVIDIA/libnvidia-container, src/nvc_info.c; apptainer/apptainer, etc/nvliblist.conf.
Read on 2026-12-25.
"""

from __future__ import annotations

import re

# For each library, patterns for its file name up to ".so" and for how its symbols start.
# The first row that matches counts.
HOST_LIBRARIES = (
    ("libcuda", r"cu[A-Z]"),
    ("libnvidia-ml", r"nvml"),
    ("libnvcuvid", r"cuvid"),
    ("libnvidia-encode", r"NvEncodeAPI"),
    ("libnvidia-opticalflow", r"NvOF"),
    ("libnvoptix", r"optix"),
    (
        r"libcudadebugger|libnvidia-(?!container)[\w-]+|lib(GLX|EGL|GLESv2|GLESv1_CM|vdpau)_nvidia",
        r"_*[nN][vV]",
    ),
)
DRIVER_NAMES = ("libcuda.so.1", "libnvidia-ml.so.1", "libcuda.so")

# The legacy hook brings each library only with a capability. These are the ones that programs link
# or open, by their names up to ".so".
CAPABILITY_LIBRARIES = {
    "compute": ("libcuda",),
    "utility": ("libnvidia-ml",),
    "video": ("libnvcuvid", "libnvidia-encode", "libnvidia-opticalflow"),
    "graphics": ("libnvoptix", "libnvidia-fbc"),
    "ngx": ("libnvidia-ngx",),
}
CAPABILITIES = ("compute", "utility", "video", "graphics", "display", "ngx", "compat32")

COMPAT_DIRECTORY = "/usr/local/cuda/compat"
GKE_DIRECTORY = "/usr/local/nvidia/lib64"

# WSL has /dev/dxg for the GPU of any vendor. NVIDIA's shows by a libcuda in one of these
# directories: WSL's own, or one that was put into a container.
_WSL_DIRECTORIES = (
    "/usr/lib/wsl/lib",
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/usr/lib64",
)

# A GPU is within reach if all the paths of one row exist. One path is not enough: run as root,
# libcuda makes /dev/nvidiactl even with no driver, and every container on a GPU machine sees
# /proc/driver. gVisor gives only `params` there.
NVIDIA_MARKER_PATHS = (
    ("/dev/nvidiactl", "/proc/driver/nvidia/version"),
    ("/dev/nvidiactl", "/proc/driver/nvidia/params"),
    *(("/dev/dxg", f"{directory}/libcuda.so.1") for directory in _WSL_DIRECTORIES),
)
GPU_MARKER_PATHS = (*NVIDIA_MARKER_PATHS, ("/dev/kfd",))


def is_host_provided(name: str) -> bool:
    """Return whether the library of this file name comes from the host's driver."""
    return _find_symbol_pattern(name) is not None


def is_host_symbol(library: str, symbol: str) -> bool:
    """Return whether a library comes from the host's driver, and a symbol is named like its own."""
    pattern = _find_symbol_pattern(library)
    return pattern is not None and re.match(pattern, symbol) is not None


def _find_symbol_pattern(library: str) -> str | None:
    for stem_pattern, symbol_pattern in HOST_LIBRARIES:
        if re.match(rf"(?:{stem_pattern})\.so(\.|$)", library):
            return symbol_pattern
    return None
