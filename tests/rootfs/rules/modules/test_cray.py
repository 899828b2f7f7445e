"""Linkage against the Cray PE, and the shipped `cray` matrix."""

import pytest

from tests.support.modules import GTL, MPI, PE, cray, mpich

APP = 'commands = ["app"]\n'
MKL = "/opt/intel/oneapi/mkl/latest/lib/intel64/"
CUDA_10, CUDA_11 = (
    "cudatoolkit/10.2.89_3.29-7.0.2.1_11.5__g67354b4",
    "cudatoolkit/11.0.2_3.38-7.0.2.1_3.2__g7d8c",
)


@pytest.fixture
def node(root):
    """The loaded Cray MPICH is the default one, and GPU support is on."""
    root.library("/usr/lib/libcudart.so.12")
    root.env.update(
        CRAY_LD_LIBRARY_PATH=mpich(root, "8.1.25", default=True), LD_LIBRARY_PATH=f"{PE}/lib64"
    )
    root.env["MPICH_GPU_SUPPORT_ENABLED"] = "1"
    return root


def app(root, *libraries, **how):
    root.program("/usr/bin/app", needs={name: [] for name in libraries}, **how)


def mpi4py(root, *libraries):
    root.extension("mpi4py/MPI.abi3.so", needs={name: [] for name in libraries})
    root.package("mpi4py", "4.0.0")


def test_a_program_without_gtl_and_each_way_out(node):
    app(node, MPI)
    preload = f"{PE}/mpich/8.1.25/gtl/lib/{GTL}"
    node.judge(APP).only(
        "fail", "cray-gtl", "app", "GTL library is not linked", "craype-accel", preload
    )
    node.env["MPICH_GPU_SUPPORT_ENABLED"] = "0"
    node.judge(APP).is_clean()
    node.env.update(MPICH_GPU_SUPPORT_ENABLED="1", LD_PRELOAD=preload)
    node.judge(APP).has("pass", "cray-gtl", "app", "LD_PRELOAD")
    del node.env["LD_PRELOAD"]
    app(node, MPI, GTL)
    node.judge(APP).is_clean()


def test_the_gtl_of_the_other_vendor(node):
    app(node, MPI, GTL)
    node.judge(APP + 'accelerator = "cuda"').is_clean()

    node.library("/usr/lib/libamdhip64.so.6")
    app(node, MPI, GTL, "libamdhip64.so.6")
    node.judge(APP + 'accelerator = "rocm"').only("fail", "cray-gtl", "app", "other vendor")


def test_gtl_may_come_through_libmpi(node):
    node.library(f"{PE}/mpich/8.1.25/ofi/gnu/9.1/lib/{MPI}", needs={"libmpi_gtl_hsa.so.0": []})
    app(node, MPI)
    node.judge(APP).only("fail", "library-missing", "libmpi_gtl_hsa.so.0")
    node.library(f"{PE}/lib64/libmpi_gtl_hsa.so.0")
    node.judge(APP).has("pass", "cray-gtl", "app")


def test_mpi4py_needs_gtl_undeclared(node, tier):
    mpi4py(node, MPI)
    node.judge(tier=tier).only("fail", "cray-gtl", "mpi4py.MPI", "MPICH_GPU_SUPPORT_ENABLED=1")
    mpi4py(node, MPI, GTL)
    node.judge(tier=tier).is_clean()


@pytest.mark.parametrize("library", ["libmpi.so.12", "libmpich_gnu_82.so.3", "libmpi_cxx.so.40"])
def test_other_mpis_need_no_gtl(node, library):
    node.library(f"/usr/lib/{library}")
    app(node, library)
    assert [found for found in node.judge(APP).report.findings if found.rule == "cray-gtl"] == []


def test_the_abi_library_is_cray_mpich(node):
    folder = f"{PE}/mpich/8.1.25/ofi/gnu/9.1/lib-abi-mpich"
    node.link(f"{folder}/libmpi.so.12", f"../lib/{MPI}")
    app(node, "libmpi.so.12", runpath=folder)
    node.judge(APP).only("fail", "cray-gtl", "app")


