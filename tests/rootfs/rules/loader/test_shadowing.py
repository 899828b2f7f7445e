"""The wrong copy of a library wins, or one family is split."""

import pytest

from tests.support import stacks
from tests.support.roots import Root

OLD_NCCL = "/opt/conda/lib/libnccl.so.2"


def test_an_older_nccl_on_the_path_hides_the_wheel(root, tier):
    stacks.torch(root)
    stacks.nccl(root, OLD_NCCL, "2.14.3")
    root.judge(tier=tier).is_clean()
    root.env["LD_LIBRARY_PATH"] = "/opt/none:/opt/conda/lib"
    verdict = root.judge(tier=tier)
    verdict.only(
        *("fail", "library-shadowed", "libnccl.so.2"),
        *(
            "libtorch_cuda.so needs ncclCommRegister, which NCCL 2.14.3 lacks",
            OLD_NCCL,
            "LD_LIBRARY_PATH, entry 2",
        ),
        *(root.inside(stacks.NCCL_WHEEL), "2.21.5", "RUNPATH of libtorch_cuda.so"),
        "Remove /opt/conda/lib from LD_LIBRARY_PATH",
    )
    assert (
        tier == "static"
        or "undefined symbol: ncclCommRegister" in verdict.entry("torch").probe.error
    )


@pytest.mark.parametrize(("kind", "fails"), [("rpath", False), ("runpath", True)])
def test_rpath_beats_the_variable_and_runpath_does_not(root, tier, kind, fails):
    stacks.nccl(root, OLD_NCCL, "2.14.3")
    stacks.nccl(root, "/opt/new/libnccl.so.2", "2.21.5")
    stacks.needing(root, {"libnccl.so.2": ["ncclCommRegister"]}, **{kind: "/opt/new"})
    root.env["LD_LIBRARY_PATH"] = "/opt/conda/lib"
    assert root.judge(tier=tier).report.exit_status == fails


def test_a_preload_rescues_or_breaks(root, tier):
    stacks.torch(root)
    stacks.nccl(root, OLD_NCCL, "2.14.3")
    stacks.nccl(root, "/opt/new/libnccl.so.2", "2.27.3")
    root.env["LD_PRELOAD"] = "/opt/new/libnccl.so.2"
    root.judge('[require]\nnccl = "2.27"', tier).is_clean()
    root.env["LD_PRELOAD"] = OLD_NCCL
    root.judge(tier=tier).only(
        "fail", "library-shadowed", "libnccl.so.2", f"Remove {OLD_NCCL} from LD_PRELOAD"
    )


@pytest.mark.parametrize("version", ["2.19.3", "2.27.3"])
def test_a_copy_whose_symbols_resolve_warns_only_if_older(root, version):
    stacks.torch(root)
    stacks.nccl(root, OLD_NCCL, version)
    root.env["LD_LIBRARY_PATH"] = "/opt/conda/lib"
    if version == "2.27.3":
        root.judge().is_clean()
    else:
        root.judge().only("warn", "library-shadowed", "libnccl.so.2", "NCCL 2.19.3", "2.21.5")


def test_symbols_are_not_said_to_resolve_where_the_load_stops(root):
    stacks.torch(root, needs={"libown.so.1": ["own"]})
    stacks.nccl(root, OLD_NCCL, "2.19.3")
    root.env["LD_LIBRARY_PATH"] = "/opt/conda/lib"
    assert "resolve" not in root.judge().has("warn", "library-shadowed", "libnccl.so.2").message
    root.library("/opt/conda/lib/libown.so.1", ["own"])
    root.judge().only("warn", "library-shadowed", "libnccl.so.2", "Its symbols resolve")


def test_what_was_observed_beats_what_was_predicted(root):
    stacks.nccl(root, OLD_NCCL, "2.14.3")
    stacks.nccl(root, "/opt/new/libnccl.so.2", "2.21.5")
    first = "import ctypes; ctypes.CDLL('/opt/new/libnccl.so.2')"
    matrix = (
        stacks.needing(root, {"libnccl.so.2": ["ncclCommRegister"]}, source=first)
        + '[require]\nnccl = "2.21"'
    )
    root.env["LD_LIBRARY_PATH"] = "/opt/conda/lib"
    assert root.judge(matrix).report.exit_status == 1
    verdict = root.judge(matrix, "exec")
    verdict.is_clean()
    assert verdict.entry("trainer").observed


