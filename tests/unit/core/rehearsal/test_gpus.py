import pytest

from envcheck.core.plan import PlannedHost
from envcheck.core.rehearsal.gpus import group_hosts


def host(arch, driver, cuda):
    return PlannedHost(f"{arch} {driver}", model=arch, arch=arch, driver=driver, cuda=cuda)


def summarise(hosts, job_cuda):
    groups = group_hosts(hosts, job_cuda)
    return [(group.gpu.arch, group.gpu.driver, len(group.hosts)) for group in groups]


@pytest.mark.parametrize(
    ("job_cuda", "model", "driver"),
    [
        ("", "H100", "580.65.06"),
        ("12.4", "H100", "580.65.06"),
        ("13.2", "H100", "595.45.04"),
        ("11.7", "A100", "580.65.06"),
        ("10.2", "T4", "580.65.06"),
    ],
)
def test_with_no_host_the_gpu_suits_the_job(job_cuda, model, driver):
    (group,) = group_hosts([], job_cuda)
    assert (group.gpu.model, group.gpu.driver) == (model, driver)


def test_twenty_hosts_of_two_architectures_are_two_groups():
    hosts = [
        host(arch, f"580.{minor}", "13.0") for arch in ("sm_80", "sm_90") for minor in range(70, 80)
    ]
    assert summarise(hosts, "12.8") == [("sm_80", "580.70", 10), ("sm_90", "580.70", 10)]


def test_drivers_that_predate_the_job_are_a_group_of_their_own():
    drivers = [("470.1", "11.4"), ("550.1", "12.4"), ("535.1", "12.2"), ("580.1", "13.0")]
    hosts = [host("sm_80", *driver) for driver in drivers]
    assert summarise(hosts, "12.8") == [("sm_80", "535.1", 3), ("sm_80", "580.1", 1)]


def test_another_vendors_hosts_are_not_rehearsed():
    assert group_hosts([PlannedHost("amd", stack="rocm", arch="gfx942")], "12.8") == []
