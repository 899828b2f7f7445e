"""Real Triton, NVRTC and nvcc, judged from their files and by real builds."""

import pytest

from tests.support import compilers, gpu_tools, real_wheels
from tests.support.compilers import hosts
from tests.support.images import run

pytestmark = pytest.mark.integration


def install(root, *requirements):
    root.at("").mkdir(parents=True, exist_ok=True)
    run("cp", "-a", "--reflink=auto", f"{real_wheels.installed(*requirements)}/.", root.at(""))


def builds_of(verdict):
    (use,) = verdict.facts.tools.uses
    return {build.arch: build.result for build in use.compiler.builds}


@pytest.mark.parametrize("tier", ["static", "exec"])
def test_triton_3_5_serves_an_h100_and_no_b300(root, tier):
    install(root, "triton==3.5.1")
    root.write("/usr/bin/gcc", "#!/bin/sh\n")
    root.write("/usr/include/python3.11/Python.h")

    verdict = root.judge('imports = ["triton"]' + hosts(hopper="H100", ultra="B300"), tier)

    verdict.only("fail", "jit-tools", "ptxas for triton", "12.8.93", "sm_103")
    assert verdict.hosts() == {"hopper": [], "ultra": ["fail jit-tools"]}
    if tier == "exec":
        assert builds_of(verdict) == {"sm_90": "built", "sm_103": "refused", "": "built"}


def test_nvrtc_builds_for_the_gpus_of_its_release(root):
    install(root, "nvidia-cuda-nvrtc-cu12==12.4.127")
    matrix = compilers.nvrtc_user(root, "nvrtcGetCUBIN")

    verdict = root.judge(matrix + hosts(hopper="H100", blackwell="B200"), "exec")

    verdict.only("fail", "jit-tools", "nvrtc for trainer", "12.4.127", "sm_100")
    assert builds_of(verdict) == {"sm_90": "built", "sm_100": "refused", "": "built"}


def test_nvcc_states_the_newest_gcc_that_it_accepts(root):
    run("cp", "-a", "--reflink=auto", gpu_tools.nvcc().parent.parent, root.at("/opt/cuda"))
    root.env["PATH"] = "/opt/cuda/bin:/usr/bin:/bin"
    compilers.gpu_package(root, "kernels", {"compiler.py": 'COMMAND = ["nvcc", "-arch"]\n'})

    compilers.gcc(root, 40)
    root.judge().only("fail", "jit-tools", "nvcc for kernels", "GCC 40")

    compilers.gcc(root, 12)
    root.judge().is_clean()

    root.program("/usr/bin/x86_64-linux-gnu-gcc-12", "int main(void) { return 1; }")
    root.judge(tier="exec").only("fail", "jit-tools", "nvcc for kernels", "host compiler")
