"""Which of a site's Slurm clusters is meant. An empty name stands for the one that slurm.conf describes.

Slurm's commands disagree: salloc also reads SALLOC_CLUSTERS, srun also SLURM_WORKING_CLUSTER, and scontrol refuses a
list. So the cluster is chosen once, and every command gets it as SLURM_CLUSTERS.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from envcheck.errors import UsageError
from envcheck.targets.slurm import tools as slurm_tools

CLUSTER_OPTION = re.compile(r"(?:--clusters?=|-M)(.+)")
_VARIABLES = ("SLURM_CLUSTERS", "SALLOC_CLUSTERS")  # the first wins, as in salloc


def named_cluster(options: Sequence[str]) -> str:
    """Return the cluster that the user's options or variables name. Raises UsageError if they name several."""
    namings = [
        ("--clusters", match[1])
        for match in map(CLUSTER_OPTION.fullmatch, reversed(options))
        if match
    ]
    namings += [
        (variable, os.environ[variable]) for variable in _VARIABLES if os.environ.get(variable)
    ]
    if not namings:
        return ""

    source, cluster = namings[0]
    if "," in cluster or cluster.lower() == "all":
        raise UsageError(
            f"{source} is {cluster!r}, and slurm:// checks one cluster. Name it with --engine-option=--clusters=NAME."
        )
    return cluster


def cluster_of_own_job() -> str:
    """Return the cluster of the current allocation, which is another after `salloc --clusters`."""
    cluster = os.environ.get("SLURM_CLUSTER_NAME", "")
    if not (cluster and os.environ.get("SLURM_WORKING_CLUSTER")):
        return ""

    # Naming even the local cluster takes slurmdbd, which a site need not have.
    local = re.search(r"(?m)^ClusterName\s*= (\S+)", slurm_tools.call("scontrol", "show", "config"))
    return cluster if local and local[1] != cluster else ""