def test_the_default_release_takes_the_loaded_modules_place(node, tier):
    mpi4py(node, MPI, GTL)
    node.judge(tier=tier).has("pass", "cray-default-library", "CRAY_LD_LIBRARY_PATH")
    mpich(node, "8.1.30", default=True)
    node.judge(tier=tier).only(
        "warn", "cray-default-library", f"{MPI}, {GTL}", "8.1.30", "8.1.25", "LD_LIBRARY_PATH="
    )
    node.env["LD_LIBRARY_PATH"] = f"{node.env['CRAY_LD_LIBRARY_PATH']}:{PE}/lib64"
    node.judge(tier=tier).is_clean()


def test_a_waiver_covers_only_the_default_library_that_it_names(node):
    mpi4py(node, MPI, GTL)
    mpich(node, "8.1.30", default=True)

    verdict = node.judge(
        f'[[waive]]\nrule = "cray-default-library"\nsubject = "{MPI}*"\nreason = "tested"'
    )

    assert {found.subject: found.outcome.value for found in verdict.complaints} == {
        MPI: "waived",
        GTL: "warn",
    }


def test_an_rpath_chooses_a_release_or_the_default(node):
    app(node, MPI, GTL, rpath=mpich(node, "8.1.30", default=True))
    node.judge(APP).is_clean()
    app(node, MPI, GTL, rpath=f"{PE}/lib64")
    node.judge(APP).only("warn", "cray-default-library", f"{MPI}, {GTL}", "CRAY_ADD_RPATH")


@pytest.mark.parametrize("make", [app, mpi4py])
def test_site_maintenance_moves_the_default_to_another_cuda(node, make):
    matrix = APP if make is app else ""
    make(node, MPI, GTL)
    mpich(node, "9.0.1", cuda=13, default=True)
    del node.env["LD_LIBRARY_PATH"]
    node.write("/etc/ld.so.conf.d/cray-pe.conf", f"{PE}/lib64\n")
    node.ldconfig()
    words = (
        "libcudart.so.13",
        f"9.0.1/gtl/lib/{GTL}",
        f"8.1.25/gtl/lib/{GTL}",
        "=$CRAY_LD_LIBRARY_PATH:",
    )
    node.judge(matrix).only("fail", "cray-default-library", f"{MPI}, {GTL}", *words)
    node.env["LD_LIBRARY_PATH"] = node.env["CRAY_LD_LIBRARY_PATH"]
    node.judge(matrix).is_clean()


def test_the_default_is_not_blamed_for_what_the_modules_copy_lacks_too(node):
    app(node, MPI, GTL)
    mpich(node, "8.1.30", default=True)
    node.at("/usr/lib/libcudart.so.12").unlink()
    verdict = node.judge(APP)
    verdict.has("fail", "library-missing", "libcudart.so.12")
    verdict.has("warn", "cray-default-library", f"{MPI}, {GTL}")


def test_a_missing_library_is_sought_in_the_loaded_module_first(node):
    app(node, MPI)
    for release in ("8.1.1", "9.0.1"):
        mpich(node, release)
    node.env = {"CRAY_LD_LIBRARY_PATH": node.env["CRAY_LD_LIBRARY_PATH"]}
    node.judge(APP).only(
        "fail", "library-missing", MPI, f"Add {PE}/mpich/8.1.25/ofi/gnu/9.1/lib to"
    )


def daint(root, release, suite, *modules, **env):
    cray(root, release, "craype/2.7.3", "cray-mpich/7.7.16", f"PrgEnv-{suite}/6.0.9", *modules)
    root.env.update(env)
    return root.judge('extends = "cray"')


@pytest.mark.parametrize("suite", ["gnu", "intel", "pgi", "nvidia", "cray"])
@pytest.mark.integration
def test_the_matrix_suits_any_release_and_suite(root, suite):
    root.program("/usr/bin/ld.lld")
    for release in ("19.10", "20.08", "20.11", "21.05", "25.03"):
        daint(root, release, suite, LIBRARY_PATH=MKL).is_clean()


def test_the_matrix_needs_a_suite_and_no_release(root):
    root.judge('extends = "cray"').only("fail", "component-version", "prgenv")
    root.env["LOADEDMODULES"] = "PrgEnv-nvidia/6.0.9:cray-hdf5/1.12.0.0"
    verdict = root.judge('extends = "cray"')
    assert not verdict.only(
        "unknown", "matrix-condition", "cray-cdt <21.05 and prgenv nvidia", "cray-hdf5"
    ).blocks()


