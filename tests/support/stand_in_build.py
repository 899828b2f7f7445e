"""Builds the stand-in. `nox -s stand_in` runs this, and a test repeats it to compare the bytes."""

import os
import re
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from tests.support.images import cached, run
from tests.support.nvidia_headers import WHEELS, cuda_files

PACKAGE = Path(__file__).parents[2] / "envcheck/core/stand_in"
SOURCE = PACKAGE / "source"
BUILT = PACKAGE / "built"

ZIG = "ziglang==0.17.1"
CPUS = ("x86_64", "aarch64")

COMPILER_OPTIONS = (
    *("-std=gnu11", "-Os", "-g0", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra", "-Werror"),
    # Nothing may be called that libc or the compiler's own library would have to provide.
    *("-ffreestanding", "-fno-stack-protector", "-fno-sanitize=all"),
    *("-fno-asynchronous-unwind-tables", "-fno-unwind-tables"),
)
# With -Bsymbolic, the library's calls to its own functions cannot end up in another library.
LINKER_OPTIONS = ("-shared", "-nostdlib", "-s", "-Wl,-Bsymbolic")

DRIVER_SOURCES = ("driver.c", "driver_refusals.c", "attributes.c", "runtime.c")
NVML_SOURCES = ("nvml.c", "nvml_refusals.c")
COMMON_SOURCES = ("gpu.c", "text.c")

DRIVER_HEADERS = ("cuda.h", "cudaEGL.h", "cudaGL.h", "cudaProfiler.h", "cudaVDPAU.h")
LIST_HEADING = "/* What NVIDIA's public headers declare. `nox -s stand_in` writes this file. */\n"


def find_zig():
    pip = (sys.executable, "-m", "pip", "install", "--no-deps", "--only-binary=:all:")
    site = cached(f"site-{ZIG}", lambda directory: run(*pip, "--target", directory, ZIG))
    return site / "ziglang/zig"


def build_libraries(cpu, output):
    """Write the two libraries of one CPU to the directory `output`."""
    with tempfile.TemporaryDirectory() as scratch:
        # An empty cache, so that every byte comes from today's source.
        env = {"PATH": os.defpath, "ZIG_GLOBAL_CACHE_DIR": scratch, "ZIG_LOCAL_CACHE_DIR": scratch}
        compiler = (find_zig(), "cc", "-target", f"{cpu}-linux-gnu", *COMPILER_OPTIONS)

        def run_compiler(*arguments):
            subprocess.run([*compiler, *arguments], cwd=SOURCE, env=env, check=True, timeout=300)

        def link(stem, soname, *inputs):
            library = Path(scratch, soname)
            run_compiler(*LINKER_OPTIONS, f"-Wl,-soname,{soname}", *inputs, "-o", library)
            (output / f"{stem}-{cpu}.bin").write_bytes(library.read_bytes())

        layouts = []
        for major in WHEELS:
            layout = f"{scratch}/properties_{major}.o"
            run_compiler("-c", f"-DRUNTIME_MAJOR={major}", "properties.c", "-o", layout)
            layouts.append(layout)

        versions = "-Wl,--version-script=runtime_versions.map"
        link("driver", "libcuda.so.1", versions, *DRIVER_SOURCES, *COMMON_SOURCES, *layouts)
        link("nvml", "libnvidia-ml.so.1", *NVML_SOURCES, *COMMON_SOURCES)


def read_headers(names):
    """Return the text of these headers in every release that has them, without comments."""
    paths = [cuda_files(major) / "include" / name for major in WHEELS for name in names]
    text = "\n".join(path.read_text("latin-1") for path in paths if path.exists())
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.S)


def list_driver_functions():
    text = read_headers(DRIVER_HEADERS)
    names = set(re.findall(r"CUDAAPI\s+(cu\w+)\s*\(", text))

    # Macros give a function its version, and a second name for per-thread default streams.
    names.update(re.findall(r"#\s*define\s+cu\w+\s+(cu\w+)\s*$", text, flags=re.M))
    for suffix, name in re.findall(r"__CUDA_API_(PTDS|PTSZ)\((cu\w+)\)", text):
        names.update([name, f"{name}_{suffix.lower()}"])

    # These two are inline functions of the header.
    return names - {"cuGetProcAddress_ptsz", "cuGetProcAddress_v2_ptsz"}


def list_nvml_functions():
    text = read_headers(["nvml.h"])
    return set(re.findall(r"nvmlReturn_t\s+(?:DECLDIR\s+)?(nvml\w+)\s*\(", text))


def format_function_lists():
    """Return the text of each generated file of the source, by name."""
    lists = {
        "driver_functions.inc": list_driver_functions(),
        "nvml_functions.inc": list_nvml_functions(),
    }

    files = {}
    for file_name, functions in lists.items():
        calls = " ".join(f"F({name})" for name in sorted(functions))
        files[file_name] = LIST_HEADING + textwrap.fill(calls, width=100) + "\n"
    return files


def main():
    for name, text in format_function_lists().items():
        (SOURCE / name).write_text(text)

    for cpu in CPUS:
        build_libraries(cpu, BUILT)


if __name__ == "__main__":
    main()
