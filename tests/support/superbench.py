"""Roots with SuperBench."""

from tests.support import mpi, rdma, rocm
from tests.support.rocm import HOME, TARGETS

UBUNTU_MPI = "/usr/lib/x86_64-linux-gnu"


def ubuntu(root):
    """Its Python is a stand-in, so nothing in it can be imported."""
    root.site = "/usr/local/lib/python3.10/dist-packages"
    root.program("/usr/bin/python3.10")
    root.link("/usr/bin/python3", "python3.10")
    root.write("/usr/lib/python3.10/os.py")
    root.write("/usr/lib/python3.10/site.py", "# dist-packages\n")


def superbench(root):
    root.write(
        "/usr/lib/os-release", 'ID=ubuntu\nVERSION_ID="22.04"\nPRETTY_NAME="Ubuntu 22.04.5 LTS"\n'
    )
    rocm.runtime(root)
    rocm.rocblas(root, "gfx908:xnack-", "gfx90a:xnack+", "gfx90a:xnack-", "gfx942")
    rocm.rccl(root, *TARGETS)
    rocm.hipblaslt(root, "gfx90a", "gfx942")
    rocm.amd_smi(root)
    root.write(
        f"{HOME}/share/rocm/cmake/ROCMConfigVersion.cmake", 'set(PACKAGE_VERSION "0.14.0")\n'
    )
    rocm.torch(root, needs=["librocblas.so.4", "librccl.so.1", "libhipblaslt.so.0"])
    rocm.extension(root, "transformer_engine", *TARGETS, version="1.14.0+2f85f5f2")
    rocm.extension(root, "flash_attn", *TARGETS, version="3.0.0.post1")
    root.write("botocore/httpsession.py")
    root.write("botocore/__init__.py")
    mpi.openmpi(root, "/opt/ompi", "4.0.7rc2")
    mpi.versioned(
        root,
        UBUNTU_MPI,
        "libmpi",
        "40.30.2",
        [*mpi.CALLS, "ompi_mpi_comm_self", "MPI_Added_In_4_1"],
    )
    mpi.mpi4py(root)
    rdma.ofed(root)
    rdma.rdma_core(root)
    for program in ("/usr/local/bin/cmake", "/usr/local/bin/mlc", "/usr/bin/docker"):
        root.program(program)
    root.write("/usr/local/share/cmake-3.18/Modules/CMake.cmake")
    rdma.debian_package(root, "docker-ce-cli", "5:27.5.1-1~ubuntu.22.04~jammy", ["/usr/bin/docker"])
    paths = {"PATH": "/opt/ompi/bin:/opt/rocm/bin:/usr/local/bin:/usr/bin:/bin"}
    paths["LD_LIBRARY_PATH"] = "/opt/ompi/lib:/opt/rocm/lib"
    root.write("/etc/environment", "".join(f"{name}={value}\n" for name, value in paths.items()))
    root.env.update(paths, ROCM_PATH="/opt/rocm", MPI_HOME="/opt/ompi")
