"""A framework's own kernels, with a stand-in torch over the double of libcuda."""

from dataclasses import replace

import pytest

from envcheck.core.facts.kernels import Ending, FrameworkRun
from envcheck.matrix import Matrix
from envcheck.matrix.hosts import with_hosts
from envcheck.report.text import format_finding
from envcheck.rules.evaluation import evaluate
from tests.support import doubles, stacks
from tests.support.kernels import HOST_DRIVER, alone, failures, with_gpus
from tests.support.roots import Root

NO_CODE = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = Root(tmp_path_factory.mktemp("torch"))
    stacks.torch(root, source=(doubles.HERE / "tensors.py").read_text())
    return root


@pytest.fixture
def torch(built):
    built.env = {}
    return with_gpus(built, 1)


@pytest.fixture(scope="module")
def facts(built):
    built.env = {}
    return with_gpus(built, 1).judge(HOST_DRIVER, "gpu").facts


def test_it_runs_on_the_first_gpu_that_works(torch):
    with_gpus(torch, 4, "cuCtxSetCurrent:214@0").env.update(
        CUDA_VISIBLE_DEVICES="2,3", DOUBLE_SEES="3"
    )
    verdict = torch.judge(HOST_DRIVER, "gpu")
    assert failures(verdict) == ["gpu-kernel cuda:0"]
    verdict.has(
        "pass",
        "framework-kernel",
        "torch",
        "cuda:1",
        "elementwise kernel, matrix product and convolution",
    )


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("wrong", ("wrong values from the matrix product", "value 26 is nan", "cuBLAS")),
        ("cpu", ("falls back to the CPU", "cuda:0 works")),
        ("crash", ("the convolution crashed: SIGABRT", "cuDNN")),
        ("exitcrash", ("exit crashed: SIGABRT",)),
        (NO_CODE, ("the convolution failed", "error 209", "TORCH_CUDA_ARCH_LIST")),
    ],
)
def test_each_fault_is_one_finding(torch, fault, words):
    torch.env["DOUBLE_TORCH"] = fault
    verdict = torch.judge(HOST_DRIVER, "gpu")
    assert failures(verdict) == ["framework-kernel torch"]
    verdict.has("fail", "framework-kernel", "torch", *words)


def test_without_a_gpu_it_is_not_run(torch):
    verdict = with_gpus(torch, 0).judge(HOST_DRIVER, "gpu")
    alone(verdict, "gpu-missing", "gpu", "error 100")
    assert verdict.facts.kernels.frameworks == ()


@pytest.mark.parametrize("build", [{"cuda": None}, {"source": "raise OSError('damaged')"}])
def test_nor_is_one_for_the_cpu_or_one_that_does_not_import(root, build):
    stacks.torch(root, **build)
    verdict = with_gpus(root, 1).judge(HOST_DRIVER, "gpu")
    verdict.has("pass", "gpu-kernel", "cuda:0")
    assert verdict.facts.kernels.frameworks == ()


def ended(facts, run, hosts=()):
    facts = replace(facts, kernels=replace(facts.kernels, frameworks=(run,)))
    (found,) = [
        each
        for each in evaluate(facts, with_hosts(Matrix(), hosts))
        if each.rule == "framework-kernel"
    ]
    return found


def test_a_cause_that_the_files_show_on_this_node_is_reported_once(facts):
    run = FrameworkRun(
        "torch", "cuda", "cuda:0", ending=Ending("error", "the elementwise kernel", detail=NO_CODE)
    )
    node = replace(
        facts, nvidia=replace(facts.nvidia, kernel_driver="580.65.06", models=("NVIDIA B200",))
    )
    assert (ended(node, run).outcome.value, "See gpu-arch torch" in ended(node, run).message) == (
        "skip",
        True,
    )
    assert ended(facts, run, ["gpu=B200"]).blocks()


def test_a_fall_back_to_the_cpu_is_explained(facts):
    said = (
        "E0000 00:00:1 cuda_platform.cc:57] failed call to cuInit: "
        "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"
    )
    run = FrameworkRun(
        "tensorflow",
        "cuda",
        "cuda:0",
        ending=Ending("cpu", "the start", None, "it lists no GPU", said),
    )
    assert "error 803" in format_finding(ended(facts, run))
    assert (
        ended(facts, replace(run, framework="jax", platforms="JAX_PLATFORMS=cpu")).fix
        == "Unset JAX_PLATFORMS."
    )
