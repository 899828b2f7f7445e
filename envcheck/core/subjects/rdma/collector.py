"""Verbs and network plugins: what NCCL would open, replayed in the process that loads it."""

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
    plugins = [
        path for path in collector.inventory.paths if "ccl-net" in path and "ccl-net" in stem(path)
    ]
    return Rdma(networks, tuple(find_consumers(collector, networks)), tuple(plugins))
