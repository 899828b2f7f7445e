"""Which GPUs a job sees, given CUDA_VISIBLE_DEVICES or ROCm's variables. Management libraries ignore those.

CUDA's parser is closed. Its rules are taken from `_parse_visible_devices` in PyTorch's torch/cuda/__init__.py.
"""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Mapping, NamedTuple, Sequence

from envcheck.core.health.records import Driver, Gpu
from envcheck.core.kinds import Stack

_UUID_STARTS = ("GPU-", "MIG-")


class Device(NamedTuple):
    """A whole GPU, or one of its MIG instances."""

    gpu: Gpu
    uuid: str


def select(driver: Driver, env: Mapping[str, str]) -> Driver:
    """Return the driver with each GPU's `seen` set to the number of devices that it gives the job."""
    if driver.source == "libcuda":
        return driver

    names = _variables_in_effect(driver.stack, env)
    devices = [
        Device(gpu, uuid)
        for gpu in driver.gpus
        for uuid in (gpu.instances if gpu.mig else (gpu.uuid,))
    ]
    seen_by_cuda = [
        device
        for device in devices
        if _bus_address(device.gpu.bus) in map(_bus_address, driver.cuda_buses)
    ]

    if seen_by_cuda and len(seen_by_cuda) == len(driver.cuda_buses):
        devices = seen_by_cuda
    else:
        for name in names:
            devices = _choose(devices, env[name], driver.stack)

    gpus = [replace(gpu, seen=sum(device.gpu is gpu for device in devices)) for gpu in driver.gpus]
    return replace(
        driver, gpus=tuple(gpus), selection=" ".join(f"{name}={env[name]}" for name in names)
    )


def _variables_in_effect(stack: Stack, env: Mapping[str, str]) -> list[str]:
    if stack == "cuda":
        return [name for name in ["CUDA_VISIBLE_DEVICES"] if name in env]

    # The runtime below HIP chooses first, and HIP then chooses among what is left.
    for_hip = "HIP_VISIBLE_DEVICES"
    if for_hip not in env and env.get("CUDA_VISIBLE_DEVICES"):
        for_hip = "CUDA_VISIBLE_DEVICES"
    return [name for name in ("ROCR_VISIBLE_DEVICES", for_hip) if name in env]


def _bus_address(bus: str) -> str:
    """NVML pads the PCI domain to eight digits, and CUDA to four."""
    return bus.lower().lstrip("0")


def _choose(devices: Sequence[Device], value: str, stack: Stack) -> list[Device]:
    """Return the devices that a list names, up to its first invalid entry. A repeated one leaves CUDA with none."""
    words = [word.strip() for word in value.split(",")]
    chosen: list[int] = []

    for position, word in enumerate(words):
        is_uuid = word.startswith(_UUID_STARTS)
        if stack == "cuda" and is_uuid != words[0].startswith(_UUID_STARTS):
            break

        matches = _match_uuid(devices, word) if is_uuid else _match_number(devices, word)
        if not matches:
            break

        free = [index for index in matches if index not in chosen]
        if not free or word in words[:position]:
            if stack == "cuda":
                return []
            break
        chosen.append(free[0])

    return [devices[index] for index in chosen]


def _match_number(devices: Sequence[Device], word: str) -> list[int]:
    """As with strtoul, whatever follows the digits is ignored."""
    digits = re.match(r"\+?[0-9]{1,9}", word)
    if digits and int(digits.group()) < len(devices):
        return [int(digits.group())]
    return []


def _match_uuid(devices: Sequence[Device], word: str) -> list[int]:
    """Return the devices that the start of a UUID can stand for. One that fits two UUIDs names nothing."""
    exact = [index for index, device in enumerate(devices) if device.uuid.startswith(word)]
    if exact:
        return exact if len(exact) == 1 else []

    # A GPU in MIG mode stands for its instances, as does the older form MIG-GPU-UUID/INSTANCE/PART.
    parent = word[len("MIG-") :].partition("/")[0] if word.startswith("MIG-GPU-") else word
    instances = [
        index for index, device in enumerate(devices) if device.gpu.uuid.startswith(parent)
    ]
    if instances:
        parents = {devices[index].gpu.uuid for index in instances}
        return instances if len(parents) == 1 else []

    return [
        index for index, device in enumerate(devices) if not device.uuid
    ]  # any that gave no UUID may be meant
