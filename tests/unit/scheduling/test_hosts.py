"""`envcheck hosts` on saved outputs. tests/integration has it ask the real schedulers."""

import io
import json
import sys
from types import SimpleNamespace

import pytest
import yaml

from envcheck.cli.main import main
from envcheck.matrix.document import tomllib
from tests.support.schedulers import GKE, as_list, discovered, node, resource_slice, slurm_node

A100 = discovered("NVIDIA-A100-SXM4-80GB", "8.0", "580.65.06")
GKE_DRIVER = "cloud.google.com/cuda.driver-version.full"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
SLURM = slurm_node("g1", "gpu:a100:4(S:0-1)") + slurm_node("c1", "(null)", partitions="cpu")


def test_one_host_for_each_kind(hosts):
    shared = discovered("NVIDIA-A100-SXM4-80GB-SHARED", "8.0", "580.65.06")
    older = discovered("NVIDIA-A100-SXM4-80GB", "8.0", "535.104.05")
    nodes = [node("a1", A100), node("a2", shared), node("b", older), node("c", A100, "arm64")]
    result = hosts(as_list(*nodes, node("no-gpu")))

    assert list(result.matrix.hosts) == [
        "a100-535.104.05",
        "a100-580.65.06",
        "a100-580.65.06-arm64",
    ]
    assert [host.cpu for host in result.matrix.hosts.values()] == ["amd64", "amd64", "arm64"]
    assert '# 2 nodes (a[1-2])\n[hosts."a100-580.65.06"]' in result.out
    assert result.err == ""
    assert hosts(as_list(*reversed(nodes))).out == result.out


@pytest.mark.parametrize(
    ("labels", "gpu", "driver"),
    [
        (discovered("Tesla-T4", "7.5", "470.82.01", new=False), "T4", "470.82.01"),
        (discovered("Tesla-T4", "7.5", "570.26", new=False), "T4", "570.26"),
        (discovered("Tesla-T4-SHARED", None, "550.54.15", old=False), "T4", "550.54.15"),
        (discovered("NVIDIA-A100-SXM4-40GB-MIG-1g.5gb-SHARED"), "A100", None),
        (discovered("NVIDIA-H100-80GB-HBM3-MIG-INVALID"), "H100", None),
        ({"nvidia.com/mig-1g.5gb.product": "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb"}, "A100", None),
        (discovered("NVIDIA-L4", driver="unknown"), "L4", None),
        ({"nvidia.com/cuda.driver.major": "550"}, None, "550"),
        ({"nvidia.com/gpu.compute.major": "8", "nvidia.com/gpu.compute.minor": "9"}, "sm_89", None),
        ({"nvidia.com/gpu.present": "true"}, None, None),
        ({**A100, GKE: "nvidia-tesla-a100"}, "A100", "580.65.06"),
        (
            {GKE: "nvidia-h100-mega-80gb", "cloud.google.com/gke-gpu-driver-version": "latest"},
            "H100",
            None,
        ),
        ({"karpenter.k8s.aws/instance-gpu-name": "a10g"}, "A10G", None),
        ({"eks.amazonaws.com/instance-gpu-name": "l40s"}, "L40S", None),
        ({"karpenter.azure.com/sku-gpu-name": "V100"}, "V100", None),
        ({"k8s.amazonaws.com/accelerator": "nvidia-tesla-t4"}, "T4", None),
        ({"k8s.amazonaws.com/accelerator": "true"}, None, None),
        (
            {
                "kubernetes.azure.com/accelerator": "nvidia",
                INSTANCE_TYPE: "Standard_NC24ads_A100_v4",
            },
            "A100",
            None,
        ),
        (
            {"kubernetes.azure.com/accelerator": "nvidia", INSTANCE_TYPE: "Standard_NC6s_v3"},
            None,
            None,
        ),
        (
            {
                "amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM",
                "amd.com/gpu.driver-version": "6.3.6",
            },
            "MI300X",
            None,
        ),
        ({"amd.com/gpu.product-name": "Aldebaran", "amd.com/gpu.device-id": "740f"}, "MI210", None),
        (
            {"beta.amd.com/gpu.device-id": "738c", "beta.amd.com/gpu.device-id.738c": "4"},
            "MI100",
            None,
        ),
    ],
)
def test_what_labels_state(hosts, labels, gpu, driver):
    assert hosts(as_list(node("n", labels))).kinds == [(gpu, driver)]


def test_a_missing_label_leaves_its_key_out(hosts):
    result = hosts(as_list(node("n", discovered("NVIDIA-L4"), cpu=None)))

    assert set(tomllib.loads(result.out)["hosts"]["l4-unknown-cpu"]) == {"gpu", "labels"}
    assert "names no driver" in result.err


