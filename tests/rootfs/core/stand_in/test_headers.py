"""The stand-in's constants, structures, prototypes and exports, against NVIDIA's headers."""

import re
import shutil

import pytest
from elftools.elf.elffile import ELFFile

from tests.support.images import run
from tests.support.needs import need_tool
from tests.support.nvidia_headers import WHEELS, cuda_files
from tests.support.stand_in_build import BUILT, CPUS, SOURCE

# By header of the stand-in, the text that includes the real one. The macros make it declare each
# version of a function under the name that the library exports.
REAL_HEADERS = {
    "driver_api.h": "#define __CUDA_API_VERSION_INTERNAL\n#include <cuda.h>\n",
    "nvml_api.h": "#define NVML_NO_UNVERSIONED_FUNC_DEFS\n#include <nvml.h>\n",
    "runtime_api.h": "#include <cuda_runtime_api.h>\n",
}
# What the stand-in knows, and the headers of CUDA 11 do not
ADDED_IN_12 = {
    "CU_DEVICE_ATTRIBUTE_GPU_PCI_DEVICE_ID",
    "CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED",
    "CU_GET_PROC_ADDRESS_SUCCESS",
    "CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND",
    "NVML_DEVICE_ARCH_BLACKWELL",
}
RUNTIME_QUERIES = {
    "cudaDeviceGetAttribute",
    "cudaDriverGetVersion",
    "cudaGetDevice",
    "cudaGetDeviceCount",
    "cudaGetDeviceProperties",
    "cudaGetDeviceProperties_v2",
    "cudaSetDevice",
}
STRUCTURE = re.compile(r"(?:typedef struct|(struct \w+)) \{(.*?)\} ?(\w*);", re.S)


def run_gcc(major, *arguments):
    include = cuda_files(major) / "include"
    return run(need_tool("gcc"), f"-DRUNTIME_MAJOR={major}", "-isystem", include, *arguments)


def list_expressions(header, major):
    """Return a C expression for each constant of a header, and each size and offset."""
    text = run_gcc(major, "-E", "-P", "-ffreestanding", SOURCE / header)

    expressions = re.findall(r"^ +((?:CU|NVML|cuda|nvml)\w+) = ", text, re.M)
    for tag, body, alias in STRUCTURE.findall(text):
        name = tag or alias
        if name == "max_align_t":
            continue

        expressions.append(f"sizeof({name})")
        for field in re.findall(r"(\w+)(?:\[\d+\])?;", body):
            if not field.startswith("unset_"):
                expressions += [f"offsetof({name}, {field})", f"sizeof((({name} *)0)->{field})"]

    return [expression for expression in expressions if major > 11 or expression not in ADDED_IN_12]


def evaluate(expressions, preamble, major, directory):
    prints = "".join(f'printf("%ld\\n", (long)({expression}));\n' for expression in expressions)
    source = directory / "values.c"
    source.write_text(f"{preamble}#include <stddef.h>\n#include <stdio.h>\nint main() {{{prints}}}")

    run_gcc(major, source, "-o", directory / "values")
    return dict(zip(expressions, run(directory / "values").split(), strict=True))


def read_exports(stem, cpu):
    with (BUILT / f"{stem}-{cpu}.bin").open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".dynsym").iter_symbols()
        return {symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF"}


def list_declared(text, pattern, directory):
    """Return the functions that gcc sees in this source, with the headers of any release."""
    source = directory / "declared.c"
    source.write_text(text)

    names = set()
    for major in WHEELS:
        run_gcc(major, "-fsyntax-only", "-aux-info", directory / "declared.txt", source)
        declarations = (directory / "declared.txt").read_text()
        names.update(re.findall(rf"\*/ extern [^(]*\b({pattern}) \(", declarations))
    return names


@pytest.mark.parametrize("major", WHEELS)
@pytest.mark.parametrize("header", REAL_HEADERS)
def test_constants_and_structures(header, major, tmp_path):
    expressions = list_expressions(header, major)

    ours = evaluate(expressions, f'#include "{SOURCE / header}"\n', major, tmp_path)
    real = evaluate(expressions, REAL_HEADERS[header], major, tmp_path)

    assert ours == real
    assert len(ours) > 40


@pytest.mark.parametrize("major", [12, 13])
def test_prototypes(major, tmp_path):
    """With the real headers in place of its own, gcc refuses a definition that differs."""
    source = shutil.copytree(SOURCE, tmp_path / "source")
    for header, text in REAL_HEADERS.items():
        (source / header).write_text(text)
    files = [source / name for name in ("driver.c", "nvml.c", "runtime.c", "properties.c")]

    assert run_gcc(major, "-fsyntax-only", "-Wall", "-Werror", *files) == ""


@pytest.mark.parametrize("cpu", CPUS)
def test_the_driver_exports_what_is_declared_and_nothing_private(cpu, tmp_path):
    declared = set()
    for macro in ("NOTHING", "CUDA_API_PER_THREAD_DEFAULT_STREAM", "__CUDA_API_VERSION_INTERNAL"):
        declared |= list_declared(f"#define {macro}\n#include <cuda.h>\n", r"cu\w+", tmp_path)

    exports = read_exports("driver", cpu)
    # These have headers of their own, which need those of OpenGL and the like.
    others = {name for name in exports if re.search("GL|Egl|VDPAU|Profiler", name)}

    assert exports - others == declared | RUNTIME_QUERIES | {"envcheck_stand_in"}
    assert {"cuGraphicsGLRegisterImage", "cuGLGetDevices_v2", "cuProfilerStart"} < others


@pytest.mark.parametrize("cpu", CPUS)
def test_nvml_exports_what_is_declared_and_nothing_private(cpu, tmp_path):
    declared = list_declared(REAL_HEADERS["nvml_api.h"], r"nvml\w+", tmp_path)

    assert read_exports("nvml", cpu) == declared | {"envcheck_stand_in"}
