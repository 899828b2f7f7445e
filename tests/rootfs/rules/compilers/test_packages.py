"""Packages that show by their symbols or sources that they run nvcc, NVVM, NVRTC or hiprtc."""

from tests.support import compilers, stacks
from tests.support.compilers import NVRTC_WHEEL, TOOLKIT, hosts
from tests.support.device import fatbin

RUNS_NVCC = {"compiler.py": 'COMMAND = ["nvcc", "-arch", "sm_90"]\n'}
NVCC = "nvcc for kernels"


def test_nvcc_needs_a_host_compiler_that_it_accepts(root):
    compilers.gpu_package(root, "kernels", RUNS_NVCC)
    compilers.toolkit(root)
    root.judge().only("fail", "jit-tools", NVCC, "host C++ compiler", "Install g++")

    compilers.gcc(root, 12, with_cplusplus=False)
    root.judge().only("fail", "jit-tools", NVCC, "cc1plus")

    compilers.gcc(root, 15)
    root.judge().only("fail", "jit-tools", NVCC, "GCC 15", "up to 14")

    root.env["NVCC_APPEND_FLAGS"] = "-allow-unsupported-compiler"
    root.judge().is_clean()

    root.program("/usr/bin/g++-14")
    root.env["NVCC_APPEND_FLAGS"] = "-ccbin=g++-14"
    root.judge().is_clean()

    root.at(f"{TOOLKIT}/include/cuda_runtime.h").unlink()
    root.judge().only("fail", "jit-tools", NVCC, "cuda_runtime.h")


def test_nvcc_needs_its_own_parts_of_one_release(root):
    compilers.gpu_package(root, "kernels", RUNS_NVCC)
    compilers.gcc(root, 12)
    compilers.toolkit(root, "13.0.88")
    compilers.program(root, f"{TOOLKIT}/nvvm/bin/cicc", "13.0.48")
    root.judge().is_clean()

    compilers.program(root, f"{TOOLKIT}/nvvm/bin/cicc", "13.5.79")
    root.judge().only("fail", "jit-tools", NVCC, "cicc 13.5", "nvidia-nvvm==13.0.*")

    root.at(f"{TOOLKIT}/nvvm/bin/cicc").unlink()
    root.at(f"{TOOLKIT}/include/crt/host_config.h").unlink()
    root.judge().only("fail", "jit-tools", NVCC, "cannot find cicc and crt/host_config.h")


def test_nvcc_works_through_a_link_to_its_directory_but_not_to_itself(root):
    compilers.gpu_package(root, "kernels", RUNS_NVCC)
    compilers.gcc(root, 12)
    compilers.toolkit(root)
    root.link("/opt/tools", f"{TOOLKIT}/bin")
    root.env["PATH"] = "/opt/tools:/usr/bin"
    root.judge().is_clean()

    root.link("/usr/bin/nvcc", f"{TOOLKIT}/bin/nvcc")
    root.env["PATH"] = "/usr/bin"
    root.judge().only("fail", "jit-tools", NVCC, "nvcc.profile", "through a link")


def test_the_application_may_build_an_extension(root):
    stacks.torch(root)
    matrix = '[job]\ncommand = ["python3", "/app/train.py"]'
    source = "import torch\ndef build(): torch.utils.cpp_extension.load('k', ['k.{}'])\n"
    root.write("/app/train.py", source.format("cu"))
    root.judge(matrix).has("skip", "jit-tools", "nvcc for the application", "not found")

    compilers.toolkit(root, "12.4.131")
    root.judge(matrix).only("warn", "jit-tools", "nvcc for the application", "host C++ compiler")

    root.write("/app/train.py", source.format("cpp"))
    root.judge(matrix).is_clean()


def test_a_package_that_also_serves_the_cpu_is_only_noted(root):
    root.write("arrays/compiler.py", RUNS_NVCC["compiler.py"])
    root.package("arrays")
    matrix = 'imports = ["arrays"]'
    assert "jit-tools" not in str(root.judge(matrix))

    verdict = root.judge(matrix + hosts(new="H100"))
    verdict.has("skip", "jit-tools", "nvcc for arrays", "add arrays.compiler to `imports`")


