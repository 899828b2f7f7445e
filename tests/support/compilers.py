"""Stand-ins for compilers, and for the packages that run them."""

from tests.support import stacks

NVRTC_WHEEL = "nvidia/cuda_nvrtc/lib"
TOOLKIT = "/usr/local/cuda"

# It refuses the targets in REFUSED, and any build at all if the variable BROKEN is set.
_PROGRAM = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int main(int count, char **words) {
    if (getenv("HANGS")) pause();
    if (getenv("BROKEN")) return fputs("fatal: cicc: not found\\n", stderr), 1;
    for (int i = 1; i < count; i++)
        if (strstr(words[i], "REFUSED")) return fputs("fatal: not defined\\n", stderr), 255;
    return 0;
}
"""


def banner(version):
    return f"Cuda compilation tools, release {version.rpartition('.')[0]}, V{version}"


def hosts(**gpus):
    """Each value is a GPU, with a driver after a space if 580 will not do."""
    tables = []
    for name, text in gpus.items():
        gpu, _, driver = text.partition(" ")
        stated = "" if gpu.startswith(("MI", "gfx")) else f'driver = "{driver or "580.65.06"}"\n'
        tables.append(f'[hosts.{name}]\ngpu = "{gpu}"\n{stated}')
    return "\n" + "".join(tables)


def program(root, path, version, refused="sm_999"):
    """A ptxas or an nvcc."""
    text = banner(version) if version else ""
    root.program(path, _PROGRAM.replace("REFUSED", refused), text=text)


def triton(root, version="12.8.93", source="", **how):
    root.write("triton/backends/nvidia/compiler.py", source)
    program(root, "triton/backends/nvidia/bin/ptxas", version, **how)
    root.package("triton")
    root.write("/usr/bin/gcc", "#!/bin/sh\n")
    root.write("/usr/include/python3.11/Python.h")


def gcc(root, major, with_cplusplus=True):
    root.program(f"/usr/bin/x86_64-linux-gnu-gcc-{major}")
    root.link("/usr/bin/gcc", f"x86_64-linux-gnu-gcc-{major}")
    for name in ("collect2", "cc1plus") if with_cplusplus else ("collect2",):
        root.program(f"/usr/lib/gcc/x86_64-linux-gnu/{major}/{name}")


def toolkit(root, version="12.9.86"):
    program(root, f"{TOOLKIT}/bin/nvcc", version)
    program(root, f"{TOOLKIT}/bin/ptxas", version)
    program(root, f"{TOOLKIT}/nvvm/bin/cicc", version)
    root.write(f"{TOOLKIT}/bin/nvcc.profile")
    root.write(f"{TOOLKIT}/include/cuda_runtime.h")
    root.write(f"{TOOLKIT}/include/crt/host_config.h", "#if __GNUC__ > 14\n\n#error too new\n")
    root.env["PATH"] = f"{TOOLKIT}/bin:/usr/bin:/bin"


def gpu_package(root, name, sources):
    """A package that links the driver, and has no kernels of its own."""
    for path, text in sources.items():
        root.write(f"{name}/{path}", text)
    root.extension(f"{name}/_driver.abi3.so", needs={"libcuda.so.1": []})
    root.package(name)


def nvrtc(root, version="12.9.86", directory=NVRTC_WHEEL):
    functions = ["nvrtcCompileProgram", "nvrtcGetPTX", "nvrtcGetCUBIN"]
    root.library(f"{directory}/libnvrtc.so.{version[:2]}", functions, text=banner(version))


def nvrtc_user(root, *functions, **how):
    needs = {"libnvrtc.so.12": ["nvrtcCompileProgram", *functions]}
    return stacks.needing(root, needs, runpath=f"$ORIGIN/../{NVRTC_WHEEL}", **how)
