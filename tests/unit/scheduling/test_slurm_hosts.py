"""`envcheck hosts` on the saved output of scontrol."""

import pytest

from envcheck.node_names import expand_ranges
from tests.support.schedulers import slurm_node

SLURM = slurm_node("g1", "gpu:a100:4(S:0-1)") + slurm_node("c1", "(null)", partitions="cpu")


def list_nodes(host):
    return {gres: expand_ranges(ranges) for gres, ranges in host.placement.gres.items()}


@pytest.mark.parametrize(
    ("gres", "features", "expected"),
    [
        ("gpu:a100:4(S:0-1),lscratch:200", "ib", {"A100": "gpu:a100"}),
        (
            "gpu:a100:2(S:0,2),gpu:v100:1(S:1)",
            "GPU_CC:8.0",
            {"A100": "gpu:a100", "V100": "gpu:v100"},
        ),
        ("gpu:tesla_t4:no_consume:1,mps:t4:100,shard:t4:8", "ib", {"T4": "gpu:tesla_t4"}),
        ("gpu:nvidia_a100_3g.39gb:2", "ib", {"A100": "gpu:nvidia_a100_3g.39gb"}),
        ("gpu:1g.10gb:7", "h100,ib", {"H100": "gpu:1g.10gb"}),
        ("gpu:1g.10gb:7", "ib", {None: "gpu:1g.10gb"}),
        ("gpu:4", "GPU_BRD:TESLA,GPU_SKU:A100_SXM4,GPU_MEM:80GB,GPU_CC:8.0", {"A100": "gpu"}),
        ("gpu:4", "cc80", {"sm_80": "gpu"}),
        ("gpu:4", "rhel,8.6,2080", {None: "gpu"}),
        ("gpu:4", "a100,v100", {None: "gpu"}),
        ("gpu:tesla:4", "v100", {"V100": "gpu:tesla"}),
        ("gpu:tesla:4", "(null)", {None: "gpu:tesla"}),
        ("gpu", "l40s", {"L40S": "gpu"}),
        ("gpu:v100:0,gpu:mi300x:8", "ib", {"MI300X": "gpu:mi300x"}),
    ],
)
def test_what_slurm_states(hosts, gres, features, expected):
    found = hosts(slurm_node("n1", gres, features)).matrix.hosts.values()

    assert {host.model: list_nodes(host) for host in found} == {
        model: {name: ["n1"]} for model, name in expected.items()
    }
    assert {(host.cpu, host.driver) for host in found} == {("amd64", None)}


@pytest.mark.parametrize("name", ["rtx6000", "a100_fat", "a6000_ada", "big", "gpu2", "2080x"])
def test_the_suggested_row_makes_a_sites_type_known(hosts, tmp_path, name):
    text = slurm_node("n1", f"gpu:{name}:4")
    row = hosts(text).out.partition("# [vendor.gpus]\n# ")[2].splitlines()[0]
    (tmp_path / "site.toml").write_text(f"schema = 1\n[vendor.gpus]\n{row.replace('NN', '89')}")

    (host,) = hosts(text, f"--matrix={tmp_path}/site.toml").matrix.hosts.values()
    assert host.gpu.arch == "sm_89"


def test_slurms_free_text_is_not_read(hosts):
    down = slurm_node("g2", "gpu:a100:4", arch="", reason="was Arch=aarch64 Gres=gpu:v100:1")
    text = SLURM + down + slurm_node("g3", "gpu:gh200:1", arch="aarch64")
    result = hosts(text)

    assert list(result.matrix.hosts) == ["a100-unknown-cpu", "a100", "gh200-arm64"]
    assert hosts(text.replace("\n   ", " ").replace("\n\n", "\n")).out == result.out
    assert (
        hosts(f"$ scontrol show nodes\n{text}".replace("\n", "\r\n").encode("utf-16")).out
        == result.out
    )


def test_a_partition_limits_the_nodes(hosts):
    text = SLURM + slurm_node("v1", "gpu:v100:1", partitions="old,all")
    result = hosts(text, "--partition=old")

    assert (result.kinds, result.matrix.fleet.partition) == ([("V100", None)], "old")
    assert "all, cpu, gpu, old" in hosts(text, "--partition=gup").err


def test_a_record_that_was_cut_short_is_named(hosts):
    assert "no Gres= for g9" in hosts(SLURM + "NodeName=g9 Arch=x86_64\n").err


def test_a_node_that_has_never_registered_its_cpu_is_named(hosts):
    result = hosts("NodeName=asleep Gres=gpu:a100:4\n" + slurm_node("awake", "gpu:a100:4"))

    assert "1 node (asleep): the scheduler names no CPU" in result.err
