"""A node or a running container as its own host, with libraries to load."""

from dataclasses import replace

import pytest

from envcheck.core.facts.kernels import Driver as KernelDriver
from envcheck.core.facts.kernels import GpuRun, Kernels
from envcheck.core.facts.node import Gpu
from envcheck.matrix import Matrix
from envcheck.rules.evaluation import evaluate
from tests.support import stacks
from tests.support.own_hosts import H100, P100, add_gpus, four_gpus, gather, outcomes
from tests.support.own_hosts import machine as machine

SYSTEM = "/usr/lib/x86_64-linux-gnu"


def test_a_hidden_gpu_does_not_fail_gpu_arch(root):
    stacks.torch(root)
    root.library("/usr/lib/libcuda.so.1")
    add_gpus(root, H100, P100)
    facts = gather(root)

    assert "fail" in outcomes(facts, "gpu-arch")
    assert "fail" in outcomes(replace(facts, env={"CUDA_VISIBLE_DEVICES": "1"}), "gpu-arch")
    assert outcomes(replace(facts, env={"CUDA_VISIBLE_DEVICES": "0"}), "gpu-arch") == ["pass"]


def test_a_compat_library_that_the_toolkit_has_mounted_is_no_mismatch(root, monkeypatch):
    monkeypatch.setattr("envcheck.core.subjects.node.collector._is_own_root", lambda tree: True)
    monkeypatch.setattr(
        "envcheck.core.health.machine.read_module_version", lambda root="": "535.104.05"
    )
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
