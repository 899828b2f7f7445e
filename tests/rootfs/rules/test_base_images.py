"""Images in which no entry point uses the stack yet are judged by what a job would get."""

from tests.support import mpi
from tests.support.device import bundle


def test_rocblas_lacks_tensile_files_for_the_host(root):
    root.library("/opt/rocm/lib/librocblas.so.4", source=bundle("gfx90a", "gfx942", "gfx1201"))
    for target in ("gfx90a", "gfx942"):
        root.write(f"/opt/rocm/lib/rocblas/library/TensileLibrary_lazy_{target}.dat", "index")
    root.judge(hosts=["gpu=MI300X"]).is_clean()
    root.judge(hosts=["gpu=gfx1201"]).only(
        "fail", "gfx-target", "ROCm", "librocblas.so.4", "Tensile files"
    )
    root.judge().has("skip", "host-needs", "rocm", "gfx90a, gfx942")


def test_the_launcher_and_the_library_path_pick_different_mpis(root):
    mpi.openmpi(root, "/opt/a", "4.1.6")
    mpi.openmpi(root, "/opt/b", "5.0.7")
    mpi.mpich(root, "/opt/c", "4.2.3")
    matrix = 'commands = ["mpirun"]'
    root.env.update(PATH="/opt/a/bin:/usr/bin", LD_LIBRARY_PATH="/opt/a/lib")
    root.judge(matrix).is_clean()
    root.env["LD_LIBRARY_PATH"] = "/opt/b/lib"
    root.judge(matrix).only("warn", "mpi-launcher", "mpirun", "/opt/a", "/opt/b")
    root.env["PATH"] = "/opt/c/bin:/usr/bin"
    root.judge(matrix).only("fail", "mpi-launcher", "mpirun", "MPICH", "Open MPI")


def test_a_system_open_mpi_keeps_its_parameters_in_etc(root):
    mpi.openmpi(root, "/usr", "4.1.6", cuda=True)
    matrix = 'accelerator = "cuda"\n[mpi]\ngpu_aware = true'
    root.judge(matrix).is_clean()
    root.write("/etc/openmpi/openmpi-mca-params.conf", "opal_cuda_support = 0\n")
    root.judge(matrix).only("fail", "mpi-gpu-aware", "cuda", "/etc/openmpi")
