"""`envcheck needs`."""

import json
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest

from envcheck.cli.main import main
from tests.support import schedulers, stacks
from tests.support.archives import Layout, tar, write
from tests.support.device import fatbin
from tests.support.needs import need_root
from tests.support.roots import need_sandbox
from tests.support.schedulers import (
    as_list,
    discovered,
    matches,
    node,
    read_terms,
    resource_slice,
    slurm_node,
)
from tests.support.schemas import GENERATED, errors

NEEDS = json.loads(GENERATED["schemas/needs.schema.json"])


@pytest.fixture
def needs(roots, tmp_path, capfd):
    """Runs the command, by default on CUDA 12 for sm_80 and sm_90, and on a fleet of `nodes`."""

    def needs(*options, target=roots[schedulers.cuda_12], nodes=None, more=""):
        if nodes:
            (tmp_path / "nodes").write_text(nodes)
            assert main(["hosts", str(tmp_path / "nodes")]) == 0
            (tmp_path / "fleet.toml").write_text(capfd.readouterr().out + more)
            options = (*options, f"--matrix={tmp_path}/fleet.toml")

        tier = [] if "--tier=exec" in options else ["--tier=static"]
        status = main(["needs", str(target), *tier, *options])
        out, err = capfd.readouterr()

        data = json.loads(out) if out.startswith("{") else None
        assert data is None or errors(NEEDS, data) == []
        return SimpleNamespace(status=status, out=out, err=err, data=data)

    return needs


def test_json_has_the_cpu_the_lowest_driver_and_the_architectures(needs):
    result = needs()

    assert (result.status, result.err) == (0, "")
    assert (result.data["cpu"], result.data["driver"]) == ("amd64", "525.60.13")
    assert result.data["gpus"] == ["sm_80", "sm_86", "sm_87", "sm_89", "sm_90"]


def test_an_image_for_amd(needs, roots):
    data = needs(target=roots[schedulers.rocm]).data
    terms = read_terms(needs("--format=kubernetes", target=roots[schedulers.rocm]).out)

    assert (data["driver"], data["gpus"]) == (None, ["gfx942"])
    assert matches(terms, node("n", {"amd.com/gpu.device-id": "74a1"}))
    assert not matches(terms, node("n", {"amd.com/gpu.device-id": "74a1"}, cpu="arm64"))
    assert not matches(terms, node("n", {"amd.com/gpu.product-name": "AMD_Instinct_MI210"}))
    assert not matches(terms, node("n", discovered("NVIDIA-L4", "8.9")))


def test_an_image_for_no_gpu_runs_on_its_cpu(needs, root):
    stacks.torch(root, cuda=None)
    result = needs(target=root.folder)

    assert (result.status, result.data["gpus"], result.data["driver"]) == (0, [], None)
    assert matches(read_terms(needs("--format=kubernetes", target=root.folder).out), node("n"))


def test_an_image_that_fails_on_any_host_runs_nowhere(needs, root):
    schedulers.cuda_12(root)
    root.at(stacks.NCCL_WHEEL).unlink()
    result = needs("--runtime=docker", target=root.folder)

    assert (result.status, result.data["runs"], result.data["gpus"]) == (1, False, [])
    assert result.data["findings"][0]["rule"] == "library-missing"
    assert "libnccl.so.2" in result.err


@pytest.mark.integration
def test_a_runtime_that_is_not_stated_is_not_assumed(needs, root):
    schedulers.cuda_12(root)
    requirement = "--env=NVIDIA_REQUIRE_CUDA=cuda>=12.8"
    unstated = needs(requirement, target=root.folder)
    stated = needs(requirement, "--runtime=cdi", target=root.folder)

    assert (unstated.data["driver"], stated.data["driver"]) == ("570", "525.60.13")
    assert ("--runtime" in unstated.err, stated.err) == (True, "")


@pytest.mark.integration
def test_a_hosts_variables_count_for_its_nodes_alone(needs, root):
    schedulers.cuda_12(root)
    stacks.nccl(root, "/opt/old/libnccl.so.2", "2.14.3")
    nodes = slurm_node("a", "gpu:a100:1") + slurm_node("h", "gpu:h100:1")
    env = '[hosts.h100.env]\nLD_LIBRARY_PATH = "/opt/old"\n'

    result = needs("--format=slurm", target=root.folder, nodes=nodes, more=env)
    assert result.out == "--gres=gpu:1 --exclude=h\n"


