"""The node's rules under `validate`, on stand-ins for /dev, /sys and /proc."""

import random
from dataclasses import replace

import pytest

from envcheck.core.facts.node import Driver, Gpu, Limits, Node
from envcheck.core.facts.target import Facts, System
from envcheck.core.health import drivers, machine
from envcheck.core.health.probing import Timeouts
from envcheck.core.records import decode, encode
from envcheck.matrix import Matrix
from envcheck.model.case import Case
from envcheck.rules import node as node_rules
from envcheck.rules.builtin import RULES
from tests.support.nodes import KFD, MIB, ROOMY
from tests.support.nodes import host as host
from tests.support.rules import findings_of

OWN = [
    name
    for name, rule in RULES.items()
    if rule.check and rule.check.__module__ == node_rules.__name__
]
NVRM = (
    "NVRM version: NVIDIA UNIX {}x86_64 Kernel Module  570.124.06  Wed Feb 26 02:12:04 UTC 2025\n"
    "GCC version: 12\n"
)


def judge(node, env=(), **matrix):
    """What the node's rules say, by rule."""
    facts = Facts(
        tier="gpu" if node.drivers else "exec", system=System("container"), env=dict(env), node=node
    )
    case = Case(decode(Facts, encode(facts)), Matrix(**matrix))
    return {
        found.rule: found for found in findings_of(OWN, case.facts, case.matrix, case.asked_tier)
    }


def complaints(*arguments, **matrix):
    found = [
        each
        for each in judge(*arguments, **matrix).values()
        if each.outcome.value not in ("pass", "skip")
    ]
    assert all(each.fix for each in found)
    return [f"{each.outcome.value} {each.rule}" for each in found]


def test_a_ci_runner_is_not_judged(host):
    host.port("mlx5_0", "1: DOWN")
    host.at("/dev/infiniband/uverbs0").unlink()
    said = judge(
        host.read(limits=Limits(64 * MIB, 65536, False, 1024)), fabric="infiniband", gpus=8
    )
    assert {rule: found.outcome.value for rule, found in said.items()} == {
        "fabric-ports": "skip",
        "gpu-count": "skip",
    }


POOR = Limits(64 * MIB, 65536, False, 1024)


def test_nor_is_one_on_which_libcuda_has_made_its_control_device(host):
    host.write("/dev/nvidiactl")
    assert set(judge(host.read(limits=POOR), fabric="infiniband")) == {"fabric-ports"}
    assert (
        complaints(host.read(devices={"/dev/nvidiactl": "Permission denied"}), fabric="infiniband")
        == []
    )
    host.write("/proc/driver/nvidia/version", NVRM.format(""))
    assert complaints(host.read(), fabric="infiniband") == ["fail fabric-ports"]


def test_nor_is_one_whose_ethernet_adapter_has_a_verbs_device(host):
    host.port("mana_0", layer="Ethernet")
    assert (
        complaints(host.read(limits=POOR))
        == complaints(host.read(limits=POOR), fabric="infiniband")
        == []
    )
    assert complaints(host.read(limits=POOR), fabric="roce") == [
        "fail locked-memory",
        "warn open-files",
    ]


def test_the_mig_instances_of_one_gpu_need_no_shared_memory():
    parted = Gpu(0, mig=True, instances=("MIG-a", "MIG-b"), seen=2)
    node = Node((Driver("cuda", "NVML", "answered", gpus=(parted,)),), live=True, limits=POOR)
    assert complaints(node, gpus=2) == []


@pytest.mark.parametrize(
    ("gpus", "limits", "env", "expected"),
    [
        (4, {}, {}, []),
        (4, {"shm": 64 * MIB}, {}, ["fail shared-memory"]),
        (4, {"shm": 0}, {}, ["fail shared-memory"]),
        (4, {"shm": 512 * MIB}, {}, ["warn shared-memory"]),
        (4, {"shm": 64 * MIB}, {"NCCL_SHM_DISABLE": "1"}, []),
        (4, {"shm": 64 * MIB}, {"CUDA_VISIBLE_DEVICES": "2"}, []),
        (1, {"shm": 64 * MIB, "open_files": 1024}, {}, []),
        (4, {"open_files": 1024}, {}, ["warn open-files"]),
        (4, {"memlock": 65536}, {}, []),
    ],
)
def test_launch_settings(host, gpus, limits, env, expected):
    host.gpus(gpus)
    assert complaints(host.read(limits=replace(ROOMY, **limits)), env) == expected


