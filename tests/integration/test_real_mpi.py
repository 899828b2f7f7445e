"""Real builds of MPI, UCX and hwloc, held to what their own tools say."""

import re

import pytest

from envcheck.model.mpi import summarize_mpi
from tests.support import mpi
from tests.support.real_mpi import conda, inside
from tests.support.real_mpi import debian as debian

pytestmark = pytest.mark.integration
AWARE = 'accelerator = "cuda"\n[mpi]\ngpu_aware = true\n'
SWITCH = "OMPI_MCA_opal_cuda_support"


def ompi_info(root):
    """Version, built and enabled."""
    text = inside(root, "ompi_info", "--parsable", "--all").stdout
    values = (
        re.search(rf"param:opal_{name}_support:value:(\w+)", text)[1]
        for name in ("built_with_cuda", "cuda")
    )
    return re.search(r"ompi:version:full:(.*)", text)[1], *(value == "true" for value in values)


def predicted(root):
    library = next(each for each in root.judge().facts.mpi.libraries if each.family == "openmpi")
    return library.version, library.gpu["cuda"].built, library.gpu["cuda"].enabled


def test_debian_s_two_launchers(debian, tier):
    verdict = debian.judge(tier=tier)
    verdict.is_clean()
    versions = {each.implementation: each.version for each in verdict.facts.mpi.libraries}
    assert versions == {
        "openmpi": ompi_info(debian)[0],
        "mpich": inside(debian, "mpichversion", "-v").stdout.split()[-1],
    }
    debian.judge('commands = ["mpirun.mpich"]', tier).only("fail", "mpi-launcher", "mpirun.mpich")
    for name in ("mpirun", "mpiexec"):
        debian.link(f"/etc/alternatives/{name}", f"/usr/bin/{name}.mpich")
    debian.judge(tier=tier).only(
        "fail", "mpi-launcher", "mpirun", "--set mpirun /usr/bin/mpirun.openmpi"
    )


def test_debian_s_open_mpi_is_not_cuda_aware(debian, tier):
    assert predicted(debian) == ompi_info(debian)
    debian.judge(AWARE, tier).only("fail", "mpi-gpu-aware", "cuda", "without CUDA")
    debian.judge("[mpi]\ngpu_topology = true", tier).only(
        "fail", "hwloc-gpu", "hwloc", "hwloc 2.9.0"
    )
    debian.write("/etc/openmpi/openmpi-mca-params.conf", "opal_cuda_support = 1\n")
    debian.judge(tier=tier).only("fail", "mpi-cuda-setting", "opal_cuda_support", "/etc/openmpi/")
    assert inside(debian, "ompi_info", "--all").returncode != 0


@pytest.mark.parametrize("release", ["4.1", "5"])
def test_conda_s_open_mpi_is_built_with_cuda_and_ships_switched_off(root, release):
    conda(root, f"openmpi-{release}", "python=3.11", f"openmpi={release}", "mpi4py")
    for tier in ("static", "exec"):
        verdict = root.judge(tier=tier)
        verdict.is_clean()
        assert summarize_mpi(verdict.facts) == [
            ("Open MPI", ompi_info(root)[0], "CUDA: built, not enabled")
        ]
    root.judge(AWARE).only("fail", "mpi-gpu-aware", "cuda", "not enabled")
    root.env[SWITCH] = "true"
    root.judge(AWARE, "exec").is_clean()

    user, override = (
        "/root/.openmpi/mca-params.conf",
        "/opt/conda/etc/openmpi-mca-params-override.conf",
    )
    steps = (
        lambda: root.env.pop(SWITCH),
        lambda: root.write(
            user, "opal_cuda_support = 0\nopal_cuda_support=enabled\n/*\nopal_cuda_support=0\n*/\n"
        ),
        lambda: root.env.update({SWITCH: "no"}),
        lambda: root.write(user, "--mca mpi_cuda_support 1\n"),
        lambda: root.write(override, "opal_cuda_support = 0\n"),
        lambda: root.env.update({SWITCH: "2", "OMPI_MCA_mca_base_param_files": "none"}),
    )
    enabled = []
    for step in steps:
        step()
        assert predicted(root) == ompi_info(root)
        enabled.append(ompi_info(root)[2])
    assert enabled == [False, True, False, True, False, True]