def test_an_expired_waiver_fails_everywhere_as_it_fails_validate(needs):
    waiver = '[[waive]]\nrule = "tier"\nreason = "so"\nuntil = 2001-01-01\n'
    result = needs("--format=slurm", nodes=slurm_node("a", "gpu:a100:1"), more=waiver)

    assert (result.status, result.out) == (1, "")
    assert "waiver-expired" in result.err


def test_a_fleets_affinity_has_its_passing_hosts_and_no_other_node(needs):
    l4, t4 = ("NVIDIA L4", "8.9.0", "580.65.6"), ("Tesla T4", "7.5.0", "580.65.6")
    nodes = [
        node("good", discovered("NVIDIA-L4", "8.9", "550.54.15")),
        node("old", discovered("NVIDIA-L4", "8.9", "470.82.01")),
        node("waived", discovered("Tesla-V100-SXM2-32GB", "7.0", "550.54.15")),
        node("cloud", {schedulers.GKE: "nvidia-l4"}),
        node("cloud-old", {schedulers.GKE: "nvidia-l4", **discovered("L4", "8.9", "470.82.01")}),
        node("unnamed", gpus={"nvidia.com/gpu": "1"}),
        *map(node, ["dra", "dra-mixed", "dra-unknown", "cpu"]),
    ]
    slices = [
        resource_slice("dra", l4),
        resource_slice("dra-mixed", l4, t4),
        resource_slice("dra-unknown", l4, ("NVIDIA Z900", "", "580.65.6")),
    ]
    waiver = '[[waive]]\nrule = "gpu-arch"\nhost = "v100-*"\nreason = "so"\n'
    result = needs("--format=kubernetes", nodes=as_list(*nodes, *slices), more=waiver)

    matched = [item["metadata"]["name"] for item in nodes if matches(read_terms(result.out), item)]
    assert matched == ["good", "waived", "cloud", "dra"]
    assert "dra-mixed, dra-unknown" in result.err


@pytest.mark.parametrize("form", ["json", "kubernetes"])
def test_a_fleet_on_which_it_runs_nowhere(needs, form):
    result = needs(f"--format={form}", nodes=as_list(node("n", discovered("Tesla-T4"))))

    assert result.status == 1
    assert "no code for the T4" in result.err
    assert result.out == "" or (result.data["hosts"], result.data["driver"]) == (
        {"t4": "fail"},
        "525.60.13",
    )


def test_a_fleet_with_no_known_gpu_passes_neither_command(needs, roots, tmp_path):
    result = needs("--format=slurm", nodes=slurm_node("z", "gpu:z900:1"))
    assert (result.status, result.out) == (1, "")

    target = str(roots[schedulers.cuda_12])
    assert main(["validate", target, "--tier=static", f"--matrix={tmp_path}/fleet.toml"]) == 1


@pytest.mark.parametrize(
    ("gres_by_node", "expected"),
    [
        ({"a": "gpu:a100:4", "h": "gpu:h100:4", "c": "(null)"}, ["--gres=gpu:2"]),
        (
            {"a": "gpu:a100:4", "t": "gpu:t4:4", "u": "gpu:4", "z": "gpu:z900:4"},
            ["--gres=gpu:2", "--exclude=t,u,z"],
        ),
        ({"a": "gpu:a100:4", "m": "gpu:a100:2,gpu:t4:2"}, ["--gres=gpu:a100:2"]),
        ({"a": "gpu:a100:4", "$(id);'": "gpu:t4:4"}, ["--gres=gpu:2", "--exclude=$(id);'"]),
        (
            {"a": "gpu:a100:4", **{f"t{number:03}": "gpu:t4:4" for number in range(200)}},
            ["--gres=gpu:2", "--exclude=t[000-199]"],
        ),
        (
            {"a": "gpu:a100:4", **{f"r{rack}n1": "gpu:t4:4" for rack in range(100, 150)}},
            ["--gres=gpu:2", "--exclude=" + ",".join(f"r{rack}n1" for rack in range(100, 150))],
        ),
    ],
)
def test_the_options_of_sbatch(needs, gres_by_node, expected):
    nodes = "".join(slurm_node(*each) for each in gres_by_node.items())
    result = needs("--format=slurm", "--gpus-per-node=2", nodes=nodes)

    assert shlex.split(result.out) == expected


