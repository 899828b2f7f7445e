"""With no job to follow, the programs and plugins with GPU or MPI code are the job."""

import json

import pytest

PREFIX = "/opt/conda"
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
CUBLAS = {"libcublas.so.12": []}


def record(root, name, files=(), depends=(), build="h0_0"):
    about = {"name": name, "depends": list(depends), "files": list(files)}
    root.write(f"{PREFIX}/conda-meta/{name}-1.0-{build}.json", json.dumps(about, indent=2))
    root.env["PATH"] = f"{PREFIX}/bin:{SYSTEM_PATH}"


def server(root, name="llm", depends=("__cuda",)):
    """A program whose CUDA is in a library of its package."""
    root.library(f"{PREFIX}/lib/libbackend.so", needs=CUBLAS, rpath="$ORIGIN")
    root.program(f"{PREFIX}/bin/serve", needs={"libbackend.so": []}, rpath="$ORIGIN/../lib")
    record(root, name, ["bin/serve", "lib/libbackend.so"], depends)


def simulator(root):
    """A package whose native code opens its backends by itself."""
    backends = {"CUDA": {"libcufft.so.11": []}, "HIP": {"libamdhip64.so.6": []}}
    for name, needs in backends.items():
        path = f"{PREFIX}/lib/plugins/libSim{name}.so"
        root.library(path, needs={"libSim.so": [], **needs}, rpath="$ORIGIN/..", uses=["of_host"])
    root.program(f"{PREFIX}/bin/tool")
    root.library(f"{PREFIX}/lib/libSim.so")
    root.library(f"{PREFIX}/lib/libcufft.so.11")
    record(root, "sim", [f"lib/plugins/libSim{name}.so" for name in backends], ["__cuda"])


def test_a_conda_program_that_lacks_a_library(root):
    server(root)
    root.judge().only("fail", "library-missing", "libcublas.so.12", "serve will fail to start")

    root.library(f"{PREFIX}/lib/libcublas.so.12")
    root.judge().is_clean()


def test_a_dependency_that_was_removed_by_force(root):
    server(root, depends=["__cuda", "compiler >=1"])
    root.judge().only("fail", "library-missing", "libcublas.so.12")

    root.library(f"{PREFIX}/lib/libcublas.so.12")
    root.judge().only("warn", "conda-dependency", "compiler", "llm 1.0")

    record(root, "compiler", depends=["headers >=2"])
    record(root, "headers")
    root.judge().only("warn", "conda-dependency", "headers", "1.0 is installed")


def test_the_tools_of_a_toolkit_are_no_job(root):
    server(root, name="cuda-nvprof")
    root.judge().is_clean()


def test_a_followed_application_leaves_the_programs_alone(root):
    server(root)
    root.write("/app/main.py", "print('ready')")
    root.judge(command="python3 /app/main.py").is_clean()


def test_a_plugin_that_lacks_a_library(root):
    simulator(root)
    root.env["CUDA_VERSION"] = "12.9.1"
    root.judge().is_clean()

    root.at(f"{PREFIX}/lib/libcufft.so.11").unlink()
    root.judge().only("fail", "library-missing", "libcufft.so.11", "libSimCUDA.so")


def test_a_variable_names_a_plugin_directory_that_is_not_there(root):
    simulator(root)
    root.env.update(SIM_PLUGIN_DIR=f"{PREFIX}/lib/plugins", QT_PLUGIN_PATH="/nowhere")
    root.judge().is_clean()

    root.env["SIM_PLUGIN_DIR"] = "/usr/local/sim/plugins"
    root.judge().only("warn", "plugin-path", "SIM_PLUGIN_DIR", "libSim.so")


def test_a_build_for_the_cpu_is_named(root):
    root.program(f"{PREFIX}/bin/serve")
    record(root, "llm", ["bin/serve"], build="cpu_mkl_0")
    root.judge().is_clean()
    root.judge('accelerator = "cuda"').only("fail", "gpu-support", "job", "llm 1.0 cpu_mkl_0")


@pytest.mark.parametrize(
    ("directory", "is_job"),
    [("/usr/local/bin", True), ("/usr/bin", True), ("/usr/local/cuda/bin", False)],
)
def test_a_program_on_path(root, directory, is_job):
    root.program(f"{directory}/solve", needs=CUBLAS)
    root.env["PATH"] = f"{directory}:{SYSTEM_PATH}"

    if is_job:
        root.judge().only("fail", "library-missing", "libcublas.so.12", "solve")
    else:
        root.judge().is_clean()


@pytest.mark.parametrize(("wheel", "is_job"), [("solver", True), ("impi_rt", False)])
def test_a_program_that_a_wheel_installed(root, wheel, is_job):
    root.program("/usr/local/bin/solve", needs=CUBLAS)
    root.write(f"{wheel}-1.0.dist-info/RECORD", "../../../bin/solve,,\n")

    assert bool(root.judge().complaints) == is_job


def test_a_program_for_the_cpu_on_a_cuda_base(root):
    root.library("/usr/lib/libcudart.so.12")
    root.program("/app/serve")
    root.judge('accelerator = "cuda"', command="/app/serve").only("fail", "gpu-support", "job")

    root.program("/app/serve", text="libcuda.so.1")
    root.judge('accelerator = "cuda"', command="/app/serve").is_clean()


def test_a_program_opens_a_library_by_name(root):
    root.env["CUDA_VERSION"] = "12.8.0"
    root.program("/app/serve", text="libcublas.so.12")
    root.judge(command="/app/serve").only("fail", "library-missing", "libcublas.so.12", "opens")

    root.library("/usr/lib/libcublas.so.12")
    root.judge(command="/app/serve").is_clean()


def test_a_backend_beside_a_programs_library(root):
    root.env["CUDA_VERSION"] = "12.8.0"
    root.library("/app/libtensor.so")
    root.library("/app/libtensor-cuda.so", needs={"libtensor.so": [], **CUBLAS})
    root.program("/app/serve", needs={"libtensor.so": []}, runpath="$ORIGIN")
    root.judge(command="/app/serve").only("fail", "library-missing", "libcublas.so.12")

    root.library("/usr/lib/libcublas.so.12")
    root.judge('accelerator = "cuda"', command="/app/serve").is_clean()


def test_kernels_that_the_application_opens_by_their_path(root):
    root.env["CUDA_VERSION"] = "12.8.0"
    root.library("/app/build/libkernels.so", needs=CUBLAS)
    root.write("/app/main.py", "import ctypes")
    root.judge(command="python3 /app/main.py").is_clean()

    root.write("/app/main.py", "import ctypes\nctypes.CDLL('build/libkernels.so')")
    root.judge(command="python3 /app/main.py").only("fail", "library-missing", "libcublas.so.12")


def test_a_damaged_record_costs_no_other_package_its_check(root):
    server(root)
    root.write(f"{PREFIX}/conda-meta/other-1.0-0.json", b'{"depends": ["\xff')
    root.judge().only("fail", "library-missing", "libcublas.so.12")
