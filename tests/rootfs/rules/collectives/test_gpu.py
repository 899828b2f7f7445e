"""All-reduces on GPUs, against doubles of the driver, NCCL and MPI, and real NCCL with no GPU."""

import pytest

from envcheck.model.mpi import summarize_mpi
from tests.support import doubles, rdma, stacks
from tests.support.collectives import DISTRIBUTED, TENSOR
from tests.support.doubles import collectives

WAIVER = '\n[[waive]]\nrule = "driver-baked"\nreason = "a double"\n'
AWARE = 'accelerator = "cuda"\n[mpi]\ngpu_aware = true\n'
OURS = ("nccl-", "mpi-", "torch-distributed", "verbs-", "network-", "gpu-")


@pytest.fixture
def node(root):
    doubles.libcuda(root.at("/opt/gpu"))
    root.env.update(LD_LIBRARY_PATH="/opt/gpu", DOUBLE_GPUS="2")
    return root


@pytest.fixture
def nccl(node):
    collectives.libnccl(node.at("/opt/gpu"))
    return node


def judge(root, matrix="", **options):
    """With only the complaints that bear on collectives: the doubles are no whole driver."""
    verdict = root.judge(matrix + WAIVER, "gpu", **options)
    verdict.named = [
        (f.outcome.value, f.rule) for f in verdict.complaints if f.rule.startswith(OURS)
    ]
    return verdict


def bandwidths(verdict):
    return [figure for figure in verdict.facts.figures if figure.name.endswith("bus-bandwidth")]


def test_the_ranks_the_transport_and_the_bandwidth_are_reported(nccl):
    verdict = judge(nccl)
    assert verdict.named == [], verdict
    verdict.has(
        "pass",
        "nccl-allreduce",
        "nccl",
        "NCCL 2.21.5",
        "2 ranks",
        "over P2P",
        "GB/s",
        "rank 1 of 2, sum 3",
    )
    assert [(each.name, each.unit) for each in bandwidths(verdict)] == [
        ("nccl-bus-bandwidth", "GB/s")
    ]
    assert nccl.judge(tier="exec").facts.collectives.runs == ()


@pytest.mark.integration
def test_rccl(root):
    doubles.libamdhip(root.at("/opt/gpu"))
    collectives.libnccl(root.at("/opt/gpu"), "librccl.so.1")
    root.env.update(LD_LIBRARY_PATH="/opt/gpu", DOUBLE_GPUS="3")
    verdict = root.judge(tier="gpu")
    verdict.has("pass", "nccl-allreduce", "rccl", "rank 2 of 3, sum 6")
    assert [each.name for each in bandwidths(verdict)] == ["rccl-bus-bandwidth"]


@pytest.mark.parametrize("late", [False, True])
def test_torch_distributed_with_nccl(node, late):
    cuda = "class cuda:\n    is_available, set_device = lambda: True, lambda index: None\n"
    source = DISTRIBUTED.format(available=True, start="", total=3).replace(
        'backend == "gloo" and ', ""
    )
    node.write("torch/distributed/__init__.py", source + "is_nccl_available = is_available\n")
    stacks.torch(node, source=TENSOR + cuda)
    if late:
        node.library(
            "torch/lib/libtorch_cuda_linalg.so", needs={"libcuda.so.1": ["cuOfANewerDriver"]}
        )
    verdict = judge(node)
    assert [problem.lazy for problem in verdict.entry("torch").problems] == [True] * late
    verdict.has("pass", "torch-distributed", "nccl", "2 ranks")


def test_one_gpu_is_reported_as_one_gpu(nccl):
    nccl.env["DOUBLE_GPUS"] = "1"
    verdict = judge(nccl)
    found = verdict.has("pass", "nccl-allreduce", "nccl", "one GPU", "Nothing was sent")
    assert "GB/s" not in found.message
    assert bandwidths(verdict) == []


@pytest.mark.integration
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("ncclAllReduce:wrong@1", ["rank 1 got a wrong sum in part", "NCCL_P2P_DISABLE"]),
        ("ncclAllReduce:idle", ["got the sum 0 instead of 3"]),
        (
            "ncclCommInitAll:2",
            ["ncclCommInitAll returned 2: unhandled system error", "nccl-x", "--shm-size"],
        ),
        ("ncclAllReduce:crash", ["crashed in ncclAllReduce (SIGSEGV)"]),
        ("ncclCommInitAll:hang", ["hung in ncclCommInitAll (no answer in 5 s)"]),
    ],
)
def test_each_fault_gives_one_finding(nccl, fault, words):
    nccl.env.update(
        DOUBLE_FAULT=fault,
        DOUBLE_WARNING="Error while creating shared memory segment /dev/shm/nccl-x",
    )
    verdict = judge(nccl, **({"timeout": 5} if "hang" in fault else {}))
    assert verdict.named == [("fail", "nccl-allreduce")], verdict
    verdict.has("fail", "nccl-allreduce", "nccl", *words)
    assert bandwidths(verdict) == []


