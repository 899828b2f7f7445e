"""The options that give a container this machine's GPUs, whose devices are files here."""

import pytest

from envcheck.targets.container import gpus
from envcheck.targets.schemes import open_target
from tests.support.gpu_access import install_toolkit
from tests.support.gpu_access import machine as machine


def test_the_options_follow_what_the_machine_has(machine, monkeypatch):
    install_toolkit(machine)
    assert gpus.find_gpu_access("docker") == gpus.GpuAccess()
    assert open_target("node").default_tier == "exec"
    machine.write("/dev/nvidiactl")  # libcuda makes this one, when root runs it with no driver
    assert open_target("node").default_tier == "exec"
    machine.write("/proc/driver/nvidia/version")
    assert open_target("node").default_tier == "gpu"
    assert gpus.find_gpu_access("docker").options == ("--gpus=all", "--shm-size=1g")
    assert "CDI" in gpus.find_gpu_access("podman").problem
    machine.write("/etc/cdi/nvidia.yaml", "kind: nvidia.com/gpu\n")
    machine.write("/dev/infiniband/uverbs0")
    assert {"--device=nvidia.com/gpu=all", "--device=/dev/infiniband", "--cap-add=IPC_LOCK"} < {
        *gpus.find_gpu_access("podman").options
    }
    monkeypatch.setenv("DOCKER_HOST", "tcp://127.0.0.1:1")
    assert gpus.find_gpu_access("docker") == gpus.GpuAccess()


def test_gvisor_has_gpus_and_no_version_of_the_driver(machine):
    machine.write("/proc/driver/nvidia/params")
    assert not gpus.has_gpu()
    machine.write("/dev/nvidiactl")
    assert gpus.has_gpu()


def test_only_an_option_for_gpus_takes_their_choice_over():
    choosing = (
        "--gpus=device=0",
        "--runtime=nvidia",
        "--device=nvidia.com/gpu=0",
        "--device=amd.com/gpu=all",
    )
    others = (
        "--mount=type=bind,src=/opt/nvidia,dst=/n",
        "--env=PATH=/usr/local/nvidia/bin",
        "-v/nvidia:/n",
    )
    assert [option for option in (*choosing, *others) if gpus.has_gpu_option([option])] == list(
        choosing
    )


def test_a_users_choice_of_gpus_keeps_the_shared_memory(machine):
    assert gpus.find_gpu_access("docker", ["--gpus=device=0,1"]).options == ("--shm-size=1g",)
    assert gpus.find_gpu_access("docker", ["--gpus=device=0,1", "--ipc=host"]).options == ()


@pytest.mark.parametrize(
    ("config", "has"),
    [
        ({"DeviceRequests": [{"Count": -1}]}, True),
        ({"Devices": [{"PathOnHost": "/dev/kfd"}]}, True),
        ({"Privileged": True}, False),
    ],
)
def test_a_running_container_with_gpus(machine, config, has):
    assert gpus.container_has_gpu({"HostConfig": config}) == has
