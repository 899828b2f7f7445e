"""One cause on a GPU node gives one finding, and never none."""

from dataclasses import replace

import pytest

from envcheck.core.facts import node
from envcheck.core.facts.collectives import Collectives, Rank, Run
from envcheck.core.facts.kernels import Driver, Ending, GpuRun, Kernels
from envcheck.core.facts.target import Facts, System
from envcheck.matrix import Matrix, Waiver
from envcheck.report.text import format_finding
from envcheck.rules.evaluation import evaluate

CARDS = tuple(
    node.Gpu(index, "NVIDIA H100", bus=f"00000000:1{index}:00.0", ecc=0) for index in range(2)
)
RUNS = tuple(GpuRun(index, bus=f"0000:1{index}:00.0") for index in range(2))
NVML = node.Driver("cuda", "NVML", "answered", gpus=CARDS)
CUDA = Driver("cuda", "/lib/libcuda.so.1", gpus=RUNS)
OPEN = dict.fromkeys(("/dev/nvidiactl", "/dev/nvidia0", "/dev/nvidia1"), "")


def heard(nvml=NVML, cuda=CUDA, devices=OPEN, runs=(), asked=None, **matrix):
    machine = node.Node((nvml,), live=True, devices=devices)
    facts = Facts(
        tier="gpu",
        system=System("node"),
        node=machine,
        kernels=Kernels((cuda,)),
        collectives=Collectives(runs),
    )
    findings = evaluate(facts, Matrix(accelerator="cuda", **matrix), asked_tier=asked)
    # These facts have no files, of which other rules complain.
    ours = [found for found in findings if found.rule.startswith(("gpu-", "device-", "nccl-"))]
    return {
        f"{f.outcome.value} {f.rule} {f.subject}": format_finding(f)
        for f in ours
        if f.outcome.value not in ("pass", "skip")
    }


def unstarted(code):
    return replace(CUDA, start=Ending("error", "cuInit", code), gpus=())


def refusing(code):
    return replace(NVML, state="error", code=code, gpus=())


def test_a_sound_node():
    assert heard(gpus=2) == {}


@pytest.mark.parametrize("code", [100, 304, 999])
def test_devices_that_cannot_be_opened(code):
    closed = dict.fromkeys(OPEN, "Permission denied")
    assert list(heard(refusing(4), unstarted(code), closed, asked="gpu")) == [
        "fail device-access cuda"
    ]
    waived = heard(refusing(4), unstarted(code), closed, waive=(Waiver("device-access", "known"),))
    assert len([name for name in waived if name.startswith("fail gpu-")]) == 1


def test_a_container_that_has_lost_its_gpus_fails_though_no_tier_was_named():
    assert list(heard(refusing(999), unstarted(100))) == ["fail gpu-driver cuda"]


def test_a_lost_gpu_that_keeps_cuda_from_starting():
    lost = replace(NVML, gpus=(CARDS[0], node.Gpu(1, error="it gives error 15")))
    assert list(heard(lost, unstarted(999), gpus=2)) == ["fail gpu-state GPU 1"]
    assert list(heard(lost, replace(CUDA, gpus=RUNS[:1]), gpus=2)) == ["fail gpu-state GPU 1"]


@pytest.mark.parametrize("known", [True, False])
def test_an_ecc_error(known):
    nvml = replace(NVML, gpus=(CARDS[0], replace(CARDS[1], ecc=1)))

    def failing(index, code):
        run = replace(
            RUNS[index],
            bus=RUNS[index].bus * known,
            ending=Ending("error", "cuCtxSetCurrent", code),
        )
        return replace(CUDA, gpus=(run, RUNS[1 - index]))

    assert list(heard(nvml, failing(1, 214))) == ["fail gpu-state GPU 1"]
    assert set(heard(nvml, failing(0, 719))) == {"fail gpu-state GPU 1", "fail gpu-kernel cuda:0"}
    assert list(heard(NVML, failing(1, 214))) == ["fail gpu-kernel cuda:1"]


def test_a_gpu_that_is_listed_and_that_cuda_leaves_out():
    one = replace(CUDA, gpus=RUNS[:1])
    assert (
        "CUDA counts 1 of the 2 GPUs that NVML lists"
        in heard(cuda=one, gpus=2)["fail gpu-count gpus"]
    )
    parted = replace(NVML, gpus=(replace(CARDS[0], mig=True, instances=("a", "b"), seen=2),))
    assert heard(parted, one, gpus=2) == {}


def test_mig_without_an_instance():
    empty = replace(NVML, gpus=(replace(CARDS[0], mig=True, seen=0),))
    (text,) = heard(empty, unstarted(100), asked="gpu").values()
    assert "GPU 0 is in MIG mode and has no instance" in text
    assert "nvidia-smi mig" in text


def refused(warning):
    rank = Rank(step="ncclCommInitAll", error="ncclCommInitAll returned 1")
    return (
        Run(
            "nccl",
            library="/lib/libnccl.so.2",
            ranks=(rank,),
            ended="exit",
            output=f"NCCL WARN {warning}",
        ),
    )


def test_nccl_refuses_the_mig_instances_of_one_gpu():
    runs = refused("Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 10000")
    parted = replace(NVML, gpus=(replace(CARDS[0], mig=True, instances=("a", "b"), seen=2),))
    assert (heard(parted, runs=runs), list(heard(runs=runs))) == ({}, ["fail nccl-allreduce nccl"])
    assert list(heard(parted, runs=refused("Cuda failure 'out of memory'"))) == [
        "fail nccl-allreduce nccl"
    ]


def test_a_vendors_error_in_nccls_log_has_its_fix():
    runs = refused("Cuda failure 802 'system not yet initialized'")
    assert "nvidia-fabricmanager" in heard(runs=runs)["fail nccl-allreduce nccl"]


def test_a_slow_start_is_unknown_once_and_a_hang_fails():
    hung = replace(CUDA, start=Ending("hang", "cuInit"), gpus=())
    slow = replace(NVML, state="slow", step="nvmlInit", gpus=())
    assert list(heard(cuda=hung)) == ["fail gpu-start cuda"]
    assert list(heard(slow)) == ["unknown gpu-driver cuda"]

    said = heard(slow, hung)
    assert list(said) == ["unknown gpu-start cuda"]
    assert "Raise --timeout" in said["unknown gpu-start cuda"]


def test_a_kernel_that_was_still_at_work_is_unknown():
    cut_short = replace(RUNS[1], ending=Ending("slow", "cuModuleLoadData"))
    assert list(heard(cuda=replace(CUDA, gpus=(RUNS[0], cut_short)))) == [
        "unknown gpu-kernel cuda:1"
    ]


def test_a_crash_of_the_other_vendors_library_warns():
    hip = Driver("rocm", "/lib/libamdhip64.so", Ending("crash", "hipInit", detail="SIGSEGV"))
    findings = evaluate(Facts(tier="gpu", kernels=Kernels((CUDA, hip))), Matrix(accelerator="cuda"))
    assert [(f.outcome.value, f.subject) for f in findings if f.rule == "gpu-start"] == [
        ("warn", "rocm")
    ]
