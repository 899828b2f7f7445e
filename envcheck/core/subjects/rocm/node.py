"""The AMD GPUs of a machine, from the topology that the kernel's KFD driver publishes."""

from __future__ import annotations

import errno
import os
import re

from envcheck.core.context import TargetContext
from envcheck.core.filesystem import Unreadable
from envcheck.core.health.records import Driver, Gpu
from envcheck.core.health.visible_devices import apply_visible_devices
from envcheck.core.subjects.rocm.data import WITH_SRAMECC, processor_name, split_packed_version

KFD_NODES = "/sys/devices/virtual/kfd/kfd/topology/nodes"
CLASS_NODES = "/sys/class/kfd/kfd/topology/nodes"
_SRAMECC_BIT = 1 << 26  # in `capability`


def read_nodes(context: TargetContext) -> dict[str, str]:
    """Return the gfx target of each GPU that the job may use, by node number."""
    gpus = []
    with context.gap_on_error("kfd"):
        directory = KFD_NODES if context.tree.is_directory(KFD_NODES) else CLASS_NODES
        node_numbers = filter(str.isdecimal, context.tree.entries(directory))

        for number in sorted(node_numbers, key=int):
            properties = _read_properties(context, f"{directory}/{number}/properties")
            target = _parse_target(properties)
            if target:
                gpus.append(Gpu(index=int(number), model=target, uuid=_parse_uuid(properties)))

    driver = apply_visible_devices(Driver(stack="rocm", gpus=tuple(gpus)), context.env)
    return {str(gpu.index): gpu.model for gpu in driver.gpus if gpu.seen}


def _read_properties(context: TargetContext, path: str) -> str:
    try:
        return context.tree.text(path) or ""
    except Unreadable as error:
        # EPERM is KFD's answer for a GPU that a container was not given.
        if error.reason != os.strerror(errno.EPERM):
            context.add_gap("kfd", path, error.reason)
        return ""


def _parse_target(properties: str) -> str | None:
    """Return a node's gfx target, or None for a CPU, whose version is 0.

    It says nothing of xnack, which is a mode of the process and is not there to read.
    """
    fields = dict(re.findall(r"(?m)^(\w+) ([0-9]{1,20})\s*$", properties))
    version = int(fields.get("gfx_target_version", 0))
    if not version:
        return None

    processor = processor_name(*split_packed_version(version))
    if processor not in WITH_SRAMECC or "capability" not in fields:
        return processor

    sign = "+" if int(fields["capability"]) & _SRAMECC_BIT else "-"
    return f"{processor}:sramecc{sign}"


def _parse_uuid(properties: str) -> str:
    unique_id = re.search(r"(?m)^unique_id ([1-9][0-9]{0,19})\s*$", properties)
    return f"GPU-{int(unique_id.group(1)):016x}" if unique_id else ""
