"""GPU-aware MPI, UCX's modules and hwloc's backends."""

import pytest

from envcheck.model.mpi import summarize_mpi
from tests.support import mpi, stacks

AWARE = 'accelerator = "cuda"\n[mpi]\ngpu_aware = true\n'
ROCM = AWARE.replace("cuda", "rocm")
TOPOLOGY = 'accelerator = "cuda"\n[mpi]\ngpu_topology = true\n'
SWITCH = "OMPI_MCA_opal_cuda_support"


@pytest.fixture
def root(root):
    root.env["PATH"] = "/opt/mpi/bin:/usr/bin"
    return root


def about_ucx(verdict):
    return [
        (f.outcome.value, f.subject) for f in verdict.report.findings if f.rule == "ucx-transport"
    ]


def test_asking_a_build_without_cuda_for_cuda_fails_with_no_matrix(root):
    mpi.openmpi(root, "/opt/mpi", "4.1.0")
    root.judge().is_clean()
    root.judge(AWARE).only("fail", "mpi-gpu-aware", "cuda", "built without CUDA", "--with-cuda")
    root.env[SWITCH] = "true"
    for matrix in ("", AWARE):
        root.judge(matrix).only(
            "fail", "mpi-cuda-setting", "opal_cuda_support", f"{SWITCH}=true", "crash"
        )
    mpi.openmpi(root, "/opt/mpi", "4.1.0", cuda=True)
    root.judge(AWARE).is_clean()
    root.env[SWITCH] = "on"
    root.judge().only("fail", "mpi-cuda-setting", "opal_cuda_support", "boolean")


def test_built_enabled_and_seen_are_three_facts(root):
    mpi.openmpi(root, "/opt/mpi", "5.0.7", cuda=True, enabled=False)
    verdict = root.judge("[mpi]\ngpu_aware = false")
    verdict.is_clean()
    assert summarize_mpi(verdict.facts) == [("Open MPI", "5.0.7", "CUDA: built, not enabled")]
    root.judge(AWARE).only(
        "fail", "mpi-gpu-aware", "cuda", "/opt/mpi/etc/openmpi-mca-params.conf", f"Set {SWITCH}"
    )
    root.env[SWITCH] = "1"
    verdict = root.judge(AWARE)
    verdict.is_clean()
    verdict.has("skip", "mpi-gpu-aware", "cuda transfer")
    assert summarize_mpi(verdict.facts)[0][2] == "CUDA: built, enabled, not observed"
    root.judge("[mpi]\ngpu_aware = false").only("fail", "mpi-gpu-aware", "cuda", f"{SWITCH}=0")


def test_parameters_are_read_in_open_mpi_s_order(root):
    mpi.openmpi(root, "/opt/mpi", "4.1.6", cuda=True, enabled=True)
    root.write("/root/.openmpi/mca-params.conf", "opal_cuda_support = no\n")
    root.judge(AWARE).only("fail", "mpi-gpu-aware", "cuda", "/root/.openmpi/mca-params.conf")
    root.env[SWITCH] = "yes"
    root.judge(AWARE).is_clean()
    root.write("/opt/mpi/etc/openmpi-mca-params-override.conf", "opal_cuda_support=0\n")
    root.judge(AWARE).only(
        "fail", "mpi-gpu-aware", "cuda", "Remove opal_cuda_support from", "-override.conf"
    )


def test_the_accelerator_component_must_be_selected_and_load(root):
    mpi.openmpi(root, "/opt/mpi", "5.0.7", cuda=True)
    root.env["OMPI_MCA_accelerator"] = "^cuda"
    root.judge(AWARE).only("fail", "mpi-gpu-aware", "cuda", "OMPI_MCA_accelerator=^cuda")
    del root.env["OMPI_MCA_accelerator"]
    plugin = "/opt/mpi/lib/openmpi/mca_accelerator_cuda.so"
    root.library(plugin, needs={"libcuda.so.1": ["cuInit"]})
    root.judge(AWARE).is_clean()
    root.library(plugin, needs={"libcudart.so.13": []})
    root.judge().is_clean()
    root.judge(AWARE).only("fail", "mpi-gpu-aware", "cuda", "libcudart.so.13")
    root.at(plugin).unlink()
    root.library("/opt/mpi/lib/openmpi/mca_accelerator_null.so")
    root.judge(AWARE).only("fail", "mpi-gpu-aware", "cuda", "accelerator_cuda is not installed")


