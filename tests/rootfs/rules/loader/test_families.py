"""The parts of NVRTC, TensorRT and NVSHMEM are each of one release."""

import pytest

from tests.support import stacks

TOOLKIT = "/usr/local/cuda/lib64"
NVRTC_WHEEL = "nvidia/cuda_nvrtc/lib"


def nvrtc(root, path, version, **how):
    release = version.rpartition(".")[0]
    text = f"libnvrtc-builtins.so.{release}\\0Cuda compilation tools, release {release}, V{version}"
    root.library(path, text=text, **how)


def builtins(root, directory, version, named=None):
    """`named` is the release in the name of its link, if that is not its own."""
    release = version.rpartition(".")[0]
    name = f"libnvrtc-builtins.so.{version}"
    root.library(f"{directory}/{name}", soname=f"libnvrtc-builtins.so.{release}")
    root.link(f"{directory}/libnvrtc-builtins.so.{named or release}", name)


@pytest.fixture
def compiler(root):
    """A program that links NVRTC 12.4.127, whose builtins are not there yet."""
    nvrtc(root, f"{TOOLKIT}/libnvrtc.so.12", "12.4.127", runpath="$ORIGIN")
    root.program("/usr/bin/simulate", needs={"libnvrtc.so.12": []}, runpath=TOOLKIT)
    return 'commands = ["simulate"]'


def test_nvrtc_needs_the_builtins_of_its_release(root, compiler):
    builtins(root, TOOLKIT, "12.1.105")
    root.judge(compiler).only("fail", "library-missing", "libnvrtc-builtins.so.12.4")

    builtins(root, TOOLKIT, "12.1.105", named="12.4")
    root.judge(compiler).only("fail", "library-family", "nvrtc", "12.1.105 and 12.4.127")

    builtins(root, TOOLKIT, "12.4.99")
    root.judge(compiler).is_clean()


def test_builtins_that_nvrtc_does_not_ask_for_are_harmless(root, compiler):
    builtins(root, TOOLKIT, "12.4.127")
    builtins(root, "/opt/old", "12.1.105")
    root.env["LD_PRELOAD"] = "/opt/old/libnvrtc-builtins.so.12.1"

    root.judge(compiler).is_clean()


def test_builtins_that_are_already_loaded_under_its_name_are_used(root, compiler):
    builtins(root, "/opt/old", "12.1.105", named="12.4")
    root.env.update(LD_LIBRARY_PATH="/opt/old", LD_PRELOAD="libnvrtc-builtins.so.12.4")

    root.judge(compiler).only("fail", "library-family", "nvrtc", "LD_PRELOAD")


def test_python_code_can_open_the_builtins_of_a_wheel_without_runpath(root):
    nvrtc(root, f"{NVRTC_WHEEL}/libnvrtc.so.13", "13.0.88")
    matrix = stacks.needing(root, {"libnvrtc.so.13": []}, runpath=f"$ORIGIN/../{NVRTC_WHEEL}")
    root.judge(matrix).only("fail", "library-missing", "libnvrtc-builtins.so.13.0")

    builtins(root, NVRTC_WHEEL, "13.0.88")
    root.judge(matrix).is_clean()


def test_an_nvrtc_that_was_bundled_alone_is_harmless(root):
    name = "libnvrtc-0123abcd.so.12"
    nvrtc(root, f"trainer.libs/{name}", "12.4.127")

    root.judge(stacks.needing(root, {name: []}, runpath="$ORIGIN/../trainer.libs")).is_clean()


@pytest.mark.parametrize(("version", "is_mixed"), [("10.3.0", True), ("10.7.1", False)])
def test_tensorrt_and_a_plugin_library_from_elsewhere(root, version, is_mixed):
    names = ["libnvinfer.so.10", "libnvinfer_plugin.so.10"]
    paths = [f"tensorrt_libs/{name}" for name in names]
    stacks.wheel(root, "tensorrt_cu12_libs", "10.7.0.post1", *paths)
    needs = {name: [] for name in names}
    matrix = stacks.needing(root, needs, runpath="$ORIGIN/../tensorrt_libs")

    root.library(f"/opt/plugins/libnvinfer_plugin.so.{version}")
    root.link("/opt/plugins/libnvinfer_plugin.so.10", f"libnvinfer_plugin.so.{version}")
    root.env["LD_LIBRARY_PATH"] = "/opt/plugins"

    if is_mixed:
        words = ("10.3.0 and 10.7.0", "Remove /opt/plugins")
        root.judge(matrix).only("fail", "library-family", "tensorrt", *words)
    else:
        root.judge(matrix).is_clean()


def nvshmem(root, prefix, version, transport_interface):
    directory = f"{prefix}/lib"
    root.library(f"{directory}/libnvshmem_host.so.3", text=f"NVSHMEM v{version}", runpath="$ORIGIN")

    name = f"nvshmem_transport_ibrc.so.{transport_interface}"
    root.library(f"{directory}/{name}.0.0")
    root.link(f"{directory}/{name}", f"{name}.0.0")

    numbers = zip(("MAJOR", "MINOR", "PATCH"), version.split("."), strict=True)
    header = "".join(f"#define NVSHMEM_VENDOR_{part}_VERSION {n}\n" for part, n in numbers)
    root.write(f"{prefix}/include/non_abi/nvshmem_version.h", header)


def test_nvshmem_opens_the_plugin_of_another_release(root):
    nvshmem(root, "nvidia/nvshmem", "3.4.5", transport_interface=3)
    needs = {"libnvshmem_host.so.3": []}
    matrix = stacks.needing(root, needs, rpath="$ORIGIN/../nvidia/nvshmem/lib")

    nvshmem(root, "/opt/new", "3.5.19", transport_interface=4)
    root.env["LD_LIBRARY_PATH"] = "/opt/new/lib"
    root.judge(matrix).is_clean()

    nvshmem(root, "/opt/old", "3.3.20", transport_interface=3)
    root.env["LD_LIBRARY_PATH"] = "/opt/old/lib"
    root.judge(matrix).only("warn", "library-family", "nvshmem", "3.3.20 and 3.4.5", "/opt/old")
    root.judge(matrix + 'require.nvshmem = "3.4"').only("fail", "library-family", "nvshmem")
