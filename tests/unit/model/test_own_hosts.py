"""A node or a running container as its own host: which GPUs and which driver count."""

from dataclasses import replace

import pytest

from envcheck.core.context import TargetContext
from envcheck.core.facts.node import Driver, Gpu, Node, Port
from envcheck.core.facts.nvidia import Nvidia
from envcheck.core.facts.target import Facts
from envcheck.core.filesystem import DirectoryFileSystem
from envcheck.core.plan import Launch, Plan
from envcheck.core.subjects.rocm.node import KFD_NODES, read_nodes
from envcheck.matrix import Matrix
from envcheck.model.case import Case
from envcheck.model.nvidia.toolkits import compiles_ptx, toolkit_of_driver
from envcheck.model.own_hosts import own_hosts
from envcheck.targets.container import gpus
from tests.support.own_hosts import H100, P100, add_gpus, four_gpus, gather, outcomes
from tests.support.own_hosts import machine as machine


def host_names(facts):
    return [host.name for host in own_hosts(facts, Matrix())]


@pytest.mark.parametrize(
    ("env", "hosts"),
    [
        ({}, [P100, H100]),
        ({"CUDA_VISIBLE_DEVICES": "GPU-1"}, [H100]),
        ({"CUDA_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, [H100]),
        ({"CUDA_VISIBLE_DEVICES": "1,0"}, [P100, H100]),
        ({"CUDA_VISIBLE_DEVICES": "1"}, ["NVIDIA GPU"]),
        ({"CUDA_VISIBLE_DEVICES": "MIG-123"}, ["NVIDIA GPU"]),
        ({"CUDA_VISIBLE_DEVICES": ""}, []),
    ],
)
def test_the_hosts_are_the_models_that_the_job_sees(machine, env, hosts):
    add_gpus(machine, P100, H100)
    assert host_names(gather(machine, **env)) == hosts


def test_a_gpu_that_the_container_was_not_given_is_no_host(machine):
    add_gpus(machine, P100, H100)
    machine.at("/dev/nvidia0").unlink()
    assert host_names(gather(machine, CUDA_VISIBLE_DEVICES="0")) == [H100]


def test_nvml_has_the_last_word_and_needs_no_proc():
    listed = (Gpu(0, P100, seen=0), Gpu(1, H100))
    facts = Facts(
        tier="gpu", node=Node((Driver("cuda", "NVML", "answered", version="566.36", gpus=listed),))
    )
    assert [(host.name, host.driver) for host in own_hosts(facts, Matrix())] == [(H100, "566.36")]
    assert host_names(
        replace(facts, nvidia=Nvidia(kernel_driver="566.36", models=(P100, H100)))
    ) == [H100]


def test_an_amd_gpu_may_be_chosen_by_its_uuid(machine):
    machine.write(f"{KFD_NODES}/1/properties", "gfx_target_version 100306\nunique_id 1\n")
    machine.write(f"{KFD_NODES}/2/properties", "gfx_target_version 90402\nunique_id 255\n")
    launch = Launch("node", {"ROCR_VISIBLE_DEVICES": "GPU-00000000000000ff"})
    context = TargetContext(
        DirectoryFileSystem(str(machine.folder)), launch, Plan(), lambda step: None
    )
    assert read_nodes(context) == {"2": "gfx942"}


@pytest.mark.parametrize(
    ("driver", "cuda"), [("540.3.0", "12.2"), ("540.4.0", "12.6"), ("545.23.08", "12.3")]
)
def test_the_cuda_of_jetpacks_driver(driver, cuda):
    case = Case(Facts(), Matrix())
    assert toolkit_of_driver(case, driver).release == cuda
    assert compiles_ptx(case, driver, "8.5") == (cuda == "12.6")


def test_wsls_device_is_nvidias_only_with_its_library(machine, monkeypatch):
    monkeypatch.setattr(gpus, "ROOT", machine.folder)
    machine.write("/dev/dxg")
    machine.write("/usr/lib/wsl/lib/libd3d12.so")
    assert not gpus.has_gpu()

    machine.write("/usr/lib/wsl/lib/libcuda.so.1")
    assert gpus.has_gpu()


def test_the_ports_that_nccl_conf_names_must_be_active(machine):
    ports = (Port("mlx5_0", 1, "infiniband", "ACTIVE"), Port("mlx5_1", 1, "infiniband", "DOWN"))
    machine.write("/etc/nccl.conf", "NCCL_IB_HCA=mlx5_1\n")
    facts = replace(gather(machine), node=four_gpus("570.124.06", ports=ports))

    assert outcomes(facts, "fabric-ports", fabric="infiniband") == ["fail"]
    assert outcomes(
        replace(facts, env={"NCCL_IB_HCA": "mlx5_0"}), "fabric-ports", fabric="infiniband"
    ) == ["pass"]