@pytest.mark.parametrize(
    ("module", "suite", "broken", "sound", "outcome"),
    [
        ("cray-hdf5/1.12.0.0", "nvidia", "21.02", "21.05", "fail"),
        ("cray-hdf5/1.12.0.0", "pgi", "21.05", "21.02", "fail"),
        ("cray-petsc-complex/3.13.3.0", "gnu", "20.11", "21.02", "fail"),
        ("cray-petsc-complex-64/3.13.3.0", "gnu", "20.11", "21.02", "fail"),
        (CUDA_10, "gnu", "20.11", "21.02", "fail"),
        (CUDA_10, "pgi", "20.11", "21.02", "warn"),
        ("gcc/9.3.0", "intel", "20.10", "20.11", "fail"),
        ("gcc/9.3.0", "gnu", "20.10", "20.11", "warn"),
    ],
)
@pytest.mark.integration
def test_modules_that_are_broken_in_some_releases(root, module, suite, broken, sound, outcome):
    daint(root, broken, suite, module).only(
        outcome, "module-forbidden", module.partition("/")[0], module, "CDT"
    )
    daint(root, sound, suite, module).is_clean()


def failures(verdict):
    return [(found.rule, found.subject) for found in verdict.complaints if found.blocks()]


def test_pgi_needs_cuda_home_in_20_08(root):
    verdict = daint(root, "20.08", "pgi", CUDA_10, CUDATOOLKIT_HOME="/opt/nvidia/cudatoolkit10.2")
    verdict.has(
        "fail",
        "environment-variable",
        "CUDA_HOME",
        "$CUDATOOLKIT_HOME",
        "/opt/nvidia/cudatoolkit10.2",
    )
    assert failures(daint(root, "20.08", "pgi", CUDA_10, CUDA_HOME="/cuda")) == [
        ("environment-variable", "CUDA_HOME")
    ]
    assert (
        failures(daint(root, "20.08", "pgi", CUDA_10, CUDA_HOME="/opt/nvidia/cudatoolkit10.2"))
        == []
    )


def test_pgi_20_cannot_use_cuda_11(root):
    daint(root, "21.02", "pgi", "pgi/20.1.1", CUDA_11).only(
        "fail", "module-forbidden", "cudatoolkit/11", "PGI 20"
    )
    assert failures(daint(root, "21.02", "pgi", "pgi/20.1.1", "cudatoolkit/21.3_11.2"))
    daint(root, "21.02", "pgi", "pgi/20.1.1", CUDA_10).is_clean()
    daint(root, "21.02", "pgi", "pgi/21.3", CUDA_11).is_clean()


def test_intel_needs_parallel_netcdf_in_20_06(root):
    daint(root, "20.06", "intel").only("fail", "module-loaded", "cray-netcdf-hdf5parallel")
    daint(root, "20.06", "intel", "cray-netcdf-hdf5parallel/4.7.3.3").is_clean()


def test_gnu_needs_gcc_9_and_lld_in_20_06(root):
    assert failures(daint(root, "20.06", "gnu", "gcc/9.3.0")) == [("command", "ld.lld")]
    root.program("/usr/bin/ld.lld")
    assert failures(daint(root, "20.06", "gnu", "gcc/9.3.0")) == []
    daint(root, "20.06", "gnu", "gcc/8.3.0").has(
        "fail", "component-version", "module.gcc", "8.3.0", ">=9", "lld"
    )


def test_intel_needs_mkl_on_the_link_path_in_21_05(root):
    daint(root, "21.05", "intel", LIBRARY_PATH="/usr/lib").only(
        "fail", "environment-variable", "LIBRARY_PATH", "MKL"
    )
    daint(root, "21.05", "intel", LIBRARY_PATH=f"/usr/lib:{MKL}").is_clean()


def test_horovod_is_of_the_loaded_release(root):
    horovod = "Horovod/0.21.0-CrayGNU-20.11-tf-2.4.0"
    daint(root, "21.02", "gnu", horovod).only(
        "fail", "module-loaded", "Horovod/*-{cray-cdt}", horovod, "21.02"
    )
    daint(root, "20.11", "gnu", horovod).is_clean()