TORCH_PRELOADS = """
import ctypes, glob, os
def _preload_cuda_deps(folder, name):
    pattern = os.path.join(os.path.dirname(__path__[0]), "nvidia", folder, "lib", name)
    ctypes.CDLL(glob.glob(pattern)[0])
ctypes.CDLL(__path__[0] + "/lib/libtorch_global_deps.so", mode=ctypes.RTLD_GLOBAL)
try:
    _maps = open("/proc/self/maps").read()
    if "libcudart.so" not in _maps:
        raise LookupError
    _preload_cuda_deps("nccl", "libnccl.so.*[0-9]")
except Exception:
    pass
from torch import _C
"""


def test_a_wheel_that_torch_opens_by_path_is_not_hidden(root, tier):
    stacks.torch(root)
    wheels = "$ORIGIN/../../nvidia/cuda_runtime/lib"
    root.library("torch/lib/libtorch_global_deps.so", needs={"libcudart.so.12": []}, runpath=wheels)
    root.write("torch/__init__.py", TORCH_PRELOADS)
    stacks.nccl(root, OLD_NCCL, "2.14.3")
    root.env["LD_LIBRARY_PATH"] = "/opt/conda/lib"
    root.judge('[require]\nnccl = "2.21.5"', tier).is_clean()


def cublas(root, other_version, other_symbols):
    lt, main = "nvidia/cublas/lib/libcublasLt.so.11", "nvidia/cublas/lib/libcublas.so.11"
    root.library(lt, ["cublasLtGetStatusString"])
    root.library(main, needs={"libcublasLt.so.11": ["cublasLtGetStatusString"]}, runpath="$ORIGIN")
    root.distribution("nvidia-cublas-cu11", "11.10.3.66", [lt, main])
    stacks.torch(root, needs={"libcublas.so.11": []})
    root.library(f"/usr/local/cuda/lib64/libcublasLt.so.{other_version}", other_symbols)
    root.link("/usr/local/cuda/lib64/libcublasLt.so.11", f"libcublasLt.so.{other_version}")
    root.env["LD_LIBRARY_PATH"] = "/usr/local/cuda/lib64"


def test_an_older_cublaslt_lacks_a_symbol(root, tier):
    cublas(root, "11.2.1.74", [])
    root.judge(tier=tier).only(
        "fail", "library-shadowed", "libcublasLt.so.11", "cublasLtGetStatusString", "11.2.1"
    )


def test_cublas_and_cublaslt_of_two_releases(root, tier):
    cublas(root, "11.11.3.6", ["cublasLtGetStatusString"])
    root.judge(tier=tier).only(
        "fail", "library-family", "cublas", "11.10.3 and 11.11.3", "LD_LIBRARY_PATH"
    )


def test_two_folders_of_one_release_are_one_family(root):
    cublas(root, "11.10.3.66", ["cublasLtGetStatusString"])
    root.judge().is_clean()


def test_a_family_from_two_folders_whose_release_cannot_be_told(root):
    cublas(root, "11.x", ["cublasLtGetStatusString"])
    root.judge().only("unknown", "library-family", "cublas", "cannot be determined")


def cudnn(root, *parts):
    folder = "nvidia/cudnn/lib"
    root.library(
        f"{folder}/libcudnn.so.9",
        text="libcudnn_graph.so libcudnn_ops.so libcudnn_adv.so",
        runpath="$ORIGIN",
    )
    for part in parts:
        root.library(f"{folder}/libcudnn_{part}.so.9")
    root.distribution("nvidia-cudnn-cu12", "9.1.0.70", root.below(folder))
    stacks.torch(root, needs={"libcudnn.so.9": []})


def test_a_part_that_cudnn_opens_late_comes_from_another_release(root, tier):
    cudnn(root, "graph", "ops")
    root.library(
        "/opt/cudnn/libcudnn_graph.so.9", source="const int cudnn_graph_version = 0x090801;"
    )
    root.judge(tier=tier).is_clean()
    root.env["LD_LIBRARY_PATH"] = "/opt/cudnn"
    root.judge(tier=tier).only("fail", "library-family", "cudnn", "9.1.0 and 9.8.1", "/opt/cudnn")


