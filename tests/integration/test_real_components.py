"""The versions of NVIDIA's real wheels, and what real NVRTC makes of other builtins."""

import subprocess
import sys

import pytest

from tests.support import real_wheels, stacks
from tests.support.images import run

pytestmark = pytest.mark.integration

NVRTC = "nvidia/cuda_nvrtc/lib"
BUILTINS = "libnvrtc-builtins.so"
COMPILE = """
import ctypes, sys
nvrtc = ctypes.CDLL(sys.argv[1])
program = ctypes.c_void_p()
nvrtc.nvrtcCreateProgram(ctypes.byref(program), b"__global__ void k() {}", b"k.cu", 0, None, None)
sys.exit(nvrtc.nvrtcCompileProgram(program, 0, None))
"""


def install(root, requirement):
    root.at("").mkdir(parents=True, exist_ok=True)
    run("cp", "-a", "--reflink=auto", f"{real_wheels.installed(requirement)}/.", root.at(""))


@pytest.mark.parametrize(
    ("requirement", "component", "version"),
    [
        ("nvidia-cuda-nvrtc-cu11==11.8.89", "nvrtc", "11.8.89"),
        ("nvidia-cuda-nvcc==13.0.88", "nvcc", "13.0.88"),
        ("nvidia-nvshmem-cu12==3.3.20", "nvshmem", "3.3.20"),
    ],
)
def test_a_wheels_version_is_in_its_own_bytes(root, requirement, component, version):
    install(root, requirement)

    verdict = root.judge(f'require.{component} = "{version}"')

    verdict.has("pass", "component-version", component)
    (copy,) = verdict.facts.components[component].installations
    assert (copy.version, copy.evidence[0]) == (version, "embedded string")


@pytest.mark.parametrize(("version", "compiles"), [("12.4.99", True), ("12.1.105", False)])
def test_the_verdict_on_other_builtins_is_nvrtcs_own(root, version, compiles):
    install(root, "nvidia-cuda-nvrtc-cu12==12.4.127")
    matrix = stacks.needing(root, {"libnvrtc.so.12": []}, runpath=f"$ORIGIN/../{NVRTC}")

    other_wheel = real_wheels.installed(f"nvidia-cuda-nvrtc-cu12=={version}")
    (other,) = other_wheel.glob(f"{NVRTC}/{BUILTINS}.*")
    root.write(f"/opt/other/{BUILTINS}.{version}", other.read_bytes())
    root.link(f"/opt/other/{BUILTINS}.12.4", f"{BUILTINS}.{version}")
    root.env["LD_LIBRARY_PATH"] = "/opt/other"

    command = [sys.executable, "-c", COMPILE, root.at(f"{NVRTC}/libnvrtc.so.12")]
    compiled = subprocess.run(command, env={"LD_LIBRARY_PATH": root.at("/opt/other")})
    assert (compiled.returncode == 0) == compiles

    if compiles:
        root.judge(matrix).is_clean()
    else:
        root.judge(matrix).only("fail", "library-family", "nvrtc", version)