@pytest.mark.parametrize("value", ["on", "1 # on"])
def test_a_value_that_is_no_boolean_stops_mpi_init(root, value):
    conda(root, "openmpi-5", "python=3.11", "openmpi=5", "mpi4py")
    start = ("python", "-c", "from mpi4py import MPI")
    assert inside(root, *start).returncode == 0
    root.write("/opt/conda/etc/openmpi-mca-params.conf", f"opal_cuda_support = {value}\n")
    root.judge().only("fail", "mpi-cuda-setting", "opal_cuda_support", "boolean")
    assert inside(root, *start).returncode != 0


def test_intel_mpi(root, tier):
    mpi.wheels(root, "/opt/env", "impi-rt==2021.19.3", "mpi4py==4.1.2")
    root.env["PATH"] = "/opt/env/bin:/usr/bin"
    verdict = root.judge(tier=tier)
    verdict.is_clean()
    verdict.has("pass", "mpi-launcher", "mpirun", "mpirun belongs to Intel MPI 2021.19")
    assert summarize_mpi(verdict.facts) == [("Intel MPI", "2021.19.2", "CUDA: built, not enabled")]


def test_mvapich(root, tier):
    conda(root, "mvapich", "mvapich=4.1")
    verdict = root.judge(tier=tier)
    assert summarize_mpi(verdict.facts) == [("MVAPICH", "4.1", "not GPU-aware")]
    assert {(each.implementation, each.version) for each in verdict.facts.mpi.launchers} == {
        ("mvapich", "4.1")
    }


def test_an_hwloc_with_cuda(root):
    conda(root, "hwloc-cuda", "libhwloc=2.13.0=cuda*")
    root.judge('accelerator = "cuda"\n[mpi]\ngpu_topology = true\n[require]\nhwloc = "2.13.0"').has(
        "pass", "hwloc-gpu", "hwloc", "cuda backend"
    )


MPIRUN = 'commands = ["mpirun"]'
START_RANKS = ("mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2", "true")


def starts_ranks(root):
    root.env["OMPI_MCA_plm_rsh_agent"] = "sh"
    return inside(root, *START_RANKS).returncode == 0


@pytest.mark.parametrize("release", ["4.1", "5"])
def test_conda_s_open_mpi_needs_its_prefix_once_it_is_moved(root, release):
    conda(root, f"openmpi-{release}", "python=3.11", f"openmpi={release}", "mpi4py")
    root.at("/opt/conda").rename(root.at("/opt/moved"))
    root.env["PATH"] = "/usr/bin:/opt/moved/bin"

    for prefix in ("", "/opt/elsewhere"):
        root.env["OPAL_PREFIX"] = prefix
        assert not starts_ranks(root)
        for tier in ("static", "exec"):
            verdict = root.judge(MPIRUN, tier, python="/usr/bin/python3")
            verdict.only("fail", "mpi-prefix", "/opt/moved", "Set OPAL_PREFIX=/opt/moved.")

    root.env["OPAL_PREFIX"] = "/opt/moved"
    assert starts_ranks(root)
    root.judge(MPIRUN, "exec", python="/usr/bin/python3").is_clean()


def test_the_prefix_of_another_open_mpi_stops_conda_s(debian):
    conda(debian, "openmpi-4.1", "python=3.11", "openmpi=4.1", "mpi4py")
    debian.env["OPAL_PREFIX"] = "/usr"

    assert inside(debian, "python", "-c", "from mpi4py import MPI").returncode != 0
    debian.judge().has("fail", "mpi-prefix", "/opt/conda", "OPAL_PREFIX=/usr makes it look")


@pytest.mark.parametrize("prefix", ["", "/opt/hpcx/ompi"])
def test_the_wheel_of_open_mpi_works_under_any_prefix(root, prefix):
    mpi.wheels(root, "/opt/env", "openmpi==5.0.11", "mpi4py==4.1.2")
    root.env.update(PATH="/opt/env/bin:/usr/bin", OPAL_PREFIX=prefix)

    assert starts_ranks(root)
    root.judge(MPIRUN).is_clean()
