"""Which cluster and which variables Slurm's commands get. They are stand-ins here; tests/integration has real ones."""

import os

import pytest

from envcheck.errors import TargetError, UsageError
from envcheck.targets.schemes import open_target
from envcheck.targets.slurm import tools as slurm_tools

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
IN_A_JOB = {"SLURM_JOB_ID": "7", "SLURM_WORKING_CLUSTER": "set"}


@pytest.fixture
def reach(tmp_path, monkeypatch):
    """Returns the names of the nodes that a target reaches, and the calls that were made."""
    for name in COMMANDS:
        (tmp_path / name).write_text(STAND_IN)
        (tmp_path / name).chmod(0o755)

    def reach(name, env, *options):
        monkeypatch.setattr(os, "environ", {"PATH": f"{tmp_path}:/usr/bin:/bin", **env})
        with open_target(name, engine_options=options).members() as members:
            names = [member.host for member in members if member.is_reached()]
        return names, [line.split() for line in (tmp_path / "calls").read_text().splitlines()]

    return reach


@pytest.mark.parametrize(
    ("env", "options"),
    [
        ({"SLURM_CLUSTERS": "far"}, []),
        ({"SALLOC_CLUSTERS": "far"}, []),
        ({"SLURM_CLUSTERS": "a,b"}, ["--clusters=far"]),
        ({}, ["-Mfar"]),
        ({"SLURM_CLUSTERS": "far", "SLURM_CLUSTER_NAME": "home", **IN_A_JOB}, []),
    ],
)
def test_every_command_asks_the_cluster_that_was_named(reach, env, options):
    names, calls = reach("slurm://gpu", env, *options)
    assert names == ["far-1"]
    assert {(call[0], call[1]) for call in calls if "hostnames" not in call} == {
        (name, "far") for name in COMMANDS
    }


@pytest.mark.parametrize("cluster", ["home", "far"])
def test_the_current_allocation_is_in_its_own_cluster(reach, cluster):
    names, _ = reach(
        "slurm://", {"SLURM_CLUSTERS": "other", "SLURM_CLUSTER_NAME": cluster, **IN_A_JOB}
    )
    assert names == [f"{cluster}-1"]


@pytest.mark.parametrize("clusters", ["a,b", "all"])
def test_several_clusters_are_refused(reach, clusters):
    with pytest.raises(UsageError, match=r"SLURM_CLUSTERS is .*--clusters=NAME"):
        reach("slurm://gpu", {"SLURM_CLUSTERS": clusters})


def test_a_partition_in_the_options_is_not_dropped(reach):
    assert reach("slurm://home-1", {}, "--partition=gpu")[0] == ["home-1"]
    with pytest.raises(TargetError, match="no partition cpu"):
        reach("slurm://home-1", {}, "--partition=cpu")


def test_the_user_s_settings_are_kept_and_those_of_an_outer_job_are_not(monkeypatch):
    own = {
        "SLURM_CONF_SERVER": "ctl",
        "SLURM_SACK_SOCKET": "/s",
        "SLURM_ACCOUNT": "ml",
        "SRUN_EXPORT_ENV": "ALL",
    }
    monkeypatch.setattr(os, "environ", {**own, "SLURM_NTASKS": "64", "SINFO_PARTITION": "cpu"})
    assert slurm_tools.environment() == {**own, "SALLOC_ACCOUNT": "ml"}
