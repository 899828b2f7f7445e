"""The devices and launch settings of the machine on which the job runs."""

from __future__ import annotations

import posixpath
from dataclasses import replace
from typing import Iterator

from envcheck.core.facts.node import Driver, Node
from envcheck.core.facts.nvidia import Nvidia
from envcheck.core.facts.rocm import Rocm
from envcheck.core.facts.target import Figure
from envcheck.core.filesystem import FolderTree, Tree
from envcheck.core.health import drivers, machine
from envcheck.core.health.probing import Timeouts
from envcheck.core.redaction import redact
from envcheck.core.subjects.context import Scene


def collect_node(scene: Scene, *, nvidia: Nvidia | None, rocm: Rocm | None) -> Node | None:
    """None where the files are read from outside, so that the kernel and the limits here are not the job's."""
    survey = scene.survey
    on_gpu = survey.plan.tier == "gpu"
    if survey.launch.at_rest and not on_gpu:
        return Node()
    if not _is_own_root(survey.tree):
        return None
    node = Node(module=machine.module_version()) if survey.launch.at_rest else machine.read_machine(opens=on_gpu)
    computes_with_module = node.module and survey.tree.real("/dev/nvidiactl") and not machine.has_nvgpu()
    if survey.launch.on_hardware and computes_with_module:
        node = replace(node, libraries=dict(_driver_libraries(nvidia)))
    if on_gpu:
        node = replace(node, drivers=tuple(_ask_drivers(scene, rocm)))
    scene.figures += _figures(node)
    return node


def _is_own_root(tree: Tree) -> bool:
    return isinstance(tree, FolderTree) and tree.stat("/") == FolderTree("/").stat("/")


def _driver_libraries(nvidia: Nvidia | None) -> Iterator[tuple[str, str]]:
    """Those that load. A forward-compatibility libcuda differs from the kernel module by design."""
    for search in nvidia.searches if nvidia else ():
        found = [file for file in search.files if file.cached or file.copy.via not in ("cache", "default")]
        if search.name.endswith(".1") and found and found[0].kind in ("driver", "injected") and found[0].version:
            yield found[0].copy.path, found[0].version


def _ask_drivers(scene: Scene, rocm: Rocm | None) -> Iterator[Driver]:
    survey = scene.survey
    survey.progress("asking the GPU driver")
    binding = rocm.binding if rocm else None
    sites = [posixpath.dirname(posixpath.dirname(binding.wrapper))] if binding else []

    nvidia = drivers.ask_nvidia(survey.env, survey.launch.workdir, Timeouts.after(survey.plan.timeout))
    amd = drivers.ask_amd(survey.env, survey.launch.workdir, Timeouts.after(survey.plan.timeout), sites)
    for driver in (nvidia, amd):
        yield replace(driver, detail=redact(driver.detail, survey.env))


def _figures(node: Node) -> Iterator[Figure]:
    for gpu in next((driver.gpus for driver in node.drivers if driver.gpus), ()):
        if gpu.seen and gpu.memory:
            yield Figure("gpu-memory", round(gpu.memory / (1 << 30), 1), "GiB", f"GPU {gpu.index}")
        if gpu.seen and gpu.links is not None:
            yield Figure("nvlinks", gpu.links, "", f"GPU {gpu.index}")
    for port in node.ports:
        if port.state == "ACTIVE" and port.rate:
            yield Figure("port-rate", port.rate, "Gb/s", f"{port.device}:{port.number}")
