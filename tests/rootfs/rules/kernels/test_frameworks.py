"""A framework's own kernels, with a stand-in torch over the double of libcuda."""

import struct
from dataclasses import replace

import pytest

from envcheck.core.facts.kernels import Ending, FrameworkRun
from envcheck.core.frameworks.torch import Compute
from envcheck.core.subjects.kernels import framework_probe
from envcheck.matrix import Matrix
from envcheck.matrix.hosts import with_hosts
from envcheck.report.text import as_text
from envcheck.rules.evaluation import evaluate
from tests.support import doubles, stacks
from tests.support.roots import Root
from tests.test_kernels import HOST_DRIVER, alone, failures, with_gpus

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
    said = "E0000 00:00:1 cuda_platform.cc:57] failed call to cuInit: CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"
    run = FrameworkRun(
        "tensorflow",
        "cuda",
        "cuda:0",
        ending=Ending("cpu", "the start", None, "it lists no GPU", said),
    )
    assert "error 803" in as_text(ended(facts, run))
    assert (
        ended(facts, replace(run, framework="jax", platforms="JAX_PLATFORMS=cpu")).fix
        == "Unset JAX_PLATFORMS."
    )


def in_tf32(value):
    (bits,) = struct.unpack("I", struct.pack("f", value))
    return struct.unpack("f", struct.pack("I", bits & ~0x1FFF))[0]


def winograd(image, filters):
    """A convolution in tiles of 4x4, whose products are those of tensor cores."""
    points = (0, 1, -1, 2, -2)
    of_data = [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
    ]
    of_data += [[0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1]]
    of_filter = [
        [1 / d, p / d, p * p / d] for p, d in zip(points, (4, -6, -6, 24, 24), strict=True)
    ] + [[0, 0, 1]]
    of_result = [[*(point**power for point in points), power == 3] for power in range(4)]

    def turned(by, tile):
        cells = [(i, j, value) for i, row in enumerate(tile) for j, value in enumerate(row)]
        return [
            [sum(left[i] * value * right[j] for i, j, value in cells) for right in by]
            for left in by
        ]

    tiles = {
        (y, x): [turned(of_data, [r[x : x + 6] for r in c[y : y + 6]]) for c in image]
        for y in (0, 4)
        for x in (0, 4)
    }
    for each in filters:
        taps, done = [turned(of_filter, channel) for channel in each], {}
        for at, tile in tiles.items():
            pairs = list(zip(taps, tile, strict=True))
            summed = [
                [sum(in_tf32(u[i][j]) * v[i][j] for u, v in pairs) for j in range(6)]
                for i in range(6)
            ]
            done[at] = turned(of_result, summed)
        yield from (done[y // 4 * 4, x // 4 * 4][y % 4][x % 4] for y in range(6) for x in range(6))


def test_a_convolution_may_round_as_tensor_cores_do():
    *_, (name, _, ([image], filters), expected) = framework_probe.operations(Compute)
    found = list(winograd(image, filters))
    assert framework_probe.difference(name, found, expected) == ""
    assert framework_probe.difference("matrix product", found, expected)
    assert framework_probe.difference(name, [found[0] + 3, *found[1:]], expected).startswith(
        "value 0 "
    )
