"""A node or a running container as its own host: which GPUs, which driver, and which NCCL settings count."""

from dataclasses import replace

import pytest

from envcheck.core.collect import collect
from envcheck.core.context import TargetContext
from envcheck.core.facts.kernels import Driver as KernelDriver
from envcheck.core.facts.kernels import GpuRun, Kernels
from envcheck.core.facts.node import Driver, Gpu, Limits, Node, Port
from envcheck.core.facts.nvidia import Nvidia
from envcheck.core.facts.target import Facts
from envcheck.core.filesystem import DirectoryFileSystem
from envcheck.core.plan import DOCKER_PATH, Launch, Plan
from envcheck.core.subjects.rocm.node import NODES, read_nodes
from envcheck.matrix import Matrix
from envcheck.model.case import Case
from envcheck.model.nvidia.toolkits import compiles_ptx, toolkit_of_driver
from envcheck.model.own_hosts import own_hosts
from envcheck.rules.evaluation import evaluate
from envcheck.targets.container import gpus
from tests.support import stacks
from tests.support.files import Files

SYSTEM = "/usr/lib/x86_64-linux-gnu"
H100, P100 = "NVIDIA H100 80GB HBM3", "Tesla P100-PCIE-16GB"


@pytest.fixture
def machine(tmp_path):
    return Files(tmp_path / "machine", "/")


def gather(files, **env):
    launch = Launch("container", {"PATH": DOCKER_PATH, **env})
    return collect(DirectoryFileSystem(str(files.folder)), launch, Plan(), lambda step: None)


def add_gpus(files, *models, driver="535.104.05"):
    files.write("/dev/nvidiactl")
    files.write(
        "/proc/driver/nvidia/version",
        f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {driver}  Sat\n",
    )
    for minor, model in enumerate(models):
        information = (
            f"Model: \t\t {model}\nGPU UUID: \t GPU-{minor}abc\nDevice Minor: \t {minor}\n"
        )
        files.write(f"/proc/driver/nvidia/gpus/0000:1{minor}:00.0/information", information)
        files.write(f"/dev/nvidia{minor}")


def outcomes(facts, rule, **matrix):
    return [
        found.outcome.value for found in evaluate(facts, Matrix(**matrix)) if found.rule == rule
    ]


def host_names(facts):
    return [host.name for host in own_hosts(facts, Matrix())]


def test_a_hidden_gpu_does_not_fail_gpu_arch(root):
    stacks.torch(root)
    root.library("/usr/lib/libcuda.so.1")
    add_gpus(root, H100, P100)
    facts = gather(root)

    assert "fail" in outcomes(facts, "gpu-arch")
    assert "fail" in outcomes(replace(facts, env={"CUDA_VISIBLE_DEVICES": "1"}), "gpu-arch")
    assert outcomes(replace(facts, env={"CUDA_VISIBLE_DEVICES": "0"}), "gpu-arch") == ["pass"]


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
    machine.write(f"{NODES}/1/properties", "gfx_target_version 100306\nunique_id 1\n")
    machine.write(f"{NODES}/2/properties", "gfx_target_version 90402\nunique_id 255\n")
    launch = Launch("node", {"ROCR_VISIBLE_DEVICES": "GPU-00000000000000ff"})
    context = TargetContext(
        DirectoryFileSystem(str(machine.folder)), launch, Plan(), lambda step: None
    )
    assert read_nodes(context) == {"2": "gfx942"}


def test_a_compat_library_that_the_toolkit_has_mounted_is_no_mismatch(root, monkeypatch):
    monkeypatch.setattr("envcheck.core.subjects.node.collector._is_own_root", lambda tree: True)
    monkeypatch.setattr("envcheck.core.health.machine.module_version", lambda root="": "535.104.05")
    add_gpus(root, H100)
    root.library(f"{SYSTEM}/libcuda.so.535.104.05")
    root.library(f"{SYSTEM}/libcuda.so.550.54.15")
    root.link(f"{SYSTEM}/libcuda.so.1", "libcuda.so.550.54.15")
    assert outcomes(gather(root), "driver-mismatch") == ["fail"]

    root.library("/usr/local/cuda/compat/libcuda.so.550.54.15")
    facts = gather(root)
    assert outcomes(facts, "driver-mismatch") == []
    assert outcomes(facts, "forward-compatibility") == ["pass"]

    on_geforce = replace(
        facts, nvidia=replace(facts.nvidia, gpus=(Gpu(model="NVIDIA GeForce RTX 4090"),))
    )
    (found,) = [
        found for found in evaluate(on_geforce, Matrix()) if found.rule == "forward-compatibility"
    ]
    assert found.outcome.value == "fail"
    assert "remove cuda-compat from the image" in found.fix

    ran = Kernels((KernelDriver(library=f"{SYSTEM}/libcuda.so.550.54.15", gpus=(GpuRun(),)),))
    assert outcomes(replace(on_geforce, kernels=ran), "forward-compatibility") == ["pass"]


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


def four_gpus(driver, shm=64 << 20, **more):
    devices = dict.fromkeys(("/dev/nvidiactl", *(f"/dev/nvidia{minor}" for minor in range(4))), "")
    return Node(module=driver, live=True, devices=devices, limits=Limits(shm=shm), **more)


@pytest.mark.parametrize(
    ("nccl", "driver", "conf", "expected"),
    [
        ("2.27.3", "570.124.06", "", ["warn"]),
        ("2.23.4", "570.124.06", "", ["fail"]),
        ("2.27.3", "550.54.15", "", ["fail"]),
        ("2.23.4", "550.54.15", "NCCL_CUMEM_HOST_ENABLE=1", ["warn"]),
        ("2.27.3", "570.124.06", "NCCL_CUMEM_HOST_ENABLE=0", ["fail"]),
        ("2.27.3", "570.124.06", "NCCL_CUMEM_ENABLE=0", ["fail"]),
        ("2.21.5", "570.124.06", "NCCL_SHM_DISABLE=1", []),
    ],
)
def test_a_small_dev_shm_fails_only_an_nccl_that_needs_it(machine, nccl, driver, conf, expected):
    stacks.nccl(machine, "/usr/lib/libnccl.so.2", nccl)
    machine.write("/etc/nccl.conf", conf + "\n")
    facts = gather(machine)

    assert outcomes(replace(facts, node=four_gpus(driver)), "shared-memory") == expected
    assert "warn" not in outcomes(replace(facts, node=four_gpus(driver, shm=0)), "shared-memory")


def test_the_ports_that_nccl_conf_names_must_be_active(machine):
    ports = (Port("mlx5_0", 1, "infiniband", "ACTIVE"), Port("mlx5_1", 1, "infiniband", "DOWN"))
    machine.write("/etc/nccl.conf", "NCCL_IB_HCA=mlx5_1\n")
    facts = replace(gather(machine), node=four_gpus("570.124.06", ports=ports))

    assert outcomes(facts, "fabric-ports", fabric="infiniband") == ["fail"]
    assert outcomes(
        replace(facts, env={"NCCL_IB_HCA": "mlx5_0"}), "fabric-ports", fabric="infiniband"
    ) == ["pass"]
