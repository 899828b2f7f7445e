"""The shipped matrices of vLLM and SGLang."""

from tests.support import stacks


def torch_and_triton(root, cuda):
    stacks.torch(root, cuda)
    root.package("triton", "3.8.0")
    root.program("/usr/bin/gcc")
    root.write("/usr/include/python3.11/Python.h")


def test_vllm(root):
    matrix = 'extends = "vllm"'
    torch_and_triton(root, "12.9")
    root.judge(matrix).has("fail", "python-import", "vllm")

    root.package("vllm", "0.36.0")
    root.judge(matrix).is_clean()

    root.at("/usr/bin/gcc").unlink()
    assert [finding.rule for finding in root.judge(matrix).complaints] == ["jit-tools"]


def test_sglang_of_the_last_release_for_cuda_12(root):
    torch_and_triton(root, "12.9")
    root.package("sgl_kernel")
    root.package("sglang", "0.5.19")

    root.judge('extends = "sglang"').is_clean()


def test_a_later_sglang_needs_the_compiler_of_cuda_13(root):
    matrix = 'extends = "sglang"'
    torch_and_triton(root, "13.0")
    root.package("sgl_kernel")
    root.package("sglang", "1.0.1")
    root.program("/usr/bin/g++")

    root.program("/usr/local/cuda/bin/nvcc", text="release 12.9, V12.9.86")
    root.judge(matrix).only("fail", "component-version", "nvcc", "12.9.86")

    root.program("/usr/local/cuda/bin/nvcc", text="release 13.0, V13.0.88")
    root.judge(matrix).is_clean()
