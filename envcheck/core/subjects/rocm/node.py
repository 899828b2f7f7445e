"""The AMD GPUs of a machine, from the topology that the kernel's KFD driver publishes."""

from __future__ import annotations

import errno
import os
import re

from envcheck.core.context import TargetContext
from envcheck.core.filesystem import Unreadable
from envcheck.core.health.records import Driver, Gpu
from envcheck.core.health.selection import select
from envcheck.core.subjects.rocm.data import WITH_SRAMECC, processor

NODES = "/sys/devices/virtual/kfd/kfd/topology/nodes"
CLASS_NODES = "/sys/class/kfd/kfd/topology/nodes"
SRAMECC = 1 << 26  # in `capability`


def read_nodes(context: TargetContext) -> dict[str, str]:
    """The target of each GPU that the job may use, by node number."""
    gpus = []
    with context.looking("kfd"):
        folder = NODES if context.tree.is_folder(NODES) else CLASS_NODES
        for number in sorted(filter(str.isdecimal, context.tree.entries(folder)), key=int):
            properties = _properties(context, f"{folder}/{number}/properties")
            target = node_target(properties)
            if target:
                gpus.append(Gpu(index=int(number), model=target, uuid=_uuid(properties)))

    driver = select(Driver(stack="rocm", gpus=tuple(gpus)), context.env)
    return {str(gpu.index): gpu.model for gpu in driver.gpus if gpu.seen}


def _uuid(properties: str) -> str:
    unique_id = re.search(r"(?m)^unique_id ([1-9][0-9]{0,19})\s*$", properties)
    return f"GPU-{int(unique_id.group(1)):016x}" if unique_id else ""


def node_target(properties: str) -> str | None:
    """None for a CPU, whose version is 0. xnack is a mode of the process, and is not there to read."""
    stated = {
        name: int(value) for name, value in re.findall(r"(?m)^(\w+) ([0-9]{1,20})\s*$", properties)
    }
    version = stated.get("gfx_target_version")
    if not version:
        return None
    name = processor(version // 10000, version // 100 % 100, version % 100)
    if name in WITH_SRAMECC and "capability" in stated:
        return f"{name}:sramecc{'+' if stated['capability'] & SRAMECC else '-'}"
    return name


def _properties(context: TargetContext, path: str) -> str:
    try:
        return context.tree.text(path) or ""
    except Unreadable as error:
        if error.reason != os.strerror(
            errno.EPERM
        ):  # which is KFD's answer for a GPU that a container was not given
            context.miss("kfd", path, error.reason)
        return ""
