"""This machine's GPUs, and the options that hand them to a container."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from envcheck.core.loader.host_libraries import GPU_MARKS, NVIDIA_MARKS

ROOT = Path("/")
_CDI_FOLDERS = ("etc/cdi", "var/run/cdi")
_HOOKS = ("nvidia-container-runtime-hook", "nvidia-cdi-hook")  # Docker serves --gpus through either
_CHOOSES_GPUS = re.compile(r"--gpus\b|--runtime=.*nvidia|--device=.*(nvidia|/dev/kfd|amd\.com/gpu)")
_SHARED_MEMORY = "--shm-size=1g"  # NCCL does not fit in the default 64 MiB


class Access(NamedTuple):
    options: tuple[str, ...] = ()
    lacking: str = ""  # why GPUs that are there cannot be handed over


def has_gpu() -> bool:
    return is_marked(GPU_MARKS)


def is_marked(rows: Sequence[Sequence[str]]) -> bool:
    return any(all((ROOT / path.lstrip("/")).exists() for path in row) for row in rows)


def chooses_gpus(options: Sequence[str]) -> bool:
    """Whether the user's own engine options say which GPUs the container gets."""
    return any(map(_CHOOSES_GPUS.match, options))


def access(engine: str, given: Sequence[str] = ()) -> Access:
    """What to put before the user's own options. Empty with no GPU, or an engine on another machine."""
    shared = (
        ()
        if any(option.startswith(("--shm-size", "--ipc")) for option in given)
        else (_SHARED_MEMORY,)
    )
    if chooses_gpus(given):
        return Access(shared)
    remote = os.environ.get("DOCKER_HOST" if engine == "docker" else "CONTAINER_HOST", "unix://")
    if not (has_gpu() and remote.startswith("unix://")):
        return Access()
    options = _devices("dev/kfd", "dev/dri") if (ROOT / "dev/kfd").exists() else []
    if is_marked(NVIDIA_MARKS):
        if engine == "docker" and any(map(shutil.which, _HOOKS)):
            options.append("--gpus=all")
        elif _has_cdi():
            options.append("--device=nvidia.com/gpu=all")
        elif not options:
            means = "the NVIDIA Container Toolkit" if engine == "docker" else "a CDI specification"
            return Access(
                lacking=f"this machine has an NVIDIA GPU, and lacks {means} through which {engine} passes it on"
            )
    if (ROOT / "dev/infiniband").exists():
        options += [*_devices("dev/infiniband"), "--cap-add=IPC_LOCK"]
    if engine == "podman" and os.geteuid() != 0:
        options = _with_callers_groups(options, given)
    return Access((*dict.fromkeys(options), *shared))


def through_nvidia_runtime(options: Sequence[str], refusal: str) -> tuple[str, ...]:
    """Return the options to try next if the toolkit has refused --gpus and asks for its runtime, or else none.

    It does so on a Jetson, and wherever its mode is not `legacy` (nvidia-container-runtime-hook, hook_config.go).
    """
    if "--gpus=all" not in options or "NVIDIA Container Runtime" not in refusal:
        return ()
    others = [option for option in options if option != "--gpus=all"]
    return ("--runtime=nvidia", "--env=NVIDIA_VISIBLE_DEVICES=all", *others)


def container_has_gpu(record: Mapping[str, Any]) -> bool:
    config = record["HostConfig"]
    devices = " ".join(str(device.get("PathOnHost")) for device in config.get("Devices") or ())
    asked = config.get("DeviceRequests") or re.search("/dev/(kfd|nvidia)", devices)
    return bool(
        asked or (has_gpu() and (config.get("Runtime") == "nvidia" or config.get("Privileged")))
    )


def _devices(*paths: str) -> list[str]:
    """With the groups that own them, so that an image's own USER may open them."""
    present = [path for path in paths if (ROOT / path).exists()]
    nodes = [
        node
        for path in present
        for node in (sorted((ROOT / path).iterdir()) if (ROOT / path).is_dir() else [ROOT / path])
    ]
    groups = sorted({node.stat().st_gid for node in nodes} - {0})
    return [
        *(f"--device=/{path}" for path in present),
        *(f"--group-add={group}" for group in groups),
    ]


def _with_callers_groups(options: Sequence[str], given: Sequence[str]) -> list[str]:
    """In rootless Podman the machine's group numbers mean other groups, so the caller's own are kept instead.

    `keep-groups` goes with no other --group-add, and a remote client refuses it (podman-run(1)).
    """
    devices = [option for option in options if not option.startswith("--group-add")]
    if (
        not devices
        or "CONTAINER_HOST" in os.environ
        or any(option.startswith("--group-add") for option in given)
    ):
        return devices
    return [*devices, "--group-add=keep-groups"]


def _has_cdi() -> bool:
    files = (
        file
        for folder in _CDI_FOLDERS
        for file in (ROOT / folder).glob("*")
        if os.access(file, os.R_OK)
    )
    return any(b"nvidia.com/gpu" in file.read_bytes() for file in files if file.is_file())
