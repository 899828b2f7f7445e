"""Which cluster and which variables Slurm's commands get, shown by stand-ins for them."""

import pytest

from envcheck.errors import TargetError
from tests.support.slurm import COMMANDS
from tests.support.slurm import reach as reach

IN_A_JOB = {"SLURM_JOB_ID": "7", "SLURM_WORKING_CLUSTER": "set"}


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


def test_a_partition_in_the_options_is_not_dropped(reach):
    assert reach("slurm://home-1", {}, "--partition=gpu")[0] == ["home-1"]
    with pytest.raises(TargetError, match="no partition cpu"):
        reach("slurm://home-1", {}, "--partition=cpu")
