"""Works out which GPUs a job sees, given CUDA_VISIBLE_DEVICES or ROCm's variables.

Management libraries ignore those variables. CUDA's parser is closed, so its rules are taken from
`_parse_visible_devices` in PyTorch's torch/cuda/__init__.py.
"""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Mapping, NamedTuple, Sequence

from envcheck.core.health.records import Driver, Gpu
from envcheck.core.kinds import Stack

_UUID_PREFIXES = ("GPU-", "MIG-")


class Device(NamedTuple):
    """A whole GPU, or one of its MIG instances."""

    gpu: Gpu
    uuid: str


def apply_visible_devices(driver: Driver, env: Mapping[str, str]) -> Driver:
    """Return the driver with each GPU's `seen` set to the number of devices it gives the job."""
    if driver.source == "libcuda":  # it has applied the variables itself
        return driver

    variables = _list_variables_in_effect(driver.stack, env)
    devices = _list_devices(driver)

    cuda_buses = set(map(_normalise_bus, driver.cuda_buses))
    seen_by_cuda = [device for device in devices if _normalise_bus(device.gpu.bus) in cuda_buses]
    if seen_by_cuda and len(seen_by_cuda) == len(driver.cuda_buses):
        devices = seen_by_cuda
    else:
        for name in variables:
            devices = _choose_devices(devices, env[name], driver.stack)

    gpus = []
    for gpu in driver.gpus:
        device_count = sum(device.gpu is gpu for device in devices)
        gpus.append(replace(gpu, seen=device_count))

    selection = " ".join(f"{name}={env[name]}" for name in variables)
    return replace(driver, gpus=tuple(gpus), selection=selection)


def _list_variables_in_effect(stack: Stack, env: Mapping[str, str]) -> list[str]:
    """Return the variables that choose among the GPUs, in the order in which they apply."""
    # On ROCm, the runtime below HIP chooses first, and HIP then chooses among what is left.
    if stack == "cuda":
        names = ["CUDA_VISIBLE_DEVICES"]
    elif "HIP_VISIBLE_DEVICES" not in env and env.get("CUDA_VISIBLE_DEVICES"):
        names = ["ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"]
    else:
        names = ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"]

    return [name for name in names if name in env]


def _list_devices(driver: Driver) -> list[Device]:
    devices = []
    for gpu in driver.gpus:
        if gpu.mig:
            devices += [Device(gpu, uuid) for uuid in gpu.instances]
        else:
            devices.append(Device(gpu, gpu.uuid))
    return devices


def _normalise_bus(bus: str) -> str:
    # NVML pads the PCI domain to eight digits, and CUDA to four.
    return bus.lower().lstrip("0")


def _choose_devices(devices: Sequence[Device], value: str, stack: Stack) -> list[Device]:
    """Return the devices that a variable lists, up to its first invalid entry.

    A repeated entry leaves CUDA with none.
    """
    entries = [entry.strip() for entry in value.split(",")]
    starts_with_uuid = entries[0].startswith(_UUID_PREFIXES)
    chosen: list[int] = []

    for position, entry in enumerate(entries):
        is_uuid = entry.startswith(_UUID_PREFIXES)
        if stack == "cuda" and is_uuid != starts_with_uuid:
            break

        matches = _match_uuid(devices, entry) if is_uuid else _match_number(devices, entry)
        if not matches:
            break

        unused = [index for index in matches if index not in chosen]
        if not unused or entry in entries[:position]:
            if stack == "cuda":
                return []
            break
        chosen.append(unused[0])

    return [devices[index] for index in chosen]


def _match_number(devices: Sequence[Device], entry: str) -> list[int]:
    # As with strtoul, whatever follows the digits is ignored.
    digits = re.match(r"\+?[0-9]{1,9}", entry)
    if digits and int(digits.group()) < len(devices):
        return [int(digits.group())]
    return []


def _match_uuid(devices: Sequence[Device], entry: str) -> list[int]:
    """Return the indexes of the devices that the start of a UUID can stand for.

    One that fits two UUIDs names nothing.
    """
    matches = [index for index, device in enumerate(devices) if device.uuid.startswith(entry)]
    if len(matches) > 1:
        return []
    if matches:
        return matches

    # A GPU in MIG mode stands for its instances, as does the older form MIG-GPU-UUID/INSTANCE/PART.
    gpu_uuid = entry
    if entry.startswith("MIG-GPU-"):
        gpu_uuid = entry[len("MIG-") :].partition("/")[0]

    instances = []
    parent_uuids = set()
    for index, device in enumerate(devices):
        if device.gpu.uuid.startswith(gpu_uuid):
            instances.append(index)
            parent_uuids.add(device.gpu.uuid)

    if len(parent_uuids) > 1:
        return []
    if instances:
        return instances

    # Any device that gave no UUID may be meant.
    return [index for index, device in enumerate(devices) if not device.uuid]
