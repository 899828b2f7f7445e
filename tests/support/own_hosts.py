"""A machine with GPUs, as its own host."""

import pytest

from envcheck.core.collect import collect
from envcheck.core.facts.node import Limits, Node
from envcheck.core.filesystem import DirectoryFileSystem
from envcheck.core.plan import DOCKER_PATH, Launch, Plan
from envcheck.matrix import Matrix
from envcheck.rules.evaluation import evaluate
from tests.support.files import Files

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


def four_gpus(driver, shm=64 << 20, **more):
    devices = dict.fromkeys(("/dev/nvidiactl", *(f"/dev/nvidia{minor}" for minor in range(4))), "")
    return Node(module=driver, live=True, devices=devices, limits=Limits(shm=shm), **more)