def test_without_the_flag_the_header_or_ompi_info_tells(root):
    root.library("/opt/mpi/lib/libmpi.so.40", ["MPI_Init"])
    root.write("/opt/mpi/bin/mpirun", "#!/bin/sh\n")
    root.env[SWITCH] = "true"
    root.judge().only("unknown", "mpi-cuda-setting", "opal_cuda_support")
    answer = "echo mca:mpi:base:param:mpi_built_with_cuda_support:value:false"
    root.write("/opt/mpi/bin/ompi_info", f'#!/bin/sh\n[ "${SWITCH}" = 0 ] || exit 139\n{answer}\n')
    root.judge(tier="exec").only("fail", "mpi-cuda-setting", "opal_cuda_support", "ompi_info says")
    root.write(
        "/opt/mpi/include/openmpi/mpiext/mpiext_cuda_c.h", "#define MPIX_CUDA_AWARE_SUPPORT 0\n"
    )
    root.judge().only("fail", "mpi-cuda-setting", "opal_cuda_support", "mpiext_cuda_c.h")


def test_the_frameworks_name_the_accelerator_if_the_matrix_does_not(root):
    mpi.openmpi(root, "/opt/mpi", "5.0.7", rocm=True)
    root.judge("[mpi]\ngpu_aware = true").has("pass", "mpi-gpu-aware", "rocm")
    stacks.torch(root)
    root.judge("[mpi]\ngpu_aware = true").only("fail", "mpi-gpu-aware", "cuda")


def test_open_mpi_4_leaves_rocm_to_ucx(root):
    mpi.ucx(root, "/opt/ucx", "1.15.0", ["uct_ib"])
    mpi.openmpi(root, "/opt/mpi", "4.1.6", ucx="/opt/ucx")
    root.judge(ROCM).only("fail", "mpi-gpu-aware", "rocm", "no ROCm module")
    root.library("/opt/ucx/lib/ucx/libuct_rocm.so.0")
    root.judge(ROCM).is_clean()
    root.env["OMPI_MCA_pml"] = "ob1"
    root.judge(ROCM).only("fail", "mpi-gpu-aware", "rocm", "OMPI_MCA_pml=ob1")


def test_mpich_s_family(root):
    mpi.mpich(root, "/opt/mpi", "4.2.3")
    root.judge(AWARE).only("fail", "mpi-gpu-aware", "cuda", "neither links nor calls")
    mpi.mpich(root, "/opt/mpi", "4.2.3", cuda=True)
    root.judge(AWARE).is_clean()
    root.env["MPIR_CVAR_ENABLE_GPU"] = "0"
    root.judge(AWARE).only("fail", "mpi-gpu-aware", "cuda", "Set MPIR_CVAR_ENABLE_GPU=1")


def test_cray_mpich_is_off_by_default(root):
    mpi.mpich(root, "/opt/mpi", "8.1.28", banner="CRAY MPICH version {}", stem="libmpi_cray")
    root.judge(ROCM).only("fail", "mpi-gpu-aware", "rocm", "Set MPICH_GPU_SUPPORT_ENABLED=1")
    root.env["MPICH_GPU_SUPPORT_ENABLED"] = "1"
    root.judge(ROCM).has("pass", "mpi-gpu-aware", "rocm")


def test_no_mpi_is_one_finding(root):
    root.judge(AWARE).only("fail", "mpi-gpu-aware", "mpi", "no MPI is installed")
    root.judge(AWARE + '[require]\nopenmpi = "*"').only("fail", "component-version", "openmpi")


def test_the_module_must_be_beside_the_ucx_that_loads(root):
    mpi.ucx(root, "/opt/ucx", "1.15.0")
    mpi.ucx(root, "/opt/ofed", "1.14.0", ["uct_ib"])
    mpi.openmpi(root, "/opt/mpi", "4.1.6", cuda=True, ucx="/opt/ucx")
    root.judge(AWARE).has("pass", "ucx-transport", "cuda")
    root.env["LD_LIBRARY_PATH"] = "/opt/ofed/lib"
    root.judge().is_clean()
    root.judge(AWARE).only(
        "fail", "ucx-transport", "cuda", "UCX 1.14", "libuct_cuda.so.0 in /opt/ofed/lib/ucx"
    )
    root.library("/opt/ofed/lib/ucx/libuct_cuda.so.0", needs={"libcudart.so.13": []})
    root.judge(AWARE).only("fail", "ucx-transport", "cuda", "libcudart.so.13")
    root.env["OMPI_MCA_pml"] = "^ucx"
    root.judge(AWARE).is_clean()