def test_a_gpu_that_fails_its_kernel_is_the_one_finding(nccl):
    nccl.env["DOUBLE_FAULT"] = "cuLaunchKernel:wrong@1,ncclAllReduce:wrong"
    assert judge(nccl).named == [("fail", "gpu-kernel")]


@pytest.mark.integration
def test_sockets_fail_where_a_fabric_is_declared(nccl):
    fabric = 'fabric = "infiniband"\n'
    nccl.env["DOUBLE_GPUS"] = "1"
    assert judge(nccl, fabric).named == [("fail", "verbs-library")]
    rdma.install_debian(
        nccl, "libibverbs1", "ibverbs-providers", "libnl-3-200", "libnl-route-3-200"
    )
    verdict = judge(nccl, fabric)
    assert verdict.named == [("fail", "nccl-transport")], verdict
    verdict.has("fail", "nccl-transport", "nccl", "InfiniBand", "Socket", "/dev/infiniband")
    nccl.env["DOUBLE_NETWORK"] = "IB"
    judge(nccl, fabric).has("pass", "nccl-transport", "nccl", "network IB")
    nccl.env.update(DOUBLE_NETWORK="Libfabric", DOUBLE_PROVIDER="verbs")
    judge(nccl, fabric).has("pass", "nccl-transport", "nccl", "network Libfabric")
    nccl.env["DOUBLE_PROVIDER"] = "tcp"
    judge(nccl, fabric).has("fail", "nccl-transport", "nccl", "libfabric's provider tcp")
    nccl.env["DOUBLE_NETWORK"] = ""
    assert judge(nccl, fabric).has("unknown", "nccl-transport", "nccl").blocks()


@pytest.mark.integration
def test_the_copy_that_the_job_loads_is_run(node):
    stacks.nccl(node, "/opt/gpu/libnccl.so.2", "2.14.3")
    judge(node).has("skip", "nccl-allreduce", "nccl", "has no ncclCommInitAll")
    collectives.libnccl(node.at("/opt/own"))
    matrix = stacks.needing(node, {"libnccl.so.2": ["ncclAllReduce"]}, rpath="/opt/own")
    judge(node, matrix).has(
        "pass", "nccl-allreduce", "nccl", "/opt/own/libnccl.so.2", "import trainer"
    )


@pytest.mark.integration
def test_real_nccl_with_no_gpu_and_with_a_driver_that_is_none(root):
    rdma.install_nccl(root, collectives.NCCL)
    root.env["LD_LIBRARY_PATH"] = f"{root.site}/nvidia/nccl/lib:/opt/gpu"
    verdict = root.judge('accelerator = "cuda"', "gpu")
    assert [f.rule for f in verdict.complaints if f.rule.startswith(OURS)] == ["gpu-missing"], (
        verdict
    )
    doubles.libcuda(root.at("/opt/gpu"))
    verdict = judge(root)
    verdict.has(
        "fail",
        "nccl-allreduce",
        "nccl",
        "ncclCommInitAll returned 1: unhandled cuda error",
        "NCCL WARN",
    )


@pytest.mark.integration
def test_gpu_buffers_in_mpi_are_seen_to_work_or_to_fail(node):
    collectives.mpich(node, "/opt/mpi", cuda=True)
    node.env["PATH"] = "/opt/mpi/bin:/usr/bin"
    verdict = judge(node, AWARE)
    assert verdict.named == [], verdict
    verdict.has("pass", "mpi-gpu-aware", "cuda transfer", "works    yes")
    assert "CUDA: built, enabled, seen to work" in summarize_mpi(verdict.facts)[0][2]
    node.env["DOUBLE_FAULT"] = "GpuAllreduce:crash"
    verdict = judge(node, AWARE)
    assert verdict.named == [("fail", "mpi-gpu-aware")], verdict
    verdict.has("fail", "mpi-gpu-aware", "cuda transfer", "on GPU buffers", "works    no")
    assert judge(node).named == [("warn", "mpi-allreduce")]
    node.env["MPIR_CVAR_ENABLE_GPU"] = "0"
    assert [run.variant for run in judge(node).facts.collectives.runs] == ["host"]
