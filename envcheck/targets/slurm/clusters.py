"""Chooses one of a site's Slurm clusters. An empty name stands for the one in slurm.conf.

Slurm's commands disagree about this: salloc also reads SALLOC_CLUSTERS, srun also reads
SLURM_WORKING_CLUSTER, and scontrol refuses a list. So the cluster is chosen once, and every command
gets it as SLURM_CLUSTERS.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from envcheck.errors import UsageError
from envcheck.targets.slurm import tools

CLUSTER_OPTION = re.compile(r"(?:--clusters?=|-M)(.+)")
_CLUSTER_VARIABLES = ("SLURM_CLUSTERS", "SALLOC_CLUSTERS")  # the first wins, as in salloc


def find_named_cluster(options: Sequence[str]) -> str:
    """Return the cluster that the user's options or variables name.

    Raises UsageError if they name several.
    """
    for option in reversed(options):
        if match := CLUSTER_OPTION.fullmatch(option):
            return _require_single_cluster(match[1], source="--clusters")

    for variable in _CLUSTER_VARIABLES:
        if value := os.environ.get(variable):
            return _require_single_cluster(value, source=variable)

    return ""


def find_current_job_cluster() -> str:
    """Return the cluster of the current allocation, which `salloc --clusters` may have chosen."""
    cluster = os.environ.get("SLURM_CLUSTER_NAME", "")
    if not cluster or not os.environ.get("SLURM_WORKING_CLUSTER"):
        return ""

    # The local cluster is left unnamed. Naming it takes slurmdbd, which a site need not have.
    config = tools.run_tool("scontrol", "show", "config")
    local_cluster = re.search(r"(?m)^ClusterName\s*= (\S+)", config)
    if local_cluster and local_cluster[1] != cluster:
        return cluster
    return ""


def _require_single_cluster(cluster: str, source: str) -> str:
    if "," in cluster or cluster.lower() == "all":
        raise UsageError(
            f"{source} is {cluster!r}, and slurm:// checks one cluster. "
            "Name it with --engine-option=--clusters=NAME."
        )
    return cluster
