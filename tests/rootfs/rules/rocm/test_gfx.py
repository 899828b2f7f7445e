"""Code for the gfx target of each AMD host, Tensile files, the override variable and the driver."""

from dataclasses import replace

import pytest

from envcheck.core.context import TargetContext
from envcheck.core.filesystem import DirectoryFileSystem
from envcheck.core.plan import Launch, Plan
from envcheck.core.subjects.rocm.node import KFD_NODES, read_nodes
from envcheck.matrix import Matrix
from envcheck.model.case import Case
from envcheck.model.rocm.kernels import supported_targets
from envcheck.rules.evaluation import evaluate
from tests.support import rocm
from tests.support.device import bundle, section
from tests.support.rocm import HIP, LIB, TARGETS

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
TENSILE = f"{LIB}/rocblas/library"


def on(gpu, more=""):
    return f'{more}\nhosts.amd = {{ gpu = "{gpu}" }}\n'


def needed(root):
    return supported_targets(Case(root.judge().facts, Matrix()))


@pytest.fixture
def root(root):
    rocm.runtime(root)
    return root


def test_libraries_that_lack_a_target_share_one_finding(root, tier):
    rocm.rocblas(root, "gfx90a", "gfx942")
    rocm.rccl(root, *TARGETS)
    rocm.torch(
        root,
        bundle("gfx90a") + bundle("gfx942", compressed=True),
        ["librocblas.so.4", "librccl.so.1"],
    )
    healthy = root.judge(on("MI300X"), tier)
    healthy.is_clean()
    healthy.has("pass", "gfx-target", "torch", "gfx942 in 3 libraries")
    found = root.judge(on("MI100"), tier).only(
        "fail",
        "gfx-target",
        "torch",
        "gfx908",
        f"libtorch_hip.so and {rocm.ROCBLAS}",
        "has gfx90a, gfx942",
    )
    assert found.host == "amd"
    assert needed(root) == ("gfx90a", "gfx942")


def test_a_preloaded_rccl_counts_for_the_framework(root):
    rocm.rccl(root, "gfx90a")
    rocm.torch(root, needs=["librccl.so.1"])
    root.env["LD_PRELOAD"] = f"{LIB}/librccl.so"
    root.judge(on("gfx90a")).is_clean()
    root.judge(on("gfx942")).only("fail", "gfx-target", "torch", rocm.RCCL)


def test_another_library_of_a_framework_only_warns(root):
    rocm.library(root, "libmagma.so.2.7", source=bundle("gfx90a"))
    rocm.torch(root, needs=["libmagma.so.2"])
    root.judge(on("gfx942", 'imports = ["torch"]')).only("warn", "gfx-target", "torch", "libmagma")
    assert needed(root) == TARGETS


@pytest.mark.parametrize("eager", [True, False])
def test_an_extension_fails_only_if_it_is_declared(root, eager):
    rocm.extension(root, "fused", "gfx90a", eager=eager)
    root.judge(on("gfx90a", 'imports = ["fused"]')).is_clean()
    root.judge(on("gfx942")).only("warn", "gfx-target", "fused", "_kernels.abi3.so")
    root.judge(on("gfx942", 'imports = ["fused"]')).only(
        "fail", "gfx-target", "fused", "_kernels.abi3.so"
    )


def test_a_package_may_hold_one_extension_for_each_gpu(root):
    for target in ("gfx90a", "gfx942"):
        rocm.extension(root, "fused", target, name=f"_kernels_{target}")
    root.judge(on("gfx942", 'imports = ["fused"]')).is_clean()
    root.judge(on("gfx908", 'imports = ["fused"]')).only(
        "fail", "gfx-target", "fused", "has gfx90a, gfx942"
    )


@pytest.mark.parametrize(("version", "outcome"), [("5.7.1-6", "pass"), ("5.2.3-8", "fail")])
def test_debians_hip_runs_code_on_related_gpus(root, version, outcome):
    hip = "/usr/lib/x86_64-linux-gnu/libamdhip64.so.5"
    root.library(hip)
    stanza = f"\nPackage: libamdhip64-5\nStatus: install ok installed\nVersion: {version}\n"
    root.write("/var/lib/dpkg/status", root.at("/var/lib/dpkg/status").read_text() + stanza)
    root.write("/var/lib/dpkg/info/libamdhip64-5.list", f"{hip}\n")
    root.program(
        "/usr/bin/bench",
        bundle("gfx1030") + "int main(void) { return 0; }",
        needs={"libamdhip64.so.5": []},
    )
    root.judge(on("RX 6700", 'commands = ["bench"]')).has(outcome, "gfx-target", "bench", "gfx1031")
    root.judge(on("gfx1010", 'commands = ["bench"]')).has("fail", "gfx-target", "bench", "gfx1010")