def test_memlock_matters_only_to_rdma(host):
    host.port("mlx5_0")
    low = replace(ROOMY, memlock=8 * MIB)
    assert complaints(host.read(limits=low)) == ["fail locked-memory"]
    assert complaints(host.read(limits=replace(low, memlock=4096 * MIB))) == ["warn locked-memory"]
    assert (
        complaints(host.read(limits=replace(low, ipc_lock=True))) == complaints(host.read()) == []
    )
    assert complaints(host.read(limits=low), {"NCCL_IB_DISABLE": "1"}) == []
    host.port("mlx5_0", "1: DOWN", "2: Polling")
    assert complaints(host.read(limits=low)) == []


def test_a_capability_of_a_user_namespace_lifts_no_limit(host):
    host.write("/proc/self/status", "CapPrm:\t0\nCapEff:\t0000000000004000\n")
    for mapping, lifts in (("  0  0 4294967295\n", True), ("0 1000 1\n", False)):
        host.write("/proc/self/uid_map", mapping)
        assert machine.read_machine(str(host.folder)).limits.ipc_lock is lifts


@pytest.mark.parametrize(
    ("fabric", "hca", "outcome", "words"),
    [
        ("infiniband", "", "pass", "2 of 3 InfiniBand"),
        ("infiniband", "mlx5_1", "fail", "not active: mlx5_1:1 DOWN (Polling)"),
        ("infiniband", "=mlx5_0:1,mlx5_1:1", "fail", "not active: mlx5_1:1"),
        ("infiniband", "mlx5", "pass", "2 of 3"),
        ("infiniband", "^=mlx5_1", "pass", "2 of 2"),
        ("infiniband", "mlx4", "fail", "selects none"),
        ("roce", "", "fail", "No RoCE port is active"),
        ("efa", "", "fail", "no EFA port, only InfiniBand and RoCE"),
    ],
)
def test_ports(host, fabric, hca, outcome, words):
    host.port("mlx5_0")
    host.port("mlx5_10")
    host.port("mlx5_1", "1: DOWN", "2: Polling")
    host.port("mlx5_2", "1: DOWN", "3: Disabled", "Ethernet")
    found = judge(host.read(), {"NCCL_IB_HCA": hca}, fabric=fabric)["fabric-ports"]
    assert (found.outcome.value, words in found.message) == (outcome, True), found
    assert complaints(host.read()) == []


def test_other_fabrics_and_states(host):
    host.port("rdmap16s27", layer="Unspecified")
    host.write("/dev/cxi0")
    host.write("/sys/class/cxi/cxi0/device/net/hsn0/operstate", "up\n")
    assert (
        complaints(host.read(), fabric="efa") == complaints(host.read(), fabric="slingshot") == []
    )
    host.write("/sys/class/cxi/cxi0/device/net/hsn0/operstate", "down\n")
    assert complaints(host.read(), fabric="slingshot") == ["fail fabric-ports"]
    assert complaints(host.read(ports=(), unread="/sys is not mounted"), fabric="roce") == [
        "unknown fabric-ports"
    ]
    host.port("mlx5_0")
    host.port("mlx5_1", "2: INIT")
    assert complaints(host.read(), fabric="infiniband") == ["warn fabric-ports"]


