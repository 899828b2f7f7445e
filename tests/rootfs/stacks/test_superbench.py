"""The SuperBench matrix: a root that passes it, a twin for each defect, and the look-alike."""

import shutil

import pytest

from tests.support import mpi, rdma, rocm
from tests.support.rocm import TARGETS
from tests.support.roots import Root
from tests.support.superbench import superbench, ubuntu

SUPERBENCH = 'extends = "superbench-rocm"\n'


def botocore(root, urllib3):
    """Real wheels, with what this release of botocore requires beside urllib3."""
    shutil.rmtree(root.at("urllib3"), ignore_errors=True)
    for info in root.at("").glob("urllib3-*"):
        shutil.rmtree(info)
    for name in (
        "botocore==1.22.12",
        "jmespath==0.10.0",
        "python-dateutil==2.9.0.post0",
        "six==1.17.0",
        urllib3,
    ):
        rocm.real_wheel(root, name)


@pytest.fixture
def root(tmp_path):
    root = Root(tmp_path)
    ubuntu(root)
    superbench(root)
    return root


def test_the_image_passes_with_ubuntus_mpi4py_on_the_open_mpi_in_opt(root):
    verdict = root.judge(SUPERBENCH)
    verdict.is_clean()
    assert {f.host for f in verdict.report.findings if f.rule == "gfx-target"} == set(TARGETS)
    assert "/opt/ompi/lib/libmpi.so.40.20.5" in [
        each.copy.path for each in verdict.entry("mpi4py.MPI").libraries
    ]


def test_mpi4py_is_a_fault_if_a_symbol_is_missing(root):
    mpi.mpi4py(root, calls=["MPI_Added_In_4_1"])
    root.judge(SUPERBENCH).only("fail", "library-shadowed", "libmpi.so.40", "MPI_Added_In_4_1")


@pytest.mark.integration
def test_botocore_beside_a_newer_urllib3(tmp_path):
    """This needs a real import, and so Debian's own Python."""
    root, matrix = Root(tmp_path), SUPERBENCH + 'require = { python = "3.11" }'
    superbench(root)
    botocore(root, "urllib3==1.26.20")
    root.judge(matrix, "exec").is_clean()
    botocore(root, "urllib3==2.6.3")
    root.judge(matrix).only("warn", "python-requirement", "botocore", "2.6.3")
    root.judge(matrix, "exec").only(
        "fail", "python-requirement", "botocore", "2.6.3", "DEFAULT_CIPHERS"
    )


def test_an_older_ofed_was_kept(root):
    rdma.ofed(root, "5.9-0.5.6.0")
    root.judge(SUPERBENCH).only("fail", "component-version", "ofed", "24.10", "5.9")


def test_etc_environment_has_drifted(root):
    root.write("/etc/environment", f"PATH={root.env['PATH']}\nLD_LIBRARY_PATH=/opt/rocm/lib\n")
    root.judge(SUPERBENCH).only("warn", "login-environment", "LD_LIBRARY_PATH", "/opt/ompi/lib")


def test_a_library_lacks_one_of_the_three_targets(root):
    rocm.rccl(root, "gfx908", "gfx90a")
    assert root.judge(SUPERBENCH).only("fail", "gfx-target", "torch", rocm.RCCL).host == "gfx942"
