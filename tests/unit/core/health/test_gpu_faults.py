"""Which GPUs a job sees, and what counts as a fault, without a driver."""

import sys

import pytest

from envcheck.core.health import kernel, machine, probing
from envcheck.core.health.records import Driver, Gpu
from envcheck.core.health.visible_devices import apply_visible_devices
from tests.support.files import Files
from tests.support.health import container as container

THREE = tuple(
    Gpu(index, uuid=uuid) for index, uuid in enumerate(("GPU-aa11", "GPU-aa22", "GPU-bb33"))
)


@pytest.mark.parametrize(
    ("value", "seen"),
    [
        ("2,0", [0, 2]),
        (" 1, +2", [1, 2]),
        ("01,2gpu", [1, 2]),
        ("0,-1,0", [0]),
        ("0,0", []),
        ("0,1,00", []),
        ("GPU-aa1,GPU-b", [0, 2]),
        ("GPU-aa", []),
        ("GPU-b,GPU-aa,GPU-aa1", [2]),
        ("GPU-b,GPU-bb33", []),
        ("GPU-b,0", [2]),
        ("NoDevFiles", []),
    ],
)
def test_cuda_visible_devices(value, seen):
    driver = apply_visible_devices(Driver(gpus=THREE), {"CUDA_VISIBLE_DEVICES": value})
    assert [gpu.index for gpu in driver.gpus if gpu.seen] == seen


def test_a_repeated_mig_instance_leaves_none():
    def seen(value):
        parted = Gpu(uuid="GPU-aa", mig=True, instances=("MIG-11", "MIG-12"))
        return (
            apply_visible_devices(Driver(gpus=(parted,)), {"CUDA_VISIBLE_DEVICES": value})
            .gpus[0]
            .seen
        )

    assert [seen("MIG-11,MIG-12"), seen("MIG-GPU-aa/1/0,MIG-GPU-aa/2/0"), seen("GPU-aa")] == [
        2,
        2,
        1,
    ]
    assert [seen("MIG-11,MIG-11"), seen("MIG-1"), seen("MIG-GPU-aa/1/0,MIG-GPU-aa/1/0")] == [
        0,
        0,
        0,
    ]


@pytest.mark.parametrize(
    ("step", "waited", "state"),
    [
        ("nvmlInit", 40, "slow"),
        ("cuInit", 40, "slow"),
        ("nvmlInit", 54, "hang"),
        ("exit", 54, "hang"),
        ("nvmlDeviceGetName", 1, "slow"),
        ("nvmlDeviceGetName", 10, "hang"),
    ],
)
def test_what_counts_as_a_hang(step, waited, state):
    assert probing._explain_timeout(step, waited, hang_after=10).state == state


def test_a_jetson_has_no_uvm(container):
    container.write("/dev/nvgpu/igpu0/ctrl")
    assert not machine.read_machine(str(container.folder)).lacks_uvm


def test_on_a_host_root_or_the_setuid_helper_makes_the_device_of_uvm(container):
    def lacks_uvm():
        return machine.read_machine(str(container.folder)).lacks_uvm

    container.write("/proc/self/mounts", "udev /dev devtmpfs rw 0 0\n")
    assert not lacks_uvm()

    container.write("/proc/self/status", "Uid:\t1000\t1000\t1000\t1000\nNoNewPrivs:\t0\n")
    container.write("/usr/bin/nvidia-modprobe")
    assert lacks_uvm()
    container.at("/usr/bin/nvidia-modprobe").chmod(0o4644)
    assert not lacks_uvm()

    container.write("/proc/self/status", "Uid:\t1000\t1000\t1000\t1000\nNoNewPrivs:\t1\n")
    assert lacks_uvm()


def test_hip_is_found_in_the_wheel_of_the_rocm_sdk(tmp_path, monkeypatch):
    files = Files(tmp_path, "/site")
    monkeypatch.setattr(sys, "path", [str(files.at("/site"))])
    monkeypatch.setenv("ROCM_PATH", str(files.at("/rocm")))
    files.write("/rocm/lib/libamdhip64.so.6")
    assert kernel._find_rocm_library("libamdhip64", []) == str(
        files.at("/rocm/lib/libamdhip64.so.6")
    )

    files.write("_rocm_sdk_core/lib/libamdhip64.so.7")
    assert kernel._find_rocm_library("libamdhip64", []) == str(
        files.at("_rocm_sdk_core/lib/libamdhip64.so.7")
    )