def test_gpudirect_and_verbs_devices(host):
    host.gpus(1)
    host.port("mlx5_0")
    host.write("/proc/sys/kernel/osrelease", "5.15.0-91-generic\n")
    host.write("/proc/driver/nvidia/version", NVRM.format(""))
    assert (complaints(host.read(), fabric="infiniband"), complaints(host.read())) == (
        ["warn gpudirect"],
        [],
    )
    host.write("/proc/driver/nvidia/version", NVRM.format("Open Kernel Module for "))
    assert "DMA-BUF" in judge(host.read(), fabric="infiniband")["gpudirect"].message
    host.write("/sys/module/nvidia_peermem/version")
    assert "nvidia_peermem" in judge(host.read(), fabric="infiniband")["gpudirect"].message
    host.at("/dev/infiniband/uverbs0").unlink()
    assert (complaints(host.read(), fabric="infiniband"), complaints(host.read())) == (
        ["fail device-access"],
        [],
    )


def test_every_digit_of_the_module_counts(host):
    host.write("/proc/driver/nvidia/version", NVRM.format(""))
    assert complaints(host.read(libraries={"/l/libcuda.so": "570.124.06"})) == []
    node = host.read(libraries={"/l/libnvidia-ml.so": "570.124.04"})
    assert (
        "module is 570.124.06, and /l/libnvidia-ml.so is 570.124.04"
        in judge(node)["driver-mismatch"].message
    )
    assert complaints(replace(node, drivers=(Driver("cuda", "NVML", "error", 18),))) == [
        "fail driver-mismatch"
    ]
    assert complaints(replace(node, module="")) == []  # as under WSL


def test_kfd_answers_where_there_is_no_amd_smi(host):
    host.write(f"{KFD}/0/properties", "gfx_target_version 0\n")
    host.write(
        f"{KFD}/1/properties", "gfx_target_version 90010\ndrm_render_minor 128\nunique_id 255\n"
    )
    host.write(f"{KFD}/1/mem_banks/0/properties", f"heap_type 1\nsize_in_bytes {64 << 30}\n")
    host.write("/sys/class/drm/renderD128/device/ras/umc_err_count", "ue: 2\nce: 9\n")
    assert drivers.ask_amd({}, "/", Timeouts.after(10), (), str(host.folder)).state == "absent"
    host.write("/dev/kfd")
    host.write("/dev/dri/renderD128")
    driver = drivers.ask_amd({}, "/", Timeouts.after(10), (), str(host.folder))
    assert driver.gpus == (Gpu(0, "gfx90a", "GPU-00000000000000ff", memory=64 << 30, ecc=2),)
    assert complaints(Node((driver,)), gpus=1) == ["fail gpu-state"]


def test_damaged_kernel_files_raise_nothing(host):
    host.port("mlx5_0")
    host.write("/dev/kfd")
    paths = [path for path in host.folder.rglob("*") if path.is_file()]
    paths += map(
        host.fresh, (f"{KFD}/1/properties", "/proc/self/status", "/proc/sys/kernel/osrelease")
    )
    pieces = [
        b"gfx_target_version ",
        b"CapEff:",
        b"9" * 25,
        b"4",
        b": ",
        b".",
        b"\n",
        b"\xff",
        b"\0",
        b"-",
    ]
    chance = random.Random(1)
    for _ in range(100):
        for path in paths:
            path.write_bytes(b"".join(chance.choices(pieces, k=chance.randrange(6))))
        gpus = machine.read_kfd(str(host.folder))
        assert "fabric-ports" in judge(
            host.read(drivers=(Driver("rocm", gpus=gpus),)), fabric="infiniband"
        )


def test_amd_devices_are_tested_and_not_their_groups():
    node = Node(
        live=True,
        devices={"/dev/kfd": "Permission denied", "/dev/dri/renderD128": ""},
        limits=ROOMY,
    )
    assert complaints(node, accelerator="rocm") == ["fail device-access"]
    assert (complaints(node), complaints(node, accelerator="cuda")) == (["warn device-access"], [])
    given = {
        "/dev/kfd": "",
        "/dev/dri/renderD128": "Operation not permitted",
        "/dev/dri/renderD129": "",
    }
    assert complaints(replace(node, devices=given), accelerator="rocm") == []
    assert complaints(replace(node, devices={"/dev/kfd": ""}), accelerator="rocm") == [
        "fail device-access"
    ]
