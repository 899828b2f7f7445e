"""Which cluster and which variables Slurm's commands would get."""

import os

import pytest

from envcheck.errors import UsageError
from envcheck.targets.slurm import tools as slurm_tools
from tests.support.slurm import reach as reach


@pytest.mark.parametrize("clusters", ["a,b", "all"])
def test_several_clusters_are_refused(reach, clusters):
    with pytest.raises(UsageError, match=r"SLURM_CLUSTERS is .*--clusters=NAME"):
        reach("slurm://gpu", {"SLURM_CLUSTERS": clusters})


def test_the_user_s_settings_are_kept_and_those_of_an_outer_job_are_not(monkeypatch):
    own = {
        "SLURM_CONF_SERVER": "ctl",
        "SLURM_SACK_SOCKET": "/s",
        "SLURM_ACCOUNT": "ml",
        "SRUN_EXPORT_ENV": "ALL",
    }
    monkeypatch.setattr(os, "environ", {**own, "SLURM_NTASKS": "64", "SINFO_PARTITION": "cpu"})
    assert slurm_tools.build_environment() == {**own, "SALLOC_ACCOUNT": "ml"}
