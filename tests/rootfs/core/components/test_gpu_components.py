"""The versions of nvcc, NVRTC, TensorRT, libfabric and GDRCopy, in the forms that they come in."""

import json

from tests.support import stacks


def versions(verdict, name):
    return {copy.path: copy.version for copy in verdict.facts.components[name].installations}


def nvcc(root, prefix, version):
    banner = f"Cuda compilation tools, release {version.rpartition('.')[0]}, V{version}"
    root.program(f"{prefix}/bin/nvcc", text=banner)


def test_library_versions(root):
    root.library("/opt/a/libnvrtc.so.11.2", soname="libnvrtc.so.11.2")
    root.library("/opt/b/libnvrtc.so.11.2", text="release 11.8, V11.8.89")
    root.library("/opt/a/libnvinfer.so.10", ["tensorrt_version_10_9_0_34"])
    root.library("/opt/b/libnvinfer.so.8.6.1")
    stacks.wheel(root, "tensorrt_lean_cu12_libs", "11.4.0.106", "lean/libnvinfer_lean.so.11")
    root.library("/opt/a/libfabric.so.1.27.0", text=r"\000127.0.0.1\0002.1.0amzn5.0")
    root.library("/opt/b/libfabric.so.1.20.0")
    root.library("/opt/a/libgdrapi.so.2.4")
    root.library("/opt/c/lib/libgdrapi.so.2.5")
    listing = json.dumps({"files": ["lib/libgdrapi.so.2.5"]})
    root.write("/opt/c/conda-meta/gdrcopy-2.5.1-0.json", listing)

    verdict = root.judge('[require]\ntensorrt = ">=10.9"\ngdrcopy = "2.5"\nnvshmem = false')

    verdict.is_clean()
    assert sorted(versions(verdict, "nvrtc").values()) == ["11", "11.8.89"]
    assert sorted(versions(verdict, "tensorrt").values()) == ["10.9.0", "8.6.1"]
    assert list(versions(verdict, "tensorrt-lean").values()) == ["11.4.0"]
    assert sorted(versions(verdict, "gdrcopy").values()) == ["2.4", "2.5.1"]
    assert versions(verdict, "libfabric") == {
        "/opt/a/libfabric.so.1.27.0": "2.1.0",
        "/opt/b/libfabric.so.1.20.0": None,
    }


def test_the_nvcc_that_a_build_would_use(root):
    def assert_counts(version):
        root.judge('require.nvcc = "9"').only("fail", "component-version", "nvcc", version)

    nvcc(root, "nvidia/cu13", "13.0.88")
    assert_counts("has nvcc 13.0.88")

    nvcc(root, "/usr/local/cuda", "12.4.131")
    root.program("/usr/bin/ccache")
    root.link("/usr/local/sbin/nvcc", "/usr/bin/ccache")
    assert_counts("has nvcc 12.4.131")

    nvcc(root, "/usr", "11.8.89")
    assert_counts("has nvcc 11.8.89")

    nvcc(root, "/opt/cuda", "12.9.86")
    root.env["CUDA_HOME"] = "/opt/cuda"
    assert_counts("has nvcc 12.9.86")


def test_a_wrapper_of_nvcc_is_asked_or_has_its_packages_version(root):
    banner = "Cuda compilation tools, release 12.4, V12.4.131"
    root.write("/usr/bin/nvcc", f"#!/bin/sh\necho '{banner}'\n")

    root.judge('require.nvcc = "12.4"').only("unknown", "component-version", "nvcc")
    root.judge('require.nvcc = "12.4"', tier="exec").is_clean()

    status = root.at("/var/lib/dpkg/status").read_text()
    package = "Package: nvidia-cuda-toolkit\nStatus: install ok installed\n"
    root.write("/var/lib/dpkg/status", f"{status}{package}Version: 12.4.131~12.4.1-2\n")
    root.write("/var/lib/dpkg/info/nvidia-cuda-toolkit.list", "/usr/bin/nvcc\n")
    assert versions(root.judge(), "nvcc") == {"/usr/bin/nvcc": "12.4.131"}
