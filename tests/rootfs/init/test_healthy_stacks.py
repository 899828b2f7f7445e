"""A healthy stack passes the matrix that `init` writes for it."""

import pytest

from envcheck.init import draft as drafting
from envcheck.init.text import render_toml
from envcheck.matrix import load
from envcheck.run.options import Options
from envcheck.run.pipeline import validate
from envcheck.targets.base import ignore_progress
from tests.support import horovod, modules, mpi, rdma, stacks, superbench
from tests.support.device import fatbin
from tests.support.roots import Verdict


def passes_its_own_init(root):
    """Assert that a healthy root passes its matrix, and return what that requires."""
    name, options = str(root.folder), Options(tier="static", env=root.env)
    draft = drafting.draft_matrix(name, options, ignore_progress)
    text = render_toml(draft, name, options)
    assert all(line.active for line in draft.lines if line.table == "require"), text

    path = root.folder.with_name("init.toml")
    path.write_text(text, encoding="utf-8")
    matrix = load(str(path))
    Verdict(validate([name], options, matrix, ignore_progress)).is_clean()

    return {*matrix.require, *matrix.packages}


def with_torch(root):
    stacks.torch(root, device=fatbin("sm_80", "sm_90"))


def with_horovod(root):
    with_torch(root)
    mpi.openmpi(root, "/opt/openmpi", "4.1.4", cuda=True, enabled=True)
    horovod.horovod(root, horovod.LINKED["cuda-nccl"])


def with_rocm(root):
    superbench.ubuntu(root)
    superbench.superbench(root)


def with_rdma(root):
    with_torch(root)
    rdma.ofed(root)
    rdma.rdma_core(root)


def with_mpi(root):
    mpi.openmpi(root, "/opt/ompi", "5.0.3")
    root.env.update(PATH="/opt/ompi/bin:/usr/bin", LD_LIBRARY_PATH="/opt/ompi/lib")
    mpi.mpi4py(root)


def with_cray(root):
    modules.cray(root, "23.12", "PrgEnv-gnu/8.5.0")


@pytest.mark.parametrize(
    ("install", "required"),
    [
        (with_torch, {"torch", "cuda", "nccl"}),
        (with_horovod, {"horovod", "torch", "openmpi"}),
        (with_rocm, {"rocm", "rccl", "torch"}),
        (with_rdma, {"ofed", "nccl"}),
        (with_mpi, {"openmpi", "mpi4py"}),
        (with_cray, {"prgenv"}),
    ],
)
def test_a_healthy_stack_passes_its_own_init(root, install, required):
    install(root)
    root.judge().is_clean()

    assert passes_its_own_init(root) >= required
