"""Two ranks of real MPIs, Horovod and torch.distributed, in sandboxes and offline containers."""

import pytest

from envcheck.run.options import Options
from envcheck.run.pipeline import validate
from tests.support import mpi
from tests.support.collectives import OF_A_CLUSTER
from tests.support.images import run
from tests.support.real_mpi import conda, inside
from tests.support.real_mpi import debian as debian
from tests.support.real_wheels import installed
from tests.support.roots import Verdict

pytestmark = pytest.mark.integration
ASK_SIZE = "from mpi4py import MPI; print(f'size {MPI.COMM_WORLD.size}')"
SUMS = ("rank 0 of 2, sum 3", "rank 1 of 2, sum 3")


def test_debian_s_two_mpis(debian):
    debian.env.update(OF_A_CLUSTER)
    debian.judge(tier="exec").has("pass", "mpi-allreduce", "mpirun", "Open MPI", *SUMS)
    declared = 'commands = ["mpirun.mpich"]'
    debian.judge(declared, "exec").only(
        "fail", "mpi-launcher", "mpirun.mpich", "nothing was exchanged"
    )
    run(
        "rm",
        "-r",
        debian.at("/usr/lib/python3/dist-packages/mpi4py"),
        *debian.at("/usr/lib/python3").glob("*/mpi4py-*"),
    )
    debian.judge(declared, "exec").has("pass", "mpi-allreduce", "mpirun.mpich", "MPICH", *SUMS)


@pytest.mark.parametrize("user", ["root", "nobody", "4321"])
@pytest.mark.parametrize("launcher", ["mpirun.openmpi", "mpirun.mpich"])
def test_in_a_container_as_any_user(debian, images, launcher, user):
    image = images.derive(
        "mpi", {"/usr/lib/python3/dist-packages/mpi4py/__init__.py": ""}, user=user
    )
    matrix = debian.folder.with_name("matrix.toml")
    matrix.write_text(f'schema = 1\ncommands = ["{launcher}"]')
    options = Options(matrix=[str(matrix)], tier="exec")
    verdict = Verdict(validate([image], options, options.load_matrix(), lambda step: None))
    if launcher == "mpirun.mpich":
        verdict.only("fail", "mpi-launcher", launcher, "nothing was exchanged")
    else:
        verdict.has("pass", "mpi-allreduce", launcher, *SUMS)


@pytest.mark.parametrize(
    "packages",
    [
        ("openmpi-4.1", "python=3.11", "openmpi=4.1", "mpi4py"),
        ("openmpi-5", "python=3.11", "openmpi=5", "mpi4py"),
        ("mvapich", "mvapich=4.1"),
    ],
    ids=lambda packages: packages[0],
)
def test_conda_forge_s(root, packages):
    conda(root, *packages)
    root.env.update(OF_A_CLUSTER)
    root.judge(tier="exec").has("pass", "mpi-allreduce", "mpirun", *SUMS)


def test_open_mpi_4_under_the_launcher_of_5_is_cleared_by_the_run(debian):
    mpi.wheels(debian, "/opt/five", "openmpi==5.0.11")
    debian.env["PATH"] = "/opt/five/bin:/usr/bin"
    debian.judge(python="/usr/bin/python3").only("warn", "mpi-launcher", "mpirun")
    verdict = debian.judge(tier="exec", python="/usr/bin/python3")
    job = ("--allow-run-as-root", "--oversubscribe", "-n", "2", "/usr/bin/python3", "-c", ASK_SIZE)
    assert "size 2" in inside(debian, "mpirun", *job).stdout
    verdict.has("pass", "mpi-launcher", "mpirun", "They work together", *SUMS)
    verdict.is_clean()


def test_intel_mpi(root):
    mpi.wheels(root, "/opt/env", "impi-rt==2021.19.3", "mpi4py==4.1.2")
    root.env.update(OF_A_CLUSTER, PATH="/opt/env/bin:/usr/bin")
    root.judge(tier="exec").has("pass", "mpi-allreduce", "mpirun", "Intel MPI", *SUMS)


def test_horovod(root):
    conda(root, "horovod", "horovod=0.28.1=cpu*", "pytorch=2.1=cpu*", "numpy<2")
    verdict = root.judge(tier="exec")
    verdict.has("pass", "horovod-allreduce", "horovod.torch", *SUMS)
    verdict.has("pass", "torch-distributed", "gloo", *SUMS)
    mpi.wheels(root, "/opt/other", "openmpi==5.0.11")
    root.env["PATH"] = "/opt/other/bin:" + root.env["PATH"]
    verdict = root.judge(tier="exec", python="/opt/conda/bin/python")
    assert [(found.rule, found.subject) for found in verdict.complaints if found.blocks()] == [
        ("mpi-launcher", "mpirun")
    ]


def test_pypi_s_torch(root):
    root.at("").mkdir(parents=True, exist_ok=True)
    run("cp", "-al", f"{installed('torch', 'torchvision')}/.", root.at(""))
    root.judge(tier="exec").has("pass", "torch-distributed", "gloo", *SUMS)
