"""The devices and groups that a container gets. Making them needs root."""

import os

import pytest

from envcheck.core.collect import collect
from envcheck.core.filesystem import DirectoryFileSystem
from envcheck.core.plan import DOCKER_PATH, Launch, Plan
from envcheck.matrix import Matrix
from envcheck.rules.evaluation import evaluate
from envcheck.targets.container import gpus
from tests.support import stacks
from tests.support.gpu_access import machine as machine
from tests.support.needs import need_root


def test_amds_devices_come_with_their_groups(machine):
    need_root()
    for path, group in (("/dev/kfd", 109), ("/dev/dri/renderD128", 109), ("/dev/dri/card0", 44)):
        machine.write(path)
        os.chown(machine.at(path), 0, group)
    assert gpus.find_gpu_access("docker").options[:4] == (
        "--device=/dev/kfd",
        "--device=/dev/dri",
        "--group-add=44",
        "--group-add=109",
    )


def test_rootless_podman_keeps_the_callers_groups(machine, monkeypatch):
    need_root()
    machine.write("/dev/kfd")
    os.chown(machine.at("/dev/kfd"), 0, 109)
    assert "--group-add=109" in gpus.find_gpu_access("podman").options

    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert gpus.find_gpu_access("podman").options == (
        "--device=/dev/kfd",
        "--group-add=keep-groups",
        "--shm-size=1g",
    )
    assert gpus.find_gpu_access("podman", ["--group-add=video"]).options == (
        "--device=/dev/kfd",
        "--shm-size=1g",
    )
    assert "--group-add=109" in gpus.find_gpu_access("docker").options


@pytest.mark.parametrize("mounted", [True, False])
def test_an_injected_driver_is_not_a_baked_one(root, mounted):
    stacks.torch(root)
    driver = "/usr/lib/x86_64-linux-gnu/libcuda.so.580.65.06"
    root.library(driver, soname="libcuda.so.1")
    root.link("/usr/lib/x86_64-linux-gnu/libcuda.so.1", driver)
    root.write("/dev/nvidiactl")
    root.write(
        "/proc/driver/nvidia/version",
        "NVRM version: NVIDIA UNIX x86_64 Kernel Module  580.65.06  Sun\n",
    )
    root.write(
        "/proc/self/mountinfo",
        f"91 80 8:1 {driver} {driver} ro,nosuid - ext4 /dev/sda1 rw\n" * mounted,
    )
    facts = collect(
        DirectoryFileSystem(str(root.folder)),
        Launch("image", {"PATH": DOCKER_PATH}, with_gpus=True),
        Plan(),
        print,
    )
    found = {
        (f.rule, f.outcome.value) for f in evaluate(facts, Matrix()) if f.rule.startswith("driver-")
    }
    assert found == {("driver-version", "pass"), *([] if mounted else [("driver-baked", "fail")])}
