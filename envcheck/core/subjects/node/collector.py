"""The devices and launch settings of the machine on which the job runs."""

from __future__ import annotations

import posixpath
from dataclasses import replace
from typing import Iterator

from envcheck.core.context import TargetContext
from envcheck.core.facts.node import Driver, Node
from envcheck.core.facts.nvidia import Nvidia
from envcheck.core.facts.rocm import Rocm
from envcheck.core.facts.target import Measurement
from envcheck.core.filesystem import DirectoryFileSystem, FileSystem
from envcheck.core.health import drivers, machine
from envcheck.core.health.probing import Timeouts
from envcheck.core.redaction import redact
from envcheck.core.subjects.context import CollectorContext

_GIB = 1 << 30


def collect_node(
    collector: CollectorContext, *, nvidia: Nvidia | None, rocm: Rocm | None
) -> Node | None:
    """Return what the machine offers to the job.

    Return None where the files are read from outside, since the kernel and the limits here are then
    not the job's.
    """
    context = collector.context
    is_gpu_tier = context.plan.tier == "gpu"
    if context.launch.at_rest and not is_gpu_tier:
        return Node()
    if not _is_own_root(context.tree):
        return None

    if context.launch.at_rest:
        node = Node(module=machine.read_module_version())
    else:
        node = machine.read_machine(opens=is_gpu_tier)

    computes_with_module = (
        node.module and context.tree.realpath("/dev/nvidiactl") and not machine.has_nvgpu()
    )
    if context.launch.on_hardware and computes_with_module:
        node = replace(node, libraries=_read_driver_library_versions(nvidia))
    if is_gpu_tier:
        node = replace(node, drivers=_query_drivers(context, rocm))

    collector.measurements += _list_measurements(node)
    return node


def _is_own_root(tree: FileSystem) -> bool:
    """Return whether a file system is the one that this process runs in."""
    if not isinstance(tree, DirectoryFileSystem):
        return False
    return tree.stat("/") == DirectoryFileSystem("/").stat("/")


def _read_driver_library_versions(nvidia: Nvidia | None) -> dict[str, str]:
    """Return the version of each driver library that loads, by path.

    A forward-compatibility libcuda is left out. It differs from the kernel module by design.
    """
    if nvidia is None:
        return {}

    versions = {}
    for search in nvidia.searches:
        reachable = [
            file
            for file in search.files
            if file.cached or file.copy.via not in ("cache", "default")
        ]
        if not search.name.endswith(".1") or not reachable:
            continue

        loaded = reachable[0]
        if loaded.kind in ("driver", "injected") and loaded.version:
            versions[loaded.copy.path] = loaded.version

    return versions


def _query_drivers(context: TargetContext, rocm: Rocm | None) -> tuple[Driver, ...]:
    context.progress("querying the GPU driver")

    amdsmi_sites = []
    if rocm and rocm.binding:
        amdsmi_package = posixpath.dirname(rocm.binding.wrapper)
        amdsmi_sites.append(posixpath.dirname(amdsmi_package))

    env = context.env
    workdir = context.launch.workdir
    nvidia = drivers.ask_nvidia(env, workdir, Timeouts.after(context.plan.timeout))
    amd = drivers.ask_amd(env, workdir, Timeouts.after(context.plan.timeout), amdsmi_sites)

    return tuple(replace(driver, detail=redact(driver.detail, env)) for driver in (nvidia, amd))


def _list_measurements(node: Node) -> Iterator[Measurement]:
    gpus = next((driver.gpus for driver in node.drivers if driver.gpus), ())
    for gpu in gpus:
        if not gpu.seen:
            continue

        label = f"GPU {gpu.index}"
        if gpu.memory:
            yield Measurement("gpu-memory", round(gpu.memory / _GIB, 1), unit="GiB", of=label)
        if gpu.links is not None:
            yield Measurement("nvlinks", gpu.links, of=label)

    for port in node.ports:
        if port.state == "ACTIVE" and port.rate:
            label = f"{port.device}:{port.number}"
            yield Measurement("port-rate", port.rate, unit="Gb/s", of=label)