def test_a_declared_command(root):
    root.program(
        "/usr/bin/bench", bundle("gfx11-generic") + "int main(void) { return 0; }", needs=HIP
    )
    root.judge(on("RX 7900", 'commands = ["bench"]')).is_clean()
    root.judge(on("RX 9070", 'commands = ["bench"]')).only(
        "fail", "gfx-target", "bench", "gfx1201", "gfx11-generic"
    )


def test_a_feature_that_the_host_does_not_state_is_no_pass(root):
    rocm.torch(root, bundle("gfx908:xnack-", "gfx90a:xnack+", "gfx942:sramecc+"))
    root.judge(on("MI100")).only("warn", "gfx-target", "torch", "gpu=gfx908:xnack-")
    assert (
        root.judge(on("MI250")).only("unknown", "gfx-target", "torch", "gpu=gfx90a:xnack+").blocks()
    )
    root.judge(on("MI300X")).only("unknown", "gfx-target", "torch", "gpu=gfx942:sramecc+")
    root.judge(on("gfx90a:xnack+")).is_clean()
    root.judge(on("gfx90a:xnack-")).only("fail", "gfx-target", "torch", "gfx90a:xnack+")
    assert needed(root) == ("gfx908:xnack-", "gfx90a:xnack+", "gfx942:sramecc+")
    root.env["HSA_XNACK"] = "1"
    root.judge(on("MI250")).is_clean()
    root.env["HSA_XNACK"] = "0"
    root.judge(on("MI250")).only("fail", "gfx-target", "torch", "HSA_XNACK=0")


def test_code_that_cannot_be_read_is_unknown(root):
    rocm.torch(
        root, bundle("gfx90a") + section(".hip_fatbin", b"CCOB\x09\x00\x01\x00" + bytes(40), 4096)
    )
    root.judge(on("gfx90a")).is_clean()
    verdict = root.judge(on("gfx942"))
    assert verdict.only("unknown", "gfx-target", "torch", "libtorch_hip.so").blocks()


def test_without_amd_code_there_is_nothing_to_say(root):
    assert needed(root) is None
    root.judge().is_clean()


def test_tensile_files_are_read_beside_the_copy_that_loads(root):
    rocm.rocblas(root, *TARGETS)
    rocm.torch(root, needs=["librocblas.so.4"])
    rocm.tensile(root, TENSILE, "gfx90a")
    root.write(f"{TENSILE}/Kernels.so-000-gfx942.hsaco", "code without an index")
    rocm.tensile(root, "/opt/other/lib/rocblas/library", "gfx942")
    root.judge(on("gfx90a")).is_clean()
    root.judge(on("gfx942")).only("fail", "gfx-target", "torch", "no Tensile files", TENSILE)
    root.env["ROCBLAS_TENSILE_LIBPATH"] = "/opt/other/lib/rocblas/library"
    root.judge(on("gfx942")).is_clean()
    root.judge(on("gfx90a")).only("fail", "gfx-target", "torch", "Unset ROCBLAS_TENSILE_LIBPATH")


@pytest.mark.parametrize(
    "names",
    [
        ["TensileLibrary.dat", "TensileLibrary_gfx942.co"],
        ["TensileLibrary_gfx942.yaml"],
        ["gfx942/TensileLibrary_lazy_gfx942.dat.zlib"],
    ],
)
def test_other_layouts_of_tensile_files(root, names):
    rocm.rocblas(root, *TARGETS)
    rocm.torch(root, needs=["librocblas.so.4"])
    rocm.tensile(root, TENSILE)
    root.judge().only(
        "fail", "gfx-target", "torch", "no Tensile files for any GPU", "rocblas/library"
    )
    for name in names:
        root.write(f"{TENSILE}/{name}", "data")
    assert needed(root) == ("gfx942",)


