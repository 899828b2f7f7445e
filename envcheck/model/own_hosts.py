"""A node with GPUs as its own host."""

from dataclasses import replace

from envcheck.core.facts.target import Facts
from envcheck.core.subjects.device.gpus import Gpu
from envcheck.matrix import Host, Matrix
from envcheck.matrix.gpu_names import find_gpu
from envcheck.model.nvidia.own_gpus import own_driver, visible_models


def with_own_host(facts: Facts, matrix: Matrix) -> Matrix:
    """A node with GPUs is its own host, unless others are declared."""
    return replace(
        matrix, hosts=matrix.hosts or {host.name: host for host in own_hosts(facts, matrix)}
    )


def own_hosts(facts: Facts, matrix: Matrix) -> list[Host]:
    """The machine on which the facts were gathered, once for each model of GPU that the job sees."""
    hosts = []
    driver = own_driver(facts)
    if driver:
        for model in visible_models(facts, matrix):
            gpu = find_gpu(model, matrix.vendor.all_gpus) if model else None
            hosts.append(Host(model or "NVIDIA GPU", model, gpu, driver, "none"))
    for target in dict.fromkeys(facts.rocm.node_targets if facts.rocm else ()):
        hosts.append(Host(target, target, Gpu(target, target), None, "none"))
    return hosts