def test_the_runtime_is_stated_for_the_whole_fleet(hosts):
    nodes = as_list(node("a", A100), node("b", {GKE: "nvidia-l4"}))
    result = hosts(nodes, "--runtime=cdi", "--toolkit=v1.20.0")

    assert {(host.runtime, host.toolkit) for host in result.matrix.hosts.values()} == {
        ("cdi", "1.20.0")
    }
    assert "--runtime gke" in hosts(nodes).err


def test_nodes_with_no_model_are_told_apart_by_their_instance_type(hosts):
    gpus = {"nvidia.com/gpu": "1"}
    nodes = [node(name, {INSTANCE_TYPE: f"{name}.xlarge"}, gpus=gpus) for name in ("g5", "g6")]
    result = hosts(as_list(*nodes, node("drained", gpus={"nvidia.com/gpu": "0"})))

    assert list(result.matrix.hosts) == ["unknown-gpu-g5.xlarge", "unknown-gpu-g6.xlarge"]
    assert "2 nodes (g[5-6]): the scheduler names no GPU model" in result.err


def test_gkes_pools_tell_the_drivers_of_its_annotations_apart(hosts):
    def in_pool(name, pool, driver):
        labels = {GKE: "nvidia-l4", "cloud.google.com/gke-nodepool": pool}
        return node(name, labels, annotations={GKE_DRIVER: driver})

    nodes = [("a", "new", "580.82.07"), ("b", "mixed", "580.82.07"), ("c", "mixed", "535.230.02")]
    old, new = hosts(as_list(*(in_pool(*each) for each in nodes))).matrix.hosts.values()

    assert (old.driver, old.placement.labels, old.placement.node_names) == (
        "535.230.02",
        (),
        ("c",),
    )
    assert [selector["cloud.google.com/gke-nodepool"] for selector in new.placement.labels] == [
        "new"
    ]
    assert new.placement.node_names == ("b",)


def test_slices_state_every_gpu_of_a_node(hosts):
    stale = resource_slice("d", ("Tesla T4", "7.5.0", "470.82.1"))
    gpus = [("NVIDIA A100-SXM4-80GB", "8.0.0", "580.65.6"), ("NVIDIA L4", "8.9.0", "580.65.6")]
    beta = resource_slice("e", ("NVIDIA H100 NVL", "9.0.0", "570.26.0"))
    beta["spec"]["devices"] = [{"name": "gpu-0", "basic": beta["spec"]["devices"][0]}]

    nodes = [node("a", A100), node("d"), node("e")]
    result = hosts(as_list(*nodes, stale, resource_slice("d", *gpus, generation=2), beta))

    assert result.kinds == [("A100", "580.65.06"), ("H100", "570.26"), ("L4", "580.65.06")]
    names = [host.placement.node_names for host in result.matrix.hosts.values()]
    assert names == [("d",), ("e",), ("d",)]


def test_a_node_with_two_models_of_amds(hosts):
    labels = {"amd.com/gpu.device-id.740f": "2", "amd.com/gpu.device-id.738c": "1"}
    assert hosts(as_list(node("n", labels))).kinds == [("MI100", None), ("MI210", None)]


def test_an_unknown_gpu_stays_as_a_comment_with_its_row(hosts, tmp_path):
    nodes = as_list(node("a", A100), node("z1", discovered("NVIDIA-Z900-SXM9-MIG-1g.5gb")))
    result = hosts(nodes)

    row = 'NVIDIA-Z900-SXM9 = { arch = "sm_NN", line = "data-center" }'
    assert (result.kinds, result.matrix.fleet.unknown_nodes) == ([("A100", "580.65.06")], ("z1",))
    assert f"# [vendor.gpus]\n# {row}\n" in result.out
    assert '1 node (z1): unknown GPU "NVIDIA-Z900-SXM9"' in result.err

    site = tmp_path / "site.toml"
    site.write_text(f"schema = 1\n[vendor.gpus]\n{row.replace('NN', '130')}\n")
    result = hosts(nodes, f"--matrix={site}")
    assert [host.gpu.arch for host in result.matrix.hosts.values()] == ["sm_80", "sm_130"]
    assert result.matrix.fleet.unknown_nodes == ()


@pytest.mark.parametrize("product", ["NVIDIA-Z900", "NVIDIA-A100-SXM4-80GB"])
def test_the_capability_wins_over_a_name_that_does_not_have_it(hosts, product):
    result = hosts(as_list(node("n", discovered(product, "13.0"))))

    assert result.kinds == [("sm_130", None)]
    assert 'arch = "sm_130"' in result.err


@pytest.mark.parametrize(
    ("item", "words"),
    [
        (node("n", A100, cpu="riscv64"), "does not know the CPU riscv64"),
        (node("n", discovered("NVIDIA-GH200-480GB")), "comes only with arm64"),
        (node("n", discovered("MI300X", driver="580.65.06")), "does not go with"),
        (node("n", {"amd.com/gpu.device-id": "ffff"}), 'arch = "gfxNNN"'),
    ],
)
def test_a_node_that_no_host_can_state_is_listed(hosts, item, words):
    result = hosts(as_list(item))

    assert (result.kinds, result.matrix.fleet.unknown_nodes) == ([], ("n",))
    assert words in result.err
    assert "`validate` fails" in result.err


