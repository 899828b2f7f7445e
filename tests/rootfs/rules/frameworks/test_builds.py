"""What frameworks were built against and compile with, and settings that have drifted."""

import pytest

from tests.support import stacks

TRITON = 'imports = ["triton"]'


def cudnn(root, name, version):
    stacks.wheel(root, name, version, "nvidia/cudnn/lib/libcudnn.so.9")


@pytest.fixture
def torch(root):
    cudnn(root, "nvidia-cudnn-cu12", "9.5.1.17")
    stacks.torch(root, needs={"libcudnn.so.9": []})
    root.write("torch/include/caffe2/core/macros.h", '  {"CUDNN_VERSION", "9.5.1"}, \\\n')
    return root


@pytest.mark.parametrize("version", ["9.1.0", "9.5.0", "9.8.0"])
def test_torch_needs_the_cudnn_minor_that_it_was_built_against(torch, version):
    torch.library(f"/opt/cudnn/libcudnn.so.{version}")
    torch.link("/opt/cudnn/libcudnn.so.9", f"libcudnn.so.{version}")
    torch.env["LD_LIBRARY_PATH"] = "/opt/cudnn"
    verdict = torch.judge()
    if version == "9.1.0":
        verdict.only(
            "fail", "built-against", "cudnn for torch", "9.5.1", "9.1.0", "Remove /opt/cudnn"
        )
    else:
        assert verdict.report.exit_status == 0


def test_torchs_switch_for_that_check_does_nothing_for_jax(torch):
    torch.library("jax_plugins/xla_cuda12/xla_cuda_plugin.so")
    torch.package("jax")
    needs = "Requires-Dist: nvidia-cudnn-cu12 <10.0,>=9.8 ; extra == 'with_cuda'"
    torch.write(
        "jax_cuda12_plugin-0.6.0.dist-info/METADATA",
        f"Name: jax-cuda12-plugin\nVersion: 0.6.0\n{needs}\n",
    )
    torch.write("torch/include/caffe2/core/macros.h", '{"CUDNN_VERSION", "9.8.0"}')
    torch.env["PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK"] = "1"
    assert [each.subject for each in torch.judge().complaints if each.rule == "built-against"] == [
        "cudnn for jax"
    ]


def test_a_cudnn_for_another_cuda_major(torch):
    torch.judge().is_clean()
    torch.at("nvidia_cudnn_cu12-9.5.1.17.dist-info/RECORD").unlink()
    cudnn(torch, "nvidia-cudnn-cu11", "9.5.1.17")
    torch.judge().only("fail", "built-against", "cudnn of torch", "CUDA 12", "CUDA 11")


def test_triton_needs_a_compiler_and_headers_only_if_declared(root):
    root.package("triton")
    root.judge().is_clean()
    root.judge(TRITON).only(
        "fail", "jit-tools", "triton", "no compiler", "no Python.h", "/usr/include/python3.11"
    )
    root.write("/usr/bin/gcc", "#!/bin/sh\necho 'stdio.h: error: No such file' >&2; exit 1\n")
    root.judge(TRITON).only("fail", "jit-tools", "triton", "python3-dev")
    root.write("/usr/include/python3.11/Python.h")
    root.judge(TRITON).is_clean()
    root.judge(TRITON, "exec").only("fail", "jit-tools", "triton", "stdio.h", "libc6-dev")


def test_a_venv_takes_headers_from_its_base(root):
    root.write("/opt/venv/pyvenv.cfg", "home = /usr/bin\n")
    root.link("/opt/venv/bin/python", "/usr/bin/python3")
    root.write("/opt/cc", "#!/bin/sh\n")
    root.write("/usr/include/python3.11/Python.h")
    root.package("triton")
    root.env.update(PATH="/opt/venv/bin", CC="/opt/cc")
    root.judge(TRITON).is_clean()


def test_the_compiler_is_newer_than_the_libstdcxx_that_loads(root):
    root.package("triton")
    for path in ("/usr/bin/gcc", "/usr/bin/g++", "/usr/include/python3.11/Python.h"):
        root.write(path, "#!/bin/sh\n")
    root.link(
        "/usr/lib/gcc/x86_64-linux-gnu/12/libstdc++.so", "../../../x86_64-linux-gnu/libstdc++.so.6"
    )
    root.judge(TRITON).is_clean()
    root.library("/opt/conda/lib/libstdc++.so.6", version="GLIBCXX_3.4.26")
    root.env["LD_LIBRARY_PATH"] = "/opt/conda/lib"
    root.judge(TRITON).only("warn", "jit-tools", "libstdc++", "3.4.30", "3.4.26")


def test_xla_needs_ptxas_and_libdevice(root):
    root.library("jaxlib/cuda/_versions.so")
    root.package("jax")
    root.judge().is_clean()
    root.judge('imports = ["jax"]').only(
        "fail", "jit-tools", "jax", "no ptxas", "no libdevice", "/usr/local/cuda"
    )
    root.write("nvidia/cuda_nvcc/bin/ptxas", "#!/bin/sh\n")
    root.write("/srv/cuda/nvvm/libdevice/libdevice.10.bc")
    root.env["XLA_FLAGS"] = "--xla_gpu_cuda_data_dir=/srv/cuda"
    root.judge('imports = ["jax"]').is_clean()


def test_a_variable_names_a_folder_that_is_gone(root):
    root.env["CUDNN_ROOT_DIR"] = "/root/cudnn"
    root.judge().only("warn", "variable-path", "CUDNN_ROOT_DIR", "/root")
    root.env["CUDNN_ROOT_DIR"] = "/usr"
    root.judge().is_clean()


def test_lib_was_written_for_lib64(root):
    root.env["LD_LIBRARY_PATH"] = "/usr/local/cuda/lib"
    root.judge().is_clean()
    root.library("/usr/local/cuda/lib64/libcudart.so.12")
    root.judge().only("warn", "variable-path", "LD_LIBRARY_PATH", "/usr/local/cuda/lib64")


def test_the_login_environment_has_drifted(root):
    root.env.update(PATH="/opt/ompi/bin:/usr/bin", LD_LIBRARY_PATH="/opt/ompi/lib")
    root.write("/etc/environment", 'PATH="/usr/bin"\n')
    root.judge().is_clean()
    root.write("/etc/environment", 'PATH="/usr/bin"\nLD_LIBRARY_PATH=/opt/ompi/lib\n')
    root.judge().only("warn", "login-environment", "PATH", "/opt/ompi/bin")


def test_copies_that_must_agree(root):
    for folder in ("/usr/lib", "/opt/conda/lib"):
        stacks.nccl(root, f"{folder}/libnccl.so.2", "2.9.9")
    root.judge('agree = ["nccl"]').is_clean()
    stacks.nccl(root, "/usr/lib/libnccl.so.2", "2.10.3")
    root.judge().is_clean()
    root.judge('agree = ["nccl"]').only("fail", "component-copies", "nccl", "2.9.9 and 2.10.3")
    root.library("/usr/lib/libnccl.so.2")
    assert root.judge('agree = ["nccl"]').only("unknown", "component-copies", "nccl").blocks()


def test_a_program_as_a_component(root):
    matrix = '[require]\ncmake = "3.19"'
    root.judge(matrix).only("fail", "component-version", "cmake", "not installed")
    root.write("/usr/local/bin/cmake", "#!/bin/sh\necho cmake version 3.19.6\n")
    root.judge(matrix).only("unknown", "component-version", "cmake")
    root.judge(matrix, "exec").is_clean()
    root.write("/usr/local/share/cmake-3.19/Modules/FindMPI.cmake")
    root.judge(matrix).is_clean()
