"""The two HugeCTR matrices: a root that passes each, and a twin for each defect."""

import json
import shutil

import pytest

from tests.support import mpi, rdma
from tests.support.device import fatbin
from tests.support.files import Files
from tests.support.rdma import CONDA, LIB
from tests.support.roots import Root

DEV, RELEASE = 'extends = "hugectr-dev"\n', 'extends = "hugectr-release"\n'
SITE = f"{CONDA}/lib/python3.8/site-packages"
HUGECTR = "/usr/local/hugectr/lib"
TARGETS = ("sm_60", "sm_61", "sm_70", "sm_75", "sm_80")
VARIABLES = {
    "PATH": f"/usr/local/hugectr/bin:{CONDA}/bin:/usr/bin:/bin",
    "LD_LIBRARY_PATH": f"{HUGECTR}:{CONDA}/lib",
    "PYTHONPATH": HUGECTR,
    "OMPI_MCA_opal_cuda_support": "true",
    "OMPI_MCA_plm_rsh_agent": "sh",
    "NCCL_LAUNCH_MODE": "PARALLEL",
    "NCCL_COLLNET_ENABLE": "0",
    "SHARP_COLL_NUM_COLL_GROUP_RESOURCE_ALLOC_THRESHOLD": "0",
    "SHARP_COLL_LOCK_ON_COMM_INIT": "1",
    "SHARP_COLL_LOG_LEVEL": "3",
}


def pinned(root, folder, nccl="2.9.9", cudnn="8.2.1"):
    for old in [*root.at(folder).glob("libnccl.so*"), *root.at(folder).glob("libcudnn.so*")]:
        old.unlink()
    mpi.versioned(root, folder, "libnccl", nccl, ["ncclAllReduce"])
    mpi.versioned(root, folder, "libcudnn", cudnn, ["cudnnCreate"])


def hugectr(root, targets=TARGETS):
    needs = {
        "libcuda.so.1": ["cuInit"],
        "libcudart.so.11.0": ["cudaMalloc"],
        "libnccl.so.2": ["ncclAllReduce"],
        "libcudnn.so.8": ["cudnnCreate"],
        "libmpi.so.40": ["MPI_Init"],
        "libhwloc.so.15": ["hwloc_topology_init"],
    }
    root.library(f"{HUGECTR}/libhuge_ctr_shared.so", needs=needs, source=fatbin(*targets))
    root.extension(f"{HUGECTR}/hugectr.so", needs={"libhuge_ctr_shared.so": []})


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """What is laid over Debian and conda-forge's real Python 3.8."""
    root = Files(tmp_path_factory.mktemp("hugectr") / "root", SITE)
    for folder in (LIB, f"{CONDA}/lib"):
        pinned(root, folder)
    root.library(f"{CONDA}/lib/libcudart.so.11.3.109", ["cudaMalloc"], soname="libcudart.so.11.0")
    root.link(f"{CONDA}/lib/libcudart.so.11.0", "libcudart.so.11.3.109")
    root.link(f"{LIB}/libibverbs.so", rdma.rdma_core(root, "32.1"))
    mpi.ucx(root, CONDA, "1.9.0")
    mpi.openmpi(root, CONDA, "4.1.0", cuda=True, enabled=False, ucx=CONDA)
    mpi.hwloc(root, CONDA, "2.4.1", cuda=True)
    mpi.mpi4py(root, version="3.0.3")
    root.package("cudf", "21.6.1")
    root.program(f"{CONDA}/bin/cmake")
    root.write(
        f"{CONDA}/conda-meta/cmake-3.19.6-h3020d66_0.json", json.dumps({"files": ["bin/cmake"]})
    )
    hugectr(root)
    return root.folder


@pytest.fixture
def root(tmp_path, built):
    root = Root(tmp_path, "nopython")
    root.site, root.env = SITE, dict(VARIABLES)
    rdma.install_conda(root, "python=3.8")
    rdma.overlay(built, root)
    return root


def test_a_release_build_passes_without_a_driver(root, tier):
    verdict = root.judge(RELEASE + 'fabric = "infiniband"', tier)
    verdict.is_clean()
    entry = verdict.entry("hugectr")
    assert "libcuda.so.1" in entry.host_provided
    assert (entry.probe and entry.probe.result) == ("driver" if tier == "exec" else None)


def test_only_a_release_build_has_hugectr(root):
    shutil.rmtree(root.at(HUGECTR))
    root.judge(DEV).is_clean()
    root.judge(RELEASE).only("fail", "python-import", "hugectr")


def test_hugectr_is_judged_from_its_files_where_the_driver_stops_it(root):
    mpi.versioned(root, f"{CONDA}/lib", "libnccl", "2.9.9")
    mpi.versioned(root, LIB, "libnccl", "2.9.9")
    root.judge(RELEASE, "exec").only("fail", "symbol-missing", "libnccl.so.2", "ncclAllReduce")


def test_the_verbs_link_dangles_once_the_base_moves_on(root):
    root.at(f"{LIB}/libibverbs.so.1.11.32.1").unlink()
    for old in [*root.at(LIB).glob("libmlx5*"), *root.at(f"{LIB}/libibverbs").iterdir()]:
        old.unlink()
    rdma.rdma_core(root, "36.0")
    root.judge(RELEASE + 'fabric = "infiniband"').only(
        "warn", "link-dangling", "libibverbs.so", "1.11.32.1"
    )


def test_the_libtinfo_link_dangles_once_the_base_moves_on(root):
    root.link(f"{CONDA}/lib/libtinfo.so.6", f"{LIB}/libtinfo.so.6")
    root.judge(DEV).is_clean()
    root.link(f"{CONDA}/lib/libtinfo.so.6", f"{LIB}/libtinfo.so.6.2")
    root.judge(DEV).only("warn", "link-dangling", "libtinfo.so.6", "libtinfo.so.6.2")


@pytest.mark.parametrize(
    ("name", "old", "new"), [("nccl", "2.9.9", "2.10.3"), ("cudnn", "8.2.1", "8.2.2")]
)
def test_the_two_copies_differ(root, name, old, new):
    pinned(root, LIB, **{name: new})
    root.judge(RELEASE).only("fail", "component-copies", name, old, new)


def test_open_mpi_is_built_without_cuda(root):
    root.at(f"{CONDA}/lib/openmpi/mca_btl_smcuda.so").unlink()
    mpi.openmpi(root, CONDA, "4.1.0", cuda=False, ucx=CONDA)
    (failure,) = root.judge(DEV).complaints
    assert (failure.outcome.value, failure.rule) == ("fail", "mpi-cuda-setting")
    assert "OMPI_MCA_opal_cuda_support" in failure.message


def test_hwloc_lacks_cuda(root):
    mpi.hwloc(root, CONDA, "2.4.1", cuda=False)
    assert [(found.outcome.value, found.rule) for found in root.judge(DEV).complaints] == [
        ("fail", "hwloc-gpu")
    ]


def test_the_kernels_lack_a_gpu(root):
    hugectr(root, TARGETS[:-1])
    verdict = root.judge(RELEASE)
    assert [(f.outcome.value, f.rule, f.host) for f in verdict.complaints] == [
        ("fail", "gpu-arch", "sm80")
    ], verdict


def test_a_variable_is_lost(root):
    del root.env["NCCL_COLLNET_ENABLE"]
    root.judge(DEV).only("fail", "environment-variable", "NCCL_COLLNET_ENABLE")