def test_an_essential_part_of_cudnn_is_gone(root, tier):
    cudnn(root, "graph")
    root.judge(tier=tier).only(
        "fail", "library-missing", "libcudnn_ops.so.9", "once it uses the GPU"
    )


@pytest.mark.parametrize("version", ["12.1.105", "12.9.86"])
def test_nvjitlink_is_at_least_as_new_as_the_runtime(root, version):
    root.library("/usr/lib/libnvJitLink.so.12", text=f"release {version[:4]}, V{version}")
    stacks.torch(root, needs={"libnvJitLink.so.12": []})
    if version == "12.9.86":
        root.judge().is_clean()
    else:
        root.judge().only(
            "warn", "library-family", "nvjitlink", "nvJitLink 12.1.105", "CUDA 12.4.127"
        )


def test_a_newer_glibc_is_needed(root, tier):
    root.judge(stacks.needing(root, {"libc.so.6": ["getpid@GLIBC_2.2.5"]}), tier).is_clean()
    matrix = stacks.needing(root, {"libc.so.6": ["future@GLIBC_2.38"]}, flags=["-nostdlib"])
    words = ("needs GLIBC_2.38", "up to GLIBC_2.36", "glibc 2.38 or later")
    root.judge(matrix, tier).only("fail", "symbol-version", "libc.so.6", *words)


def test_an_old_libstdcxx_is_harmless_until_something_needs_more(root, tier):
    root.library("/opt/conda/lib/libstdc++.so.6", ["_ZSt9terminatev"], version="GLIBCXX_3.4.9")
    root.env["LD_LIBRARY_PATH"] = "/opt/conda/lib"
    root.judge(
        stacks.needing(root, {"libstdc++.so.6": ["_ZSt9terminatev@GLIBCXX_3.4.9"]}), tier
    ).is_clean()
    matrix = stacks.needing(
        root, {"libstdc++.so.6": ["_ZSt21__glibcxx_assert_failPKciS0_S0_@GLIBCXX_3.4.30"]}
    )
    root.judge(matrix, tier).only(
        "fail", "library-shadowed", "libstdc++.so.6", "GLIBCXX_3.4.30", "3.4.9", "ld.so.cache"
    )


def test_condas_python_takes_its_own_libstdcxx(tmp_path, tier):
    root = Root(tmp_path, "py37")
    root.env["PATH"] = "/opt/conda/bin:/usr/bin"
    root.library("/opt/conda/lib/libstdc++.so.6", version="GLIBCXX_3.4.9")
    matrix = stacks.needing(
        root, {"libstdc++.so.6": ["_ZSt21__glibcxx_assert_failPKciS0_S0_@GLIBCXX_3.4.30"]}
    )
    root.judge(matrix, tier).only(
        "fail", "library-shadowed", "libstdc++.so.6", "RPATH of python3.7", "LD_PRELOAD"
    )


def test_a_symbol_that_no_copy_has(root, tier):
    stacks.nccl(root, "/usr/lib/libnccl.so.2", "2.21.5")
    root.judge(stacks.needing(root, {"libnccl.so.2": ["ncclAllReduce"]}), tier).is_clean()
    matrix = stacks.needing(root, {"libnccl.so.2": ["ncclCommShrink"]})
    root.judge(matrix, tier).only(
        "fail", "symbol-missing", "libnccl.so.2", "ncclCommShrink", "NCCL 2.21.5 lacks"
    )


def test_weak_symbols_and_the_drivers_are_not_missing(root):
    weak = "__attribute__((weak)) int maybe(void); int call(void) { return maybe(); }"
    root.extension(
        "trainer.abi3.so",
        weak,
        needs={"libcuda.so.1": ["cuInit"], "libnvidia-ml.so.1": ["nvmlInit_v2"]},
    )
    verdict = root.judge('imports = ["trainer"]')
    verdict.is_clean()
    assert verdict.entry("trainer").host_provided == ("libcuda.so.1", "libnvidia-ml.so.1")
    root.extension("trainer.abi3.so", needs={"libcuda.so.1": ["cuInit"]}, uses=["cudaMalloc"])
    root.judge('imports = ["trainer"]').only(
        "fail", "symbol-missing", "trainer.abi3.so", "cudaMalloc"
    )