def test_a_windows_node_is_no_host_and_matches_no_selector(hosts):
    windows = node("w", {**A100, "kubernetes.io/os": "windows"})
    (host,) = hosts(as_list(node("a", A100), windows)).matrix.hosts.values()

    assert (host.placement.labels, host.placement.node_names) == ((), ("a",))


@pytest.mark.parametrize(
    "text", ['x"\n[hosts.evil]\ngpu = "T4', "x\r\x1b[2J\x7f\u2028'''", "a,b=c", "x\\", "\ud800x"]
)
def test_names_and_labels_stay_text(hosts, text):
    nodes = [
        node(text, discovered(text)),
        node(f"{text}2", {INSTANCE_TYPE: text}, gpus={"nvidia.com/gpu": "1"}),
        node(f"{text}3", discovered(f"NVIDIA-L4-MIG-{text}")),
    ]
    result = hosts(as_list(*nodes))

    assert "evil" not in result.matrix.hosts
    assert not any(host.placement.labels for host in result.matrix.hosts.values())
    assert "\x1b" not in result.out + result.err


def test_many_nodes_give_a_short_matrix(hosts):
    names = [f"ip-10-{number % 251}-{number}.internal" for number in range(2000)]
    result = hosts(as_list(*(node(name, A100) for name in names)))

    assert "# 2000 nodes" in result.out
    assert len(result.out) < 1000


@pytest.mark.parametrize(
    "save",
    [
        json.dumps,
        yaml.safe_dump,
        lambda item: "---\n" + yaml.safe_dump(item).replace("'06'", "06") + "---\n",
        lambda item: json.dumps({"kind": "NodeList", "items": [{"metadata": item["metadata"]}]}),
        lambda item: as_list(item).replace("\n", "\r\n").encode("utf-16"),
        lambda item: as_list(item).encode("utf-8-sig"),
        lambda item: json.dumps([item]),
    ],
)
def test_the_forms_in_which_nodes_are_saved(hosts, save):
    item = node("n", discovered("NVIDIA-L4", "8.9", "580.65.06", new=False))
    assert hosts(save(item)).out == hosts(as_list(item)).out


def test_objects_of_other_kinds_are_named(hosts):
    result = hosts(as_list(node("a", A100), {"kind": "Pod"}))

    assert result.kinds == [("A100", "580.65.06")]
    assert "skipped: Pod" in result.err


def test_standard_input(monkeypatch, capfd):
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(SLURM.encode())))

    assert main(["hosts", "-"]) == 0
    assert "[hosts.a100]" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("content", "status", "words"),
    [
        ("", 2, "is empty"),
        (b"\x1f\x8b\x08\x00\x00\x00\xff\x00\x00", 2, "not a text file"),
        (as_list(node("n", A100))[:200], 2, "not valid JSON"),
        (as_list({"kind": "Pod"}), 2, "holds Pod objects"),
        ("NAME STATUS ROLES\nn1 Ready <none>\n", 2, "kubectl get nodes -o json"),
        ("Name: n1\nLabels: a=b\n   c: d: e\n", 2, "kubectl get nodes -o json"),
        ('{"meta": {}, "nodes": []}', 2, "scontrol show nodes"),
        ("[1, 2]", 2, "not a list of nodes"),
        ('{"kind": "Node", "metadata": {"name": "n", "labels": [1]}}', 2, "not a list of nodes"),
        ('{"a":' * 100_000, 2, "not a list of nodes"),
        ("[" * 100_000, 2, "not a list of nodes"),
        (as_list(), 3, "has no nodes"),
        (as_list(node("n")), 3, "feature discovery"),
        (slurm_node("c1", "(null)"), 3, "Gres"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_gives_the_cause_and_no_matrix(hosts, content, status, words):
    result = hosts(content)

    assert (result.status, result.out) == (status, "")
    assert words in result.err


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["kubernetes"], 3, "no kubectl on PATH"),
        (["slurm"], 3, "no scontrol on PATH"),
        (["kubernetis"], 2, "Name kubernetes, slurm or a file"),
        (["slurm", "--context=a"], 2, "--context is for"),
        (["kubernetes", "--partition=a"], 2, "--partition is for Slurm"),
    ],
)
def test_a_source_that_cannot_be_asked(monkeypatch, tmp_path, capfd, words, status, message):
    monkeypatch.setenv("PATH", str(tmp_path))

    assert main(["hosts", *words]) == status
    assert message in capfd.readouterr().err


def test_an_amd_node_without_the_labeller_is_not_lost(hosts):
    partitioned = node("parts", gpus={"amd.com/cpx_nps4": "64"})
    waiting = node("waits", {"feature.node.kubernetes.io/amd-gpu": "true"})

    assert "2 nodes (parts, waits)" in hosts(as_list(partitioned, waiting)).err
