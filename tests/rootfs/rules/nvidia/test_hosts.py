"""Whether a target works on each NVIDIA host: its GPU, its driver and its runtime."""

import json

import pytest

from envcheck.cli.main import main
from envcheck.core.collect import collect
from envcheck.core.filesystem import DirectoryFileSystem
from envcheck.core.plan import DOCKER_PATH, Launch, Plan
from envcheck.matrix import Matrix
from envcheck.rules.evaluation import evaluate as judge
from tests.support import stacks
from tests.support.device import fatbin


def on(root, host, matrix=""):
    return root.judge(matrix, hosts=[host])


@pytest.mark.parametrize(
    ("code", "gpu", "runs"),
    [
        *(
            ("sm_80", "A100", True),
            ("sm_80", "L40S", True),
            ("sm_86", "A100", False),
            ("sm_80", "H100", False),
        ),
        *(
            ("sm_100", "RTX 5090", False),
            ("compute_80:8.0", "B200", True),
            ("compute_90:8.0", "A100", False),
        ),
        *(("sm_90a", "H100", True), ("compute_90a:8.0", "B200", False), ("sm_100a", "B300", False)),
        *(("sm_100f", "B300", True), ("compute_100f:8.8", "sm_120", False)),
    ],
)
def test_which_code_runs_where(root, code, gpu, runs):
    stacks.torch(root, "12.9", device=fatbin("sm_70", code))
    verdict = on(root, f"gpu={gpu},driver=580")
    if runs:
        verdict.is_clean()
    else:
        verdict.only("fail", "gpu-arch", "torch", "libtorch_cuda.so", "error 209", "sm_70")


def test_ptx_must_be_known_to_the_driver_unless_a_cubin_fits(root):
    stacks.torch(root, "12.8", device=fatbin("sm_80", "compute_80:8.7"))
    on(root, "gpu=A100,driver=535.104.05").is_clean()
    on(root, "gpu=H100,driver=570.26").is_clean()
    on(root, "gpu=H100,driver=535.104.05").only(
        "fail", "gpu-arch", "torch", "PTX 8.7", "error 222", "driver to 570"
    )
    on(root, "gpu=H100").has("pass", "gpu-arch", "torch", "driver 570 or later")


def test_what_is_newer_than_the_table_is_unknown_until_a_site_adds_it(root):
    stacks.torch(root, "14.0", device=fatbin("compute_90:10.0"))
    host = "gpu=H100,driver=700.10"
    assert on(root, host).hosts() == {host: ["unknown driver-version", "unknown gpu-arch"]}
    assert on(root, host).report.exit_status == 1
    rows = (
        '[vendor.cuda."14.0"]\ndriver = "690.1"\nptx = "10.0"\nfloor = "690"\n'
        'lowest_gpu = "sm_80"\n'
    )
    rows += '[vendor.gpus]\nX100 = { arch = "sm_130", line = "data-center" }\n'
    on(root, "gpu=NVIDIA X100 SXM,driver=700.10", rows).is_clean()
    on(root, "driver=680", rows).only("fail", "driver-version", "cuda", "690")


def test_device_code_that_cannot_be_read_is_no_guess(root):
    stacks.torch(
        root,
        device='__attribute__((section(".nv_fatbin"), used)) static const char c[64] = "garbage";',
    )
    assert on(root, "gpu=H100").only("unknown", "gpu-arch", "torch").blocks()


def test_only_main_libraries_and_what_is_declared_fail(root):
    stacks.torch(root)
    root.library("torch/lib/libtorch_cuda_linalg.so", source=fatbin("sm_80", "sm_90"))
    on(root, "gpu=V100", 'imports = ["torch"]').only(
        "warn", "gpu-arch", "torch", "libtorch_cuda_linalg.so"
    )
    root.extension("ops/_C.abi3.so", fatbin("sm_80"))
    root.package("ops")
    on(root, "gpu=H100").only("warn", "gpu-arch", "ops", "9.0")
    on(root, "gpu=H100", 'imports = ["ops"]').only("fail", "gpu-arch", "ops")


def test_a_library_for_one_generation_by_design(root):
    root.extension("attn/_fa2_C.abi3.so", fatbin("sm_80", "sm_90"))
    root.extension("attn/_fa3_C.abi3.so", fatbin("sm_90a"))
    root.package("attn")
    on(root, "gpu=A100", 'imports = ["attn"]').is_clean()
    on(root, "gpu=B200", 'imports = ["attn"]').only("fail", "gpu-arch", "attn")
    on(root, "gpu=A100", 'imports = ["attn._fa3_C"]').only("fail", "gpu-arch", "attn", "_fa3_C")


