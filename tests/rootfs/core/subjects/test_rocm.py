"""The installations of ROCm and its libraries: AMD's layout, a torch wheel, and real packages."""

import pytest

from tests.support import rocm
from tests.support.rdma import debian_package
from tests.support.rocm import HOME, LIB, TARGETS

DEBIAN = (
    "bookworm",
    "libamdhip64-5",
    "librocrand1",
    "rocm-cmake",
    "libhsa-runtime64-1",
    "libhsakmt1",
)
DEBIAN += ("libnuma1", "libdrm2", "libdrm-amdgpu1", "libelf1")


def versions(verdict, name):
    return {copy.path: copy.version for copy in verdict.facts.components[name].installations}


def test_amds_packages_in_their_own_spelling(root, tier):
    rocm.runtime(root)
    rocm.rccl(root, *TARGETS)
    rocm.rocblas(root, *TARGETS)
    rocm.hipblaslt(root, "gfx942")
    rocm.amd_smi(root)
    rocm.library(root, "libMIOpen.so.1.0.60304")
    rocm.torch(root, needs=["librccl.so.1"])
    rocm.header(root, "hip/hip_version.h", "HIP_VERSION_", "6.3.42134")
    root.write(f"{HOME}/share/amd_smi/amdsmi/_version.py", '__version__ = "25.1.0+8dc45db"')
    cmake = f"{HOME}/share/rocmcmakebuildtools/cmake/ROCmCMakeBuildToolsConfigVersion.cmake"
    root.write(cmake, 'set(PACKAGE_VERSION "0.14.0")\n')
    debian_package(root, "rocm-cmake", "0.14.0.60304-76~22.04", [cmake])
    debian_package(root, "rccl6.3.4", "2.21.5.60304-76~22.04", [f"{LIB}/{rocm.RCCL}"])
    debian_package(root, "miopen-hip", "3.3.0.60304-76~22.04", [f"{LIB}/libMIOpen.so.1.0.60304"])
    exact = {
        "rocm": "6.3.4-76",
        "hip": "6.3.42134",
        "rccl": "2.21.5.60304-76",
        "hipblaslt": "0.15.0-8c69191d",
    }
    exact |= {
        "amd-smi": "25.1.0+8dc45db",
        "miopen": "3.3.0.60304-76",
        "rocm-cmake": "0.14.0.60304-76",
    }
    required = "".join(f'{name} = "==={version}"\n' for name, version in exact.items())
    verdict = root.judge(f'extends = "rocm"\n[require]\nrocblas = "4.3"\n{required}', tier)
    verdict.is_clean()
    verdict.has("pass", "component-version", "rocm", "import torch loads ROCm 6.3.4-76", HOME)
    root.judge('require = { rccl = ">=2.22" }').only(
        "fail", "component-version", "rccl", "2.21.5.60304-76"
    )


def test_a_file_name_is_not_rccls_release(root):
    rocm.library(root, rocm.RCCL)
    verdict = root.judge('require = { rccl = "1.0", rocm = "6.3.4" }')
    verdict.only("unknown", "component-version", "rccl")


def test_a_torch_wheel_loads_its_own_rocm(root):
    rocm.runtime(root)
    del root.env["LD_LIBRARY_PATH"]
    root.library("torch/lib/libamdhip64.so.6", ["hipMalloc"])
    rocm.torch(root, version="2.7.0+rocm6.3.1")
    verdict = root.judge('require = { rocm = "6.3.4" }')
    verdict.only("fail", "component-version", "rocm", "import torch loads ROCm 6.3.1")
    assert versions(verdict, "rocm") == {root.inside("torch"): "6.3.1", HOME: "6.3.4-76"}
    assert (
        versions(verdict, "hip")[root.inside("torch/lib/libamdhip64.so.6")] == "6.3.42134-a9a80e791"
    )


def test_of_releases_side_by_side_the_link_chooses(root):
    for release in ("6.2.4", "6.4.0"):
        root.write(f"/opt/rocm-{release}/.info/version", release)
    root.link("/opt/rocm", "rocm-6.2.4")
    root.judge('require = { rocm = "6.4" }').only(
        "fail", "component-version", "rocm", "6.2.4", "/opt/rocm-6.4.0"
    )
    root.env["ROCM_PATH"] = "/opt/rocm-6.4.0"
    root.judge('require = { rocm = "6.4" }').is_clean()


def test_the_general_matrix_needs_a_runtime(root):
    root.judge('extends = "rocm"').only("fail", "component-version", "hip", "not installed")


def test_conda_forges_hip_ends_in_a_build_number(root):
    rocm.install(root, rocm.conda_hip())
    verdict = root.judge('extends = "rocm"\nrequire = { rocm = "6.3.3", hip = "6.3.42134" }')
    verdict.is_clean()
    assert versions(verdict, "rocm") == {"/opt/conda": "6.3.3"}


@pytest.mark.integration
def test_debians_hip_and_rocrand(root, tier):
    rocm.install(root, rocm.debs(*DEBIAN))
    root.program("/usr/bin/draw", needs={"librocrand.so.1": ["rocrand_create_generator"]})
    matrix = (
        'commands = ["draw"]\nrequire = { rocm = "5.2.3", hip = "5.2.21153", '
        'rocm-cmake = "0.8.0" }\n'
    )
    root.judge(matrix + 'hosts.amd = { gpu = "MI250X", driver = "5.4" }', tier).is_clean()
    root.judge(matrix + 'hosts.amd = { gpu = "MI300X" }', tier).only(
        "fail", "gfx-target", "draw", "librocrand.so.1.1", "gfx942", "gfx90a:xnack+, gfx90a:xnack-"
    )
