"""Stand-ins for Slurm's commands."""

import os

import pytest

from envcheck.targets.schemes import open_target

# Every cluster has one node, which is named after it.
STAND_IN = """#!/bin/sh
cluster=${SLURM_CLUSTERS:-home}
echo "${0##*/} $cluster $*" >> "${0%/*}/calls"
case "${0##*/} $*" in
  sinfo*) echo "$cluster-1|gpu*|up|infinite|idle|(null)|127.0.0.1|none" ;;
  "scontrol show config") echo "ClusterName             = home" ;;
  "scontrol show host"*) echo "$3" ;;
  scontrol*) printf 'JobId=7 JobState=RUNNING\\n  Nodes=%s-1 CPU_IDs=0\\n' "$cluster" ;;
  salloc*) echo "envcheck-job=7."; read -r nothing ;;
  srun*) while [ "$1" != /bin/sh ]; do shift; done; exec "$@" ;;
esac
"""
COMMANDS = ("sinfo", "scontrol", "salloc", "srun", "scancel")


@pytest.fixture
def reach(tmp_path, monkeypatch):
    """Returns the names of the nodes that a target reaches, and the calls that were made."""
    for name in COMMANDS:
        (tmp_path / name).write_text(STAND_IN)
        (tmp_path / name).chmod(0o755)

    def reach(name, env, *options):
        monkeypatch.setattr(os, "environ", {"PATH": f"{tmp_path}:/usr/bin:/bin", **env})
        with open_target(name, engine_options=options).members() as members:
            names = [member.host for member in members if member.is_reachable()]
        return names, [line.split() for line in (tmp_path / "calls").read_text().splitlines()]

    return reach