def test_hipblaslt_counts_only_where_it_is_called(root):
    rocm.hipblaslt(root, "gfx942")
    rocm.torch(root, needs=["libhipblaslt.so.0"])
    root.judge(on("gfx908")).is_clean()
    root.judge(on("gfx90a")).only("fail", "gfx-target", "torch", "libhipblaslt")
    assert needed(root) == ("gfx908", "gfx942")
    root.program("/usr/bin/bench", needs={"libhipblaslt.so.0": []})
    root.judge(on("gfx908", 'commands = ["bench"]')).only(
        "fail", "gfx-target", "bench", "libhipblaslt"
    )


def test_the_override_changes_the_target(root):
    rocm.torch(root, bundle("gfx1030", "gfx90a", "gfx942"))
    root.judge(on("RX 6700")).only("fail", "gfx-target", "torch", "gfx1031")
    root.env[OVERRIDE] = "10.3.0"
    root.judge(on("RX 6700")).is_clean()
    root.judge(on("MI300X")).only("fail", "gfx-target", OVERRIDE, "different generation")
    root.env[OVERRIDE] = "9.0.10"
    root.judge(on("MI300X")).only("warn", "gfx-target", OVERRIDE, "gfx90a")
    root.env[OVERRIDE] = "10.3.2"
    root.judge(on("RX 6800")).only(
        "fail", "gfx-target", "torch", f"{OVERRIDE}=10.3.2", f"Unset {OVERRIDE}"
    )
    root.env[OVERRIDE] = "gfx1030"
    for matrix in ("", on("RX 6800")):
        root.judge(matrix).only("fail", "gfx-target", OVERRIDE, "rejects")


def test_an_override_for_one_node_is_known_only_on_the_node(root):
    rocm.torch(root, bundle("gfx1030"))
    root.env[f"{OVERRIDE}_1"] = "10.3.0"
    root.judge(on("RX 6800")).is_clean()
    verdict = root.judge(on("RX 6700"))
    verdict.only("unknown", "gfx-target", OVERRIDE)
    for node, outcome in (("1", "pass"), ("2", "fail")):
        own = replace(verdict.facts.rocm, node_targets=("gfx1031",), nodes={node: "gfx1031"})
        findings = evaluate(replace(verdict.facts, rocm=own), Matrix())
        assert [(f.outcome.value, f.host) for f in findings if f.rule == "gfx-target"] == [
            (outcome, "gfx1031")
        ]


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, {"1": "gfx90a:sramecc+", "2": "gfx942", "10": "gfx1036"}),
        ({"ROCR_VISIBLE_DEVICES": "1,2", "HIP_VISIBLE_DEVICES": "0"}, {"2": "gfx942"}),
    ],
)
def test_the_gpus_of_a_node(root, env, expected):
    gpus = {0: "0", 1: f"90010\ncapability {0x2C07A280}", 2: "90402", 10: "100306"}
    for number, version in gpus.items():
        root.write(
            f"{KFD_NODES}/{number}/properties",
            f"simd_count 416\ngfx_target_version {version}\nvendor_id 4098\n",
        )
    context = TargetContext(
        DirectoryFileSystem(str(root.folder)), Launch("node", env), Plan(), lambda step: None
    )
    assert read_nodes(context) == expected
    assert root.judge().facts.rocm.node_targets == ()


@pytest.mark.parametrize(
    ("driver", "release", "outcome", "words"),
    [
        ("6.4.1", "6.3.4", "pass", "supports ROCm 6.3.4"),
        ("6.0", "6.3.4", "warn", "5.6 to 6.2"),
        ("31.40", "6.3.4", "warn", "30.30"),
        ("32.10", "6.3.4", "unknown", "not in envcheck's table"),
        ("6.10.5", "6.3.4", "unknown", "driver's package"),
        ("30.30", "7.11.0", "unknown", "ROCm 7.11.0"),
        ("31.50", "11.0.0", "unknown", "ROCm 11.0.0"),
    ],
)
def test_the_driver_against_the_release(root, driver, release, outcome, words):
    root.write(f"{rocm.HOME}/.info/version", release)
    root.judge(f'hosts.amd = {{ driver = "{driver}" }}').has(
        outcome, "amdgpu-driver", "rocm", words
    )