def test_an_absent_nvrtc_is_reported(root):
    compilers.gpu_package(root, "jitted", {"targets.py": "CALL = 'nvrtcGetSupportedArchs'"})
    root.judge().only("warn", "jit-tools", "nvrtc for jitted", "nvidia-cuda-nvrtc")

    compilers.nvrtc(root)
    root.judge().is_clean()


def test_an_absent_nvcc_fails_only_if_the_module_that_runs_it_is_imported(root):
    compilers.gpu_package(root, "kernels", RUNS_NVCC)
    root.judge().only("warn", "jit-tools", NVCC, "not found")
    root.judge('imports = ["kernels.compiler"]').only("fail", "jit-tools", NVCC, "not found")

    compilers.gpu_package(root, "kernels", {"compiler.py": 'COMMAND = ["nvcc", "--version"]\n'})
    root.judge().is_clean()


def test_packages_on_a_framework_may_never_compile(root):
    stacks.torch(root)
    for name in ("fused", "sparse"):
        root.write(f"{name}/kernel.cu")
        root.write(f"{name}/builder.py", "from torch.utils.cpp_extension import load\n")
        root.package(name, requires=["torch"])

    verdict = root.judge()
    verdict.is_clean()
    verdict.has("skip", "jit-tools", "nvcc for fused", "fused and sparse", "not found")

    compilers.toolkit(root, "12.4.131")
    root.judge().only("warn", "jit-tools", "nvcc for fused", "host C++ compiler")

    waiver = '[[waive]]\nrule = "jit-tools"\nsubject = "fused"\nreason = "built already"'
    root.judge(waiver).has("warn", "jit-tools", "nvcc for sparse")

    compilers.gcc(root, 12)
    root.judge().is_clean()
    compilers.toolkit(root, "13.0.88")
    root.judge().only("warn", "jit-tools", "nvcc for fused", "13.0.88", "built for CUDA 12.4")


def test_nvvm_needs_libdevice(root):
    source = 'PATH = ("nvvm", "libdevice")\nFUNCTION = "nvvmCompileProgram"\n'
    compilers.gpu_package(root, "jitted", {"nvvm.py": source})
    root.judge().only("warn", "jit-tools", "nvvm for jitted", "not found")

    root.library("nvidia/cuda_nvcc/nvvm/lib64/libnvvm.so")
    root.judge().only("fail", "jit-tools", "nvvm for jitted", "libdevice.10.bc")

    root.write("nvidia/cuda_nvcc/nvvm/libdevice/libdevice.10.bc")
    root.judge().is_clean()


def test_the_driver_must_know_nvrtcs_ptx(root):
    subject = "nvrtc for trainer"
    compilers.nvrtc(root, "12.4.127")
    matrix = compilers.nvrtc_user(root, "nvrtcGetPTX")
    old = hosts(old="A100 535.104.05")
    root.judge(matrix + old).only("fail", "jit-tools", subject, "PTX 8.4", "550", "NVRTC 12.2")
    root.judge(matrix + hosts(new="B200")).is_clean()

    compilers.nvrtc_user(root, "nvrtcGetPTX", "nvrtcGetCUBIN")
    root.judge(matrix + old).is_clean()
    root.judge(matrix + hosts(new="B200")).only("fail", "jit-tools", subject, "sm_100")

    root.library("trainer/libkernels.so", source=fatbin("sm_100"))
    root.judge(matrix + hosts(new="B200")).only("warn", "jit-tools", subject, "may compile")


def test_plugins_are_opened_in_one_process(root):
    compilers.nvrtc(root, directory="/opt/sim")
    root.library("/opt/sim/libSim.so")
    needs = {"libnvrtc.so.12": ["nvrtcCompileProgram", "nvrtcGetPTX"]}
    root.library("/opt/sim/plugins/libSimCUDA.so", needs=needs, runpath="$ORIGIN/..")
    root.library("/opt/sim/plugins/libSimAddonCUDA.so", needs={"libSimCUDA.so": [], **needs})
    matrix = stacks.needing(root, {"libSim.so": []}, runpath="/opt/sim")

    root.judge('accelerator = "cuda"\n' + matrix).is_clean()
    verdict = root.judge(matrix + hosts(old="A100 535.104.05"))
    verdict.only("fail", "jit-tools", "nvrtc for trainer", "PTX 8.8")