def test_a_ucx_that_mpi_was_built_without_is_not_judged(root):
    mpi.ucx(root, "/usr", "1.13.1", [])
    mpi.openmpi(root, "/opt/mpi", "4.1.6", cuda=True)
    root.library("/opt/mpi/lib/openmpi/mca_pml_ob1.so")
    assert about_ucx(root.judge('fabric = "infiniband"\n' + AWARE)) == []


def test_ucx_settings(root):
    mpi.ucx(root, "/opt/ucx", "1.15.0")
    mpi.openmpi(root, "/opt/mpi", "4.1.6", cuda=True, ucx="/opt/ucx")
    root.write("/opt/ucx/etc/ucx/ucx.conf", "UCX_TLS=^cuda\n")
    root.judge().is_clean()
    root.judge(AWARE).only(
        "fail", "ucx-transport", "cuda", "Remove UCX_TLS from /opt/ucx/etc/ucx/ucx.conf"
    )
    root.env["UCX_TLS"] = "rc,gdr_copy"
    root.judge().only("warn", "ucx-transport", "cuda", "Add cuda_copy")
    root.judge(AWARE).only("fail", "ucx-transport", "cuda", "UCX_TLS=rc,gdr_copy", "Add cuda_copy")
    root.env["UCX_TLS"] = "rc,cuda"
    root.judge(AWARE).is_clean()
    root.env["UCX_MODULES"] = "^cuda"
    root.judge(AWARE).only("fail", "ucx-transport", "cuda", "Unset UCX_MODULES")


def test_a_fabric_needs_the_verbs_module(root):
    fabric = 'fabric = "infiniband"'
    mpi.ucx(root, "/usr", "1.15.0", ["uct_cuda"])
    assert about_ucx(root.judge(fabric)) == [("warn", "ib")]
    mpi.openmpi(root, "/opt/mpi", "4.1.6", ucx="/usr")
    assert about_ucx(root.judge('fabric = "efa"')) == []
    root.judge(fabric).has("fail", "ucx-transport", "ib", "libuct_ib.so.0", "--with-verbs")
    root.library("/usr/lib/ucx/libuct_ib.so.0")
    assert about_ucx(root.judge(fabric)) == [("pass", "ib")]
    root.env["UCX_TLS"] = "tcp,sm"
    root.judge(fabric).has("fail", "ucx-transport", "ib", "every verbs transport")


def test_the_mlx5_transports_of_a_new_ucx_need_their_own_module(root):
    fabric = 'fabric = "infiniband"'
    mpi.ucx(root, "/usr", "1.18.0", ["uct_ib"])
    mpi.openmpi(root, "/opt/mpi", "4.1.6", ucx="/usr")
    assert about_ucx(root.judge(fabric)) == [("pass", "ib")]
    root.env["UCX_TLS"] = "dc,rc_x,sm"
    root.judge(fabric).has("fail", "ucx-transport", "ib", "libuct_ib_mlx5.so.0")
    root.library("/usr/lib/ucx/libuct_ib_mlx5.so.0")
    assert about_ucx(root.judge(fabric)) == [("pass", "ib")]


@pytest.mark.parametrize("plugin", [False, True])
def test_hwloc_sees_gpus_or_not(root, plugin):
    root.judge(TOPOLOGY).only("fail", "hwloc-gpu", "hwloc", "none is installed")
    mpi.hwloc(root, "/usr", "2.9.0", cuda=False)
    mpi.hwloc(root, "/opt/hwloc", "2.4.1", cuda=True, plugin=plugin)
    root.judge(TOPOLOGY).only(
        "fail", "hwloc-gpu", "hwloc", "hwloc 2.9.0 was built without CUDA", "--enable-cuda"
    )
    root.env["LD_LIBRARY_PATH"] = "/opt/hwloc/lib"
    root.judge(TOPOLOGY + '[require]\nhwloc = "2.4.1"').is_clean()
    root.judge(TOPOLOGY.replace("cuda", "rocm")).only("fail", "hwloc-gpu", "hwloc", "without ROCm")
    root.env["HWLOC_COMPONENTS"] = "-cuda,-nvml"
    root.judge(TOPOLOGY).only("fail", "hwloc-gpu", "hwloc", "Unset HWLOC_COMPONENTS")
