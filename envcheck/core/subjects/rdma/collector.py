"""Finds the verbs libraries and the network plugins that NCCL would open."""

from __future__ import annotations

from envcheck.core.facts.rdma import Rdma
from envcheck.core.formats.sonames import stem
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.rdma.consumers import find_consumers
from envcheck.core.subjects.rdma.networks import find_networks
from envcheck.core.subjects.rdma.releases import find_ofed, find_rdma_core


def collect_rdma(collector: CollectorContext) -> Rdma:
    collector.installations["ofed"] = find_ofed(collector)
    collector.installations["rdma-core"] = find_rdma_core(collector)

    networks = find_networks(collector)
    plugin_files = tuple(filter(_is_network_plugin, collector.inventory.paths))
    consumers = tuple(find_consumers(collector, networks))
    return Rdma(networks=networks, consumers=consumers, plugin_files=plugin_files)


def _is_network_plugin(path: str) -> bool:
    return "ccl-net" in path and "ccl-net" in stem(path)  # the first test is only for speed