@pytest.mark.parametrize(
    ("options", "nodes", "words"),
    [
        (["--format=slurm"], None, "envcheck hosts slurm"),
        (["--format=slurm", "--host=gpu=A100"], None, "envcheck hosts slurm"),
        (["--format=kubernetes"], slurm_node("a", "gpu:a100:1"), "--format slurm"),
        (["--gpus-per-node=2"], None, "only for --format slurm"),
    ],
)
def test_bad_usage(needs, options, nodes, words):
    result = needs(*options, nodes=nodes)

    assert (result.status, result.out) == (2, "")
    assert words in result.err


@pytest.mark.integration
def test_each_architecture_is_rehearsed(needs, root):
    need_sandbox()
    source = """
import ctypes
try:
    cuda = ctypes.CDLL("libcuda.so.1")
except OSError:
    pass
else:
    major = ctypes.c_int()
    cuda.cuInit(0)
    cuda.cuDeviceGetAttribute(ctypes.byref(major), 75, 0)
    if major.value == 8:
        import kernels_for_ampere
"""
    stacks.torch(root, source=source, device=fatbin("sm_80", "sm_90"))

    assert root.judge(tier="exec", hosts=["A100"]).report.verdict == "fail"
    assert needs("--tier=exec", target=root.folder).data["gpus"] == ["sm_90"]


def test_the_trials_start_the_job_as_the_declared_hosts_do(needs, root, tmp_path):
    schedulers.cuda_12(root)
    host = 'schema = 1\n[hosts.dgx]\ngpu = "A100"\ndriver = "550.54.15"\nruntime = "enroot"\n'
    env = 'env = { NVIDIA_VISIBLE_DEVICES = "all", NVIDIA_DRIVER_CAPABILITIES = "all" }\n'

    def answer(matrix):
        (tmp_path / "site.toml").write_text(matrix)
        data = needs(f"--matrix={tmp_path}/site.toml", target=root.folder).data
        return data["driver"], "sm_90" in data["gpus"]

    assert answer(host + env) == ("525.60.13", True)
    assert answer(host) == (None, False)


@pytest.mark.parametrize("cuda", [None, pytest.param("12.4", marks=pytest.mark.integration)])
def test_an_affinity_for_any_cluster_heeds_a_hosts_user(needs, root, cuda):
    need_root()
    stacks.torch(root, cuda=cuda)
    root.at("torch").chmod(0o750)

    def status_as(user):
        options = ("--format=kubernetes", f"--host=user={user}", "--command=python3 -m torch")
        return needs(*options, target=root.folder).status

    root.write("torch/__main__.py")
    assert (status_as("7:0"), status_as("7:7")) == (0, 1)


@pytest.mark.parametrize(
    ("options", "placed"),
    [([], ["amd64", "arm64"]), (["--platform=linux/arm64"], ["arm64"])],
)
@pytest.mark.parametrize("broken", ["", "arm64"])
def test_each_node_is_judged_by_the_platform_that_it_pulls(
    needs, tmp_path, options, placed, broken
):
    layout = Layout()
    images = []
    for cpu, machine in (("amd64", b"\x3e"), ("arm64", b"\xb7")):
        shell = Path("/bin/sh").read_bytes()
        files = {"bin/sh": shell[:18] + machine + shell[19:]}
        if cpu != broken:
            files["opt/model"] = "weights"
        images.append(layout.image([tar(files)], "gzip", architecture=cpu))

    image = write(tmp_path / "image.tar", layout.holding(layout.index(*images)))
    nodes = [node(cpu, discovered("NVIDIA-L4", "8.9"), cpu=cpu) for cpu in ("amd64", "arm64")]
    more = '[files]\n"/opt/model" = true\n'
    result = needs("--format=kubernetes", *options, target=image, nodes=as_list(*nodes), more=more)

    terms = read_terms(result.out) if result.out else []
    matched = [item["metadata"]["name"] for item in nodes if matches(terms, item)]
    assert matched == [cpu for cpu in placed if cpu != broken], result.err
    assert ("--platform" in result.err) == bool(options)