def test_nvidias_own_libraries_are_judged_by_the_table(root):
    root.library("/usr/lib/libcufft.so.11", source=fatbin("sm_52"))
    root.library("/usr/lib/libcudnn.so.9.12.0")
    root.link("/usr/lib/libcudnn.so.9", "libcudnn.so.9.12.0")
    stacks.torch(root, needs={"libcufft.so.11": [], "libcudnn.so.9": []})
    on(root, "gpu=H100").is_clean()
    on(root, "gpu=V100").only("fail", "gpu-arch", "cudnn", "cuDNN 9.12.0", "sm_75")


def test_a_toolkit_older_than_the_gpu_warns(root):
    stacks.torch(root, device=fatbin("compute_90:8.4"))
    on(root, "gpu=B200,driver=580").only("warn", "gpu-arch", "cuda", "CUDA 12.8 or later")


@pytest.mark.parametrize(
    ("cuda", "driver", "runs"),
    [
        ("12.8", "535.104.05", True),
        ("12.4", "525.60.13", True),
        ("12.4", "525.60.11", False),
        ("12.4", "470", False),
        ("13.0", "575.57.08", False),
        ("13.2", "580", True),
        ("13.0", "900.1", True),
    ],
)
def test_the_driver_floor(root, cuda, driver, runs):
    stacks.torch(root, cuda)
    if runs:
        on(root, f"driver={driver}").is_clean()
    else:
        on(root, f"driver={driver}").only(
            "fail", "driver-version", "cuda", f"CUDA {cuda}", driver, "error 35"
        )


def test_the_floor_is_that_of_the_cuda_that_loads(root):
    stacks.torch(root, "12.4")
    root.library("/usr/lib/libcudart.so.13")
    on(root, "gpu=A100,driver=535").is_clean()


def test_with_no_host_it_says_what_it_needs(root, capsys):
    stacks.torch(root, device=fatbin("sm_80", "compute_90:8.4"))
    assert main(["validate", str(root.folder)]) == 0
    shown = capsys.readouterr().out
    assert "525.60.13 or later" in shown
    assert "sm_80 (A100), sm_86 (A10), sm_89 (L4)\n" in shown
    assert "through PTX, with driver 550 or later: sm_90 (H100)" in shown


def test_each_host_has_its_verdict_in_one_table(root, tmp_path, capsys):
    stacks.torch(root)
    (tmp_path / "m.toml").write_text(
        'schema = 1\n[hosts.old]\ndriver = "470.82.01"\n[hosts.amd]\ngpu = "MI300X"'
    )
    arguments = [
        "--matrix",
        str(tmp_path / "m.toml"),
        "--host",
        "gpu=a100",
        "--json",
        str(tmp_path / "r.json"),
    ]
    assert main(["validate", str(root.folder), *arguments]) == 1
    table = capsys.readouterr().out.partition("Hosts\n")[2].splitlines()[:3]
    assert [row.split()[:3] for row in table] == [
        ["old", "FAIL", "driver-version"],
        ["amd", "FAIL", "host-accelerator"],
        ["gpu=a100", "PASS"],
    ]
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["targets"][0]["hosts"] == {"old": "fail", "amd": "fail", "gpu=a100": "pass"}
    assert {found["host"] for found in report["findings"] if found["outcome"] == "fail"} == {
        "old",
        "amd",
    }


def test_a_gpu_host_is_no_place_for_a_cpu_build(root):
    on(root, "gpu=H100").has("unknown", "nothing-checked", "GPU code", "nothing that uses CUDA")
    root.write("/opt/job/lib/python3.9/site-packages/torch/__init__.py")
    assert on(root, "gpu=H100").has("unknown", "host-accelerator", "cuda").blocks()
    root.at("/opt/job/lib/python3.9/site-packages/torch/__init__.py").unlink()
    stacks.torch(root, cuda=None)
    on(root, "gpu=H100").only("fail", "host-accelerator", "cuda", "CPU only")


REQUIRE = "cuda>=12.8 brand=tesla,driver>=535,driver<536 brand=nvidia,driver>=560,driver<561"


