"""This machine's GPUs, and the options that pass them to a container."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from envcheck.core.loader.host_libraries import GPU_MARKER_PATHS, NVIDIA_MARKER_PATHS
from envcheck.targets.tool_options import has_option

ROOT = Path("/")
_CDI_DIRECTORIES = ("etc/cdi", "var/run/cdi")
# Docker serves --gpus through either
_NVIDIA_HOOKS = (
    "nvidia-container-runtime-hook",
    "nvidia-cdi-hook",
)
# An engine option that gives a container GPUs
_GPU_OPTION = re.compile(r"--gpus\b|--runtime=.*nvidia|--device=.*(nvidia|/dev/kfd|amd\.com/gpu)")
_GPU_DEVICE = re.compile("/dev/(kfd|nvidia)")
_SHARED_MEMORY_OPTION = "--shm-size=1g"  # NCCL does not fit in the default 64 MiB


class GpuAccess(NamedTuple):
    """How a container gets this machine's GPUs. Both fields are empty if there are none to get."""

    options: tuple[str, ...] = ()
    problem: str = ""  # why GPUs that are there cannot be passed on


def has_gpu() -> bool:
    """Return whether this machine has a GPU."""
    return has_marker_files(GPU_MARKER_PATHS)


def has_marker_files(rows: Sequence[Sequence[str]]) -> bool:
    """Return whether all the paths of any one row exist on this machine."""
    return any(all(map(_is_present, paths)) for paths in rows)


def has_gpu_option(options: Sequence[str]) -> bool:
    """Return whether the user's own engine options say which GPUs the container gets."""
    return any(map(_GPU_OPTION.match, options))


def find_gpu_access(engine: str, given: Sequence[str] = ()) -> GpuAccess:
    """Return the GPU options to put before those that the user has `given`.

    There are none if this machine has no GPU, or the engine runs on another machine.
    """
    memory_options = []
    if not has_option(given, "--shm-size", "--ipc"):
        memory_options.append(_SHARED_MEMORY_OPTION)

    if has_gpu_option(given):
        return GpuAccess(tuple(memory_options))
    if not has_gpu() or not _is_local_engine(engine):
        return GpuAccess()

    options = []
    if _is_present("/dev/kfd"):
        options += _build_device_options("/dev/kfd", "/dev/dri")

    if has_marker_files(NVIDIA_MARKER_PATHS):
        if nvidia_option := _choose_nvidia_option(engine):
            options.append(nvidia_option)
        elif not options:
            return GpuAccess(problem=_explain_missing_toolkit(engine))

    if _is_present("/dev/infiniband"):
        options += _build_device_options("/dev/infiniband")
        options.append("--cap-add=IPC_LOCK")

    if engine == "podman" and os.geteuid() != 0:
        options = _keep_callers_groups(options, given)

    unique_options = dict.fromkeys(options)
    return GpuAccess((*unique_options, *memory_options))


def switch_to_nvidia_runtime(options: Sequence[str], refusal: str) -> tuple[str, ...]:
    """Return the options to try next if the toolkit refused --gpus and asks for its runtime.

    It does so on a Jetson, and wherever its mode is not `legacy` (nvidia-container-runtime-hook,
    hook_config.go). After any other refusal, the result is empty.
    """
    if "--gpus=all" not in options or "NVIDIA Container Runtime" not in refusal:
        return ()

    other_options = [option for option in options if option != "--gpus=all"]
    return ("--runtime=nvidia", "--env=NVIDIA_VISIBLE_DEVICES=all", *other_options)


def container_has_gpu(record: Mapping[str, Any]) -> bool:
    """Return whether the engine's record of a container shows that it was given a GPU."""
    config = record["HostConfig"]
    if config.get("DeviceRequests"):
        return True

    for device in config.get("Devices") or ():
        if _GPU_DEVICE.search(str(device.get("PathOnHost"))):
            return True

    sees_all_gpus = config.get("Runtime") == "nvidia" or bool(config.get("Privileged"))
    return has_gpu() and sees_all_gpus


def _locate(path: str) -> Path:
    return ROOT / path.lstrip("/")


def _is_present(path: str) -> bool:
    return _locate(path).exists()


def _is_local_engine(engine: str) -> bool:
    variable = "DOCKER_HOST" if engine == "docker" else "CONTAINER_HOST"
    return os.environ.get(variable, "unix://").startswith("unix://")


def _choose_nvidia_option(engine: str) -> str | None:
    if engine == "docker" and any(map(shutil.which, _NVIDIA_HOOKS)):
        return "--gpus=all"
    if _has_nvidia_cdi_specification():
        return "--device=nvidia.com/gpu=all"
    return None


def _has_nvidia_cdi_specification() -> bool:
    for directory in _CDI_DIRECTORIES:
        for file in _locate(directory).glob("*"):
            is_readable = os.access(file, os.R_OK) and file.is_file()
            if is_readable and b"nvidia.com/gpu" in file.read_bytes():
                return True
    return False


def _explain_missing_toolkit(engine: str) -> str:
    missing = "the NVIDIA Container Toolkit" if engine == "docker" else "a CDI specification"
    return (
        f"this machine has an NVIDIA GPU, but is missing {missing}, "
        f"which {engine} needs to pass it to a container"
    )


def _build_device_options(*paths: str) -> list[str]:
    """Return the options that pass on these devices, or directories of devices, if they exist.

    The groups that own them are added too, so that an image's own USER may open them.
    """
    options = []
    devices = []
    for path in filter(_is_present, paths):
        options.append(f"--device={path}")
        location = _locate(path)
        if location.is_dir():
            devices += list(location.iterdir())
        else:
            devices.append(location)

    groups = {device.stat().st_gid for device in devices}
    for group in sorted(groups - {0}):
        options.append(f"--group-add={group}")
    return options


def _keep_callers_groups(options: Sequence[str], user_options: Sequence[str]) -> list[str]:
    """Return the options for rootless Podman, with the caller's groups in place of numbered ones.

    There the machine's group numbers mean other groups. `keep-groups` goes with no other
    --group-add, and a remote client refuses it (podman-run(1)).
    """
    device_options = [option for option in options if not option.startswith("--group-add")]
    is_remote_client = "CONTAINER_HOST" in os.environ
    if not device_options or is_remote_client or has_option(user_options, "--group-add"):
        return device_options
    return [*device_options, "--group-add=keep-groups"]
