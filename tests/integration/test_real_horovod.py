"""conda-forge's CPU Horovod, with its PyTorch and MPICH, against the three Horovod matrices."""

import pytest

from tests.support.images import cached, run
from tests.support.needs import need_tool

pytestmark = pytest.mark.integration


@pytest.fixture
def root(root):
    create = (need_tool("micromamba"), "create", "--yes", "--quiet", "--channel=conda-forge")
    options = ("--relocate-prefix=/opt/conda", "horovod=0.28.1=cpu*", "pytorch=2.1=cpu*", "numpy<2")
    prefix = cached("conda-horovod", lambda path: run(*create, "--prefix", path, *options))
    run("cp", "-al", prefix, root.at("/opt/conda"))
    root.env["PATH"] = "/opt/conda/bin:/usr/bin:/bin"
    return root


def failures(verdict):
    return {(found.rule, found.subject) for found in verdict.complaints if found.blocks()}


def test_it_passes_the_cpu_flavour(root, tier):
    verdict = root.judge('extends = "horovod-cpu"', tier)
    # Horovod itself warns of this on import, and works.
    verdict.only("warn", "build-stamp", "horovod for torch", "2.1.0", "2.1.2")
    verdict.has("pass", "python-import", "horovod.torch")


@pytest.mark.parametrize(
    ("flavour", "lack"),
    [("cuda-mpi", ("mpi-gpu-aware", "cuda")), ("cuda-nccl", ("component-version", "nccl"))],
)
def test_it_fails_the_cuda_flavours_as_a_cpu_build(root, tier, flavour, lack):
    verdict = root.judge(f'extends = "horovod-{flavour}"', tier)
    assert failures(verdict) == {("gpu-support", "torch"), lack}, verdict
    verdict.has("fail", "gpu-support", "torch", "CPU only")