def install_cupy(root, version="14.0.0"):
    compilers.nvrtc(root)
    root.library("nvidia/cublas/lib/libcublas.so.12")
    root.write("cupy/__init__.py")
    root.write("cupy/_core/include/cupy/carray.cuh", "#include <cuda_fp16.h>\n")
    root.write("cupy/_core/include/cupy/_cuda/cuda-12/cuda_fp16.h")
    root.write("cupy/_version.py", f"__version__ = '{version}'")
    root.distribution("cupy-cuda12x", version, root.below("cupy"))


def test_cupy_13_takes_only_the_headers_of_nvrtcs_release(root):
    install_cupy(root, "13.6.0")
    root.env["LD_LIBRARY_PATH"] = f"{root.inside(NVRTC_WHEEL)}:{root.inside('nvidia/cublas/lib')}"
    header = "nvidia/cuda_runtime/include/cuda_fp16.h"
    root.write(header)
    root.distribution("nvidia-cuda-runtime-cu12", "12.9.79", [header])
    root.judge().is_clean()

    compilers.nvrtc(root, "12.4.127")
    root.judge().only("fail", "jit-tools", "nvrtc for cupy", "12.4.127", "cuda_fp16.h")

    # As `pip install --target` leaves it
    root.at("/opt").mkdir(exist_ok=True)
    root.at("").rename(root.at("/opt/deps"))
    root.env["PYTHONPATH"] = "/opt/deps"
    root.env["LD_LIBRARY_PATH"] = f"/opt/deps/{NVRTC_WHEEL}:/opt/deps/nvidia/cublas/lib"
    root.judge().only("fail", "jit-tools", "nvrtc for cupy", "12.4.127", "cuda_fp16.h")


def test_cupy_14_takes_the_newest_nvrtc_and_may_ask_for_ptx(root):
    install_cupy(root)
    root.write("nvidia/cuda_runtime/include/cuda_fp16.h")
    old_driver = hosts(old="H100 535.104.05")
    root.judge(old_driver).is_clean()

    root.env["CUPY_COMPILE_WITH_PTX"] = "1"
    root.judge(old_driver).only("fail", "jit-tools", "nvrtc for cupy", "PTX 8.8")

    del root.env["CUPY_COMPILE_WITH_PTX"]
    compilers.nvrtc(root, "13.0.88", directory="nvidia/cu13/lib")
    root.judge(hosts(old="V100")).has("fail", "jit-tools", "nvrtc for cupy", "13.0.88", "dropped")


def test_cupys_kernels_need_the_toolkits_headers(root):
    install_cupy(root)
    root.judge().only("fail", "jit-tools", "nvrtc for cupy", "cuda_fp16.h", "runtime-cu12==12.9.*")

    compilers.nvrtc(root, "12.1.105")
    root.judge().is_clean()

    compilers.nvrtc(root, "12.8.93")
    root.write(f"{NVRTC_WHEEL}/../../cuda_runtime/include/cuda_fp16.h")
    root.judge().is_clean()
    root.judge(hosts(spark="sm_121")).only("warn", "jit-tools", "nvrtc for cupy", "sm_121")


def test_hiprtc_knows_what_its_comgr_knows(root):
    root.library("/opt/rocm/lib/libhiprtc.so.6", ["hiprtcCompileProgram"], text="libamd_comgr.so.2")
    needs = {"libhiprtc.so.6": ["hiprtcCompileProgram"]}
    root.program("/usr/bin/solver", needs=needs, runpath="/opt/rocm/lib")
    matrix = 'commands = ["solver"]'
    root.judge(matrix).only("fail", "jit-tools", "hiprtc for solver", "comgr")

    root.library("/opt/rocm/lib/libamd_comgr.so.2", text="amdgcn-amd-amdhsa--gfx942")
    verdict = root.judge(matrix + hosts(old="MI300X", new="gfx950"))
    assert verdict.only("fail", "jit-tools", "hiprtc for solver", "gfx950").host == "new"
