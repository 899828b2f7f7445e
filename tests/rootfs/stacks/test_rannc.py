"""The RaNNC matrix: a root that passes it, and each reason why `import pyrannc` may fail."""

import shutil

import pytest

from tests.support import mpi, stacks
from tests.support.device import fatbin
from tests.support.files import Files
from tests.support.images import run
from tests.support.roots import SITES, Root

RANNC = 'extends = "rannc"\n'
KERNELS = fatbin("sm_60", "sm_70", "sm_75", "compute_75:6.4")
CUDART = {"libcudart.so.10.1": ["cudaMalloc"]}
BOOST = "libboost_filesystem.so.1.74.0"
PATH_OLD = "_ZN5boost10filesystem4path6appendERKSs"
PATH_NEW = (
    "_ZN5boost10filesystem4path6appendERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
)


def pyrannc(root, built_with="1.6.0", symbol=stacks.CHECK_OLD):
    needs = {
        "libc10.so": [symbol],
        BOOST: [PATH_OLD],
        "libmpi.so.40": ["MPI_Init"],
        "libnccl.so.2": ["ncclAllReduce"],
    }
    root.extension("pyrannc/_pyrannc.abi3.so", needs=needs | CUDART)
    root.write("pyrannc/torch_version.py", f"BUILD_TORCH_VER = '{built_with}'\n")
    root.package("pyrannc", "0.5.0", "import torch\nfrom . import _pyrannc\n")


def boost(root, symbol):
    root.library(f"/usr/local/lib/{BOOST}", [symbol], soname=BOOST)


def base_image(root):
    """PyTorch's own, with the toolkit in /usr/local/cuda and conda's CUDA runtime."""
    for folder in ("/opt/conda/lib", "/usr/local/cuda/lib64"):
        root.library(f"{folder}/libcudart.so.10.1.243", ["cudaMalloc"], soname="libcudart.so.10.1")
        root.link(f"{folder}/libcudart.so.10.1", "libcudart.so.10.1.243")
    mpi.versioned(root, "/usr/lib/x86_64-linux-gnu", "libcudnn", "7.6.5")
    root.library("torch/lib/libc10.so", [stacks.GET_TYPE, stacks.CHECK_OLD])
    root.library(
        "torch/lib/libtorch_cuda.so", needs=CUDART, rpath="$ORIGIN/../../../..", source=KERNELS
    )
    root.extension(
        "torch/_C.abi3.so", needs={"libc10.so": [], "libtorch_cuda.so": []}, rpath="$ORIGIN/lib"
    )
    root.write("torch/version.py", "__version__ = '1.6.0'\ncuda = '10.1'\nhip = None\n")
    root.package("torch", "1.6.0", "from torch import _C\n")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = Files(tmp_path_factory.mktemp("rannc"), SITES["py37"])
    base_image(root)
    mpi.ucx(root, "/usr/local/ucx", "1.9.0")
    mpi.openmpi(root, "/usr/local", "4.0.5", cuda=True, ucx="/usr/local/ucx")
    stacks.nccl(root, "/usr/local/lib/libnccl.so.2", "2.8.4")
    boost(root, PATH_OLD)
    root.program("/usr/local/bin/cmake")
    root.write("/usr/local/share/cmake-3.19/Modules/CMake.cmake")
    extensions = ["amp_C.abi3.so", "fused_layer_norm_cuda.abi3.so"]
    for name in extensions:
        root.extension(name, KERNELS, needs={"libc10.so": [stacks.GET_TYPE], **CUDART})
    root.write("apex/__init__.py", "import torch\n")
    root.distribution("apex", "0.1", ["apex/__init__.py", *extensions])
    pyrannc(root)
    return root.folder


@pytest.fixture
def root(tmp_path, built):
    """With conda's Python 3.7.

    Nothing runs ldconfig, so only the variables of %environment find /usr/local/lib.
    """
    root = Root(tmp_path, "py37")
    run("cp", "-a", "--remove-destination", f"{built}/.", root.folder)
    root.env["PATH"] = "/opt/conda/bin:/usr/local/bin:/usr/bin:/bin"
    root.env["LD_LIBRARY_PATH"] = f"{root.inside('torch/lib')}:/usr/local/lib:/usr/local/cuda/lib64"
    return root


def test_it_passes(root, tier):
    root.env["PYTHONNOUSERSITE"] = "1"
    verdict = root.judge(RANNC, tier, hosts=["gpu=V100,driver=450.80.02,runtime=apptainer"])
    verdict.is_clean()
    verdict.has("pass", "python-import", "pyrannc")


def test_pyrannc_is_not_installed(root):
    shutil.rmtree(root.at("pyrannc"))
    shutil.rmtree(root.at("pyrannc-0.5.0.dist-info"))
    root.judge(RANNC).only("fail", "python-import", "pyrannc", "not installed")


def test_pyrannc_is_built_for_another_torch(root, tier):
    pyrannc(root, "1.7.1", "_ZN2at5newerEv")
    root.judge(RANNC, tier).only(
        "fail", "torch-extension", "pyrannc", "built for torch 1.7.1", "1.6.0", "at::newer"
    )


def test_pyrannc_has_the_other_string_abi(root, tier):
    pyrannc(root, symbol=stacks.CHECK_NEW)
    root.judge(RANNC, tier).only("fail", "torch-extension", "pyrannc", "-D_GLIBCXX_USE_CXX11_ABI=0")


def test_boost_has_the_other_string_abi(root):
    boost(root, PATH_NEW)
    root.judge(RANNC).only(
        "fail",
        "symbol-missing",
        "libboost_filesystem.so.1.74.0",
        "boost::filesystem",
        "old std::string ABI",
    )


@pytest.mark.parametrize("name", [BOOST, "libmpi.so.40", "libnccl.so.2"])
def test_the_loader_does_not_find_a_library(root, name):
    root.at("/opt/built/lib").mkdir(parents=True)
    for path in root.at("/usr/local/lib").glob(name.partition(".")[0] + ".so*"):
        path.rename(root.at("/opt/built/lib") / path.name)
    root.judge(RANNC).only("fail", "library-missing", name, "import pyrannc", "/opt/built/lib")


def test_without_the_variables_of_its_environment_section(root):
    del root.env["LD_LIBRARY_PATH"]
    found = {(each.outcome.value, each.rule, each.subject) for each in root.judge(RANNC).complaints}
    assert found == {
        ("fail", "ld-cache-stale", name) for name in (BOOST, "libmpi.so.40", "libnccl.so.2")
    }
    root.ldconfig()
    root.judge(RANNC).is_clean()


def test_apex_was_built_without_its_cuda_extensions(root):
    for name in ("amp_C", "fused_layer_norm_cuda"):
        root.at(f"{name}.abi3.so").unlink()
    root.distribution("apex", "0.1", ["apex/__init__.py"])
    root.judge(RANNC).only("fail", "gpu-support", "apex", "without GPU support")


def test_cudnn_root_dir_is_gone_with_the_build(root):
    root.env["CUDNN_ROOT_DIR"] = "/usr"
    root.judge(RANNC).is_clean()
    root.env["CUDNN_ROOT_DIR"] = "/root/cudnn"
    root.judge(RANNC).only(
        "warn", "variable-path", "CUDNN_ROOT_DIR", "/root/cudnn", "does not exist"
    )


def test_lib_is_written_for_lib64(root):
    root.env["LD_LIBRARY_PATH"] = root.env["LD_LIBRARY_PATH"].replace("cuda/lib64", "cuda/lib")
    root.judge(RANNC).only("warn", "variable-path", "LD_LIBRARY_PATH", "/usr/local/cuda/lib64")