@pytest.mark.parametrize(
    ("host", "outcome"),
    [
        *(
            ("gpu=A100,driver=570.26", "pass"),
            ("gpu=A100,driver=535.104.05", "pass"),
            ("gpu=A100,driver=535", "pass"),
        ),
        *(
            ("gpu=A100,driver=550.54.15", "fail"),
            ("gpu=RTX 4090,driver=535.104.05", "fail"),
            ("driver=550", "fail"),
        ),
        *(
            ("gpu=sm_80,driver=535", "unknown"),
            ("driver=535", "skip"),
            ("gpu=A100", "skip"),
            ("driver=900", "pass"),
        ),
    ],
)
def test_nvidia_require_cuda(root, host, outcome):
    stacks.torch(root)
    root.env["NVIDIA_REQUIRE_CUDA"] = REQUIRE
    on(root, f"{host},runtime=docker").has(outcome, "container-requirement", "NVIDIA_REQUIRE_CUDA")


@pytest.mark.parametrize(
    ("env", "runtime", "subject"),
    [
        ({"NVIDIA_REQUIRE_CUDA": "cuda>=12.8"}, "docker", "NVIDIA_REQUIRE_CUDA"),
        ({"NVIDIA_REQUIRE_CUDA": "cuda>=12.8"}, "cdi", None),
        ({"NVIDIA_REQUIRE_CUDA": "cuda>=12.8"}, "apptainer", None),
        ({"NVIDIA_REQUIRE_CUDA": "cuda>=12.8", "NVIDIA_DISABLE_REQUIRE": "true"}, "docker", None),
        (
            {"NVIDIA_REQUIRE_CUDA": "cuda>=12.8", "NVIDIA_DISABLE_REQUIRE": "yes"},
            "docker",
            "NVIDIA_REQUIRE_CUDA",
        ),
        ({"CUDA_VERSION": "12.8.1"}, "docker", "CUDA_VERSION"),
        ({"CUDA_VERSION": "12-8"}, "docker", None),
        ({"CUDA_VERSION": "v12.2-devel"}, "docker", None),
        ({"CUDA_VERSION": "12.2.0.041"}, "docker", "CUDA_VERSION"),
        (
            {"NVIDIA_REQUIRE_ARCH": "arch>=8.6", "NVIDIA_REQUIRE_JETPACK": "csv-mounts=all"},
            "docker",
            "NVIDIA_REQUIRE_ARCH",
        ),
        ({"NVIDIA_REQUIRE_X": "cuda==12.2"}, "docker", "NVIDIA_REQUIRE_X"),
        ({"NVIDIA_REQUIRE_X": "CUDA=12.2  nonsense"}, "docker", None),
        ({"NVIDIA_REQUIRE_X": "driver=535 driver<=535"}, "docker", "NVIDIA_REQUIRE_X"),
    ],
)
def test_who_enforces_what(root, env, runtime, subject):
    root.env["PYTHONNOUSERSITE"] = "1"
    stacks.torch(root)
    root.env.update(env)
    verdict = on(root, f"gpu=A100,driver=535.104.05,runtime={runtime}")
    assert [(f.rule, f.subject) for f in verdict.complaints] == [
        ("container-requirement", subject)
    ] * bool(subject)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("utility", "lacks compute"),
        ("compute,utilty", "utilty"),
        ("all", ""),
        ("", ""),
        ("compute, video", ""),
    ],
)
def test_driver_capabilities(root, value, words):
    stacks.torch(root)
    root.env["NVIDIA_DRIVER_CAPABILITIES"] = value
    on(root, "gpu=A100,runtime=cdi").is_clean()
    if words:
        root.judge().only("fail", "driver-capabilities", "NVIDIA_DRIVER_CAPABILITIES", words)
    else:
        on(root, "gpu=A100").is_clean()


def test_a_declared_decoder_needs_the_video_capability(root):
    matrix = stacks.needing(root, {"libnvcuvid.so.1": ["cuvidCreateDecoder"]})
    root.judge().is_clean()
    root.judge(matrix).only(
        "fail", "driver-capabilities", "NVIDIA_DRIVER_CAPABILITIES", "compute,utility,video"
    )
    root.env.update(
        CUDA_VERSION="12.4", NVIDIA_DISABLE_REQUIRE="1"
    )  # a legacy image gets every capability
    root.judge(matrix).is_clean()


@pytest.mark.parametrize("user", ["NCCL", "NVML"])
def test_nvml_needs_the_utility_capability(root, user):
    root.library("/usr/lib/libnccl.so.2", text="NCCL version 2.21.5+cuda12.4")
    linked = stacks.needing(root, {"libnvidia-ml.so.1": ["nvmlInit_v2"]})
    matrix = 'accelerator = "cuda"\nrequire.nccl = ">=2"' if user == "NCCL" else linked
    root.judge(matrix).is_clean()
    root.env["NVIDIA_DRIVER_CAPABILITIES"] = "compute"
    root.judge().is_clean()
    root.judge(matrix).only(
        "fail", "driver-capabilities", "NVIDIA_DRIVER_CAPABILITIES", "lacks utility"
    )


