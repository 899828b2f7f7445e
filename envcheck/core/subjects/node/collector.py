"""The devices and launch settings of the machine on which the job runs."""

from __future__ import annotations

import posixpath
from dataclasses import replace
from typing import Iterator

from envcheck.core.facts.node import Driver, Node
from envcheck.core.facts.nvidia import Nvidia
from envcheck.core.facts.rocm import Rocm
from envcheck.core.facts.target import Measurement
from envcheck.core.filesystem import DirectoryFileSystem, FileSystem
from envcheck.core.health import drivers, machine
from envcheck.core.health.probing import Timeouts
from envcheck.core.redaction import redact
from envcheck.core.subjects.context import CollectorContext


def collect_node(
    collector: CollectorContext, *, nvidia: Nvidia | None, rocm: Rocm | None
) -> Node | None:
    """None where the files are read from outside, so that the kernel and the limits here are not the job's."""
    context = collector.context
    on_gpu = context.plan.tier == "gpu"
    if context.launch.at_rest and not on_gpu:
        return Node()
    if not _is_own_root(context.tree):
        return None
    node = (
        Node(module=machine.module_version())
        if context.launch.at_rest
        else machine.read_machine(opens=on_gpu)
    )
    computes_with_module = (
        node.module and context.tree.real("/dev/nvidiactl") and not machine.has_nvgpu()
    )
    if context.launch.on_hardware and computes_with_module:
        node = replace(node, libraries=dict(_driver_libraries(nvidia)))
    if on_gpu:
        node = replace(node, drivers=tuple(_ask_drivers(collector, rocm)))
    collector.figures += _figures(node)
    return node


def _is_own_root(tree: FileSystem) -> bool:
    return isinstance(tree, DirectoryFileSystem) and tree.stat("/") == DirectoryFileSystem(
        "/"
    ).stat("/")


def _driver_libraries(nvidia: Nvidia | None) -> Iterator[tuple[str, str]]:
    """Those that load. A forward-compatibility libcuda differs from the kernel module by design."""
    for search in nvidia.searches if nvidia else ():
        found = [
            file
            for file in search.files
            if file.cached or file.copy.via not in ("cache", "default")
        ]
        if (
            search.name.endswith(".1")
            and found
            and found[0].kind in ("driver", "injected")
            and found[0].version
        ):
            yield found[0].copy.path, found[0].version


def _ask_drivers(collector: CollectorContext, rocm: Rocm | None) -> Iterator[Driver]:
    context = collector.context
    context.progress("asking the GPU driver")
    binding = rocm.binding if rocm else None
    sites = [posixpath.dirname(posixpath.dirname(binding.wrapper))] if binding else []

    nvidia = drivers.ask_nvidia(
        context.env, context.launch.workdir, Timeouts.after(context.plan.timeout)
    )
    amd = drivers.ask_amd(
        context.env, context.launch.workdir, Timeouts.after(context.plan.timeout), sites
    )
    for driver in (nvidia, amd):
        yield replace(driver, detail=redact(driver.detail, context.env))


def _figures(node: Node) -> Iterator[Measurement]:
    for gpu in next((driver.gpus for driver in node.drivers if driver.gpus), ()):
        if gpu.seen and gpu.memory:
            yield Measurement(
                "gpu-memory", round(gpu.memory / (1 << 30), 1), "GiB", f"GPU {gpu.index}"
            )
        if gpu.seen and gpu.links is not None:
            yield Measurement("nvlinks", gpu.links, "", f"GPU {gpu.index}")
    for port in node.ports:
        if port.state == "ACTIVE" and port.rate:
            yield Measurement("port-rate", port.rate, "Gb/s", f"{port.device}:{port.number}")