def test_gke_needs_its_folder_on_the_path(root):
    root.env["PYTHONNOUSERSITE"] = "1"
    stacks.torch(root)
    assert (
        root.judge(
            hosts=[f"gpu=A100,runtime={name}" for name in ("docker", "cdi", "apptainer")]
        ).complaints
        == []
    )
    on(root, "runtime=gke").only("fail", "driver-path", "libcuda.so.1", "/usr/local/nvidia/lib64")
    root.env["LD_LIBRARY_PATH"] = "/usr/local/nvidia/lib:/usr/local/nvidia/lib64"
    on(root, "gpu=A100,runtime=gke").is_clean()


def as_node(root):
    facts = collect(
        DirectoryFileSystem(str(root.folder)),
        Launch("node", {"PATH": DOCKER_PATH}),
        Plan(),
        lambda step: None,
    )
    return [(f.outcome.value, f.rule, f.host) for f in judge(facts, Matrix()) if f.host]


def test_a_node_with_a_gpu_is_its_own_host(root):
    stacks.torch(root)
    root.write(
        "/proc/driver/nvidia/version",
        "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release\n",
    )
    root.write(
        "/proc/driver/nvidia/gpus/0000:1b:00.0/information", "Model: \t\t NVIDIA B200\nIRQ: 1\n"
    )
    assert as_node(root) == []
    root.write("/dev/nvidiactl")
    assert ("fail", "driver-path", "NVIDIA B200") in as_node(root)
    root.library("/usr/lib/libcuda.so.1")
    assert sorted(as_node(root)) == [
        ("fail", "gpu-arch", "NVIDIA B200"),
        ("pass", "driver-version", "NVIDIA B200"),
    ]


def test_a_base_image_is_judged_by_the_runtime_that_is_installed(root):
    root.library("/usr/local/cuda/lib64/libcudart.so.13.0.48")
    on(root, "gpu=H100,driver=580").is_clean()
    host = "gpu=V100,driver=470.82.01"
    assert on(root, host).hosts() == {host: ["fail driver-version", "fail gpu-arch"]}


def test_a_static_runtime_shows_in_the_ptx_version(root):
    matrix = 'commands = ["train"]'
    root.program(
        "/usr/bin/train", fatbin("sm_80", "compute_80:9.0") + "int main(void) { return 0; }"
    )
    on(root, "gpu=A100,driver=580", matrix).is_clean()
    on(root, "gpu=A100,driver=535", matrix).only(
        "fail", "driver-version", "cuda", "compiled by CUDA 13.0"
    )
    root.program("/usr/bin/train", fatbin("sm_80") + "int main(void) { return 0; }")
    on(root, "gpu=A100,driver=535", matrix).only("unknown", "driver-version", "cuda")


@pytest.mark.parametrize(
    ("host", "words"), [("gpu=H100,driver=470", "from 520"), ("gpu=V100,driver=590", "up to 580")]
)
def test_a_driver_that_cannot_run_the_gpu(root, host, words):
    root.library("/usr/lib/libcudart.so.11.8.89", soname="libcudart.so.11.0")
    on(root, host).only("warn", "driver-version", "gpu", words)


def test_an_image_that_only_says_it_is_for_cuda(root):
    root.env["NVIDIA_REQUIRE_CUDA"] = "cuda>=9.2"
    on(root, "driver=535").is_clean()
    on(root, "driver=390.48,runtime=docker").only(
        "fail", "container-requirement", "NVIDIA_REQUIRE_CUDA", "cuda>=9.2"
    )
    root.judge().has("skip", "host-needs", "cuda", "cuda>=9.2")
    root.env["NVIDIA_DRIVER_CAPABILITIES"] = "utility"
    on(root, "runtime=docker").only("fail", "driver-capabilities", "NVIDIA_DRIVER_CAPABILITIES")


def test_code_that_cannot_load_is_not_judged_again(root):
    stacks.torch(root)
    root.extension("ops/_C.abi3.so", fatbin("sm_90"), needs={"libcudart.so.13": []})
    root.package("ops", source="from . import _C")
    on(root, "gpu=V100", 'imports = ["ops"]').only("fail", "library-missing", "libcudart.so.13")
