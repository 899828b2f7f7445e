"""The lists of GPU code against the vendors' tools, on what real compilers and real wheels hold."""

import pytest

from tests.support import gpu_tools
from tests.support.images import run
from tests.support.needs import need_tool
from tests.support.real_wheels import installed
from tests.support.roots import SITES

pytestmark = pytest.mark.integration
CUDA = "__global__ void {name}(int *p) {{ *p = 42; }}\n"
# It needs no headers. The table makes each code object span several blocks of zstd.
HIP = """
struct dim3 {{ unsigned x, y, z; }};
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
static __attribute__((device)) int table[100000] = {{ {numbers} }};
extern "C" __attribute__((global)) void {name}(int *p) {{ table[p[1]] = p[2]; *p = table[*p]; }}
"""
GENCODE = [
    "-gencode=arch=compute_80,code=[sm_80,compute_80]",
    "-gencode=arch=compute_90a,code=[sm_90a,compute_90a]",
    "-gencode=arch=compute_100f,code=[sm_100f,compute_100f]",
    "-gencode=arch=compute_120,code=sm_120",
]


@pytest.mark.parametrize(
    "options",
    [
        "--no-compress",
        "--compress-mode=size",
        "--concat",
        "--concat -G",
        "-rdc=true",
        "-rdc=true --concat",
    ],
)
def test_what_nvcc_makes(root, tmp_path, options):
    sources = [tmp_path / f"{name}.cu" for name in ("first", "second")]
    for source in sources:
        source.write_text(CUDA.format(name=source.stem))
    library, nvcc = tmp_path / "libkernels.so", gpu_tools.nvcc()
    run(
        nvcc,
        "-shared",
        "-Xcompiler=-fPIC",
        f"-L{nvcc.parent}/../lib",
        *GENCODE,
        *options.split(),
        *sources,
        "-o",
        library,
    )
    found = gpu_tools.listed(root, gpu_tools.install(root, library))
    assert found == gpu_tools.cuobjdump(library)
    assert {("cubin", "sm_100f", ""), ("ptx", "sm_90a", "9.5")} < found


def test_lto_ir_from_nvcc(root, tmp_path):
    source, compiled, library = (
        tmp_path / name for name in ("kernel.cu", "kernel.o", "libkernels.so")
    )
    source.write_text(CUDA.format(name="kernel"))
    run(
        gpu_tools.nvcc(),
        "-dc",
        "-Xcompiler=-fPIC",
        "-gencode=arch=compute_90,code=[sm_90,lto_90]",
        source,
        "-o",
        compiled,
    )
    run(need_tool("gcc"), "-shared", compiled, "-o", library)
    found = gpu_tools.listed(root, gpu_tools.install(root, library))
    assert found == gpu_tools.cuobjdump(library) == {("cubin", "sm_90", ""), ("lto", "sm_90", "")}


@pytest.mark.parametrize(
    ("requirements", "expected"),
    [
        (("torch", "torchvision"), ("libtorch_cuda.so", "torchvision/_C")),
        (("onnxruntime-gpu[cuda,cudnn]",), ("libonnxruntime_providers_cuda.so",)),
    ],
)
def test_real_wheels(root, requirements, expected):
    run("cp", "-al", f"{installed(*requirements)}/.", root.at(SITES["bookworm"]))
    libraries = root.judge().facts.device.libraries
    assert [name for name in expected if not any(name in found.path for found in libraries)] == []
    for found in libraries:
        assert (gpu_tools.rows(found), found.unknown) == (
            gpu_tools.cuobjdump(root.at(found.path)),
            "",
        ), found.path


@pytest.mark.parametrize(("release", "version"), [(22, None), (22, 3), (22, 2), (18, 1)])
def test_what_clang_makes(root, tmp_path, monkeypatch, release, version):
    llvm, library, expected = gpu_tools.llvm(release), tmp_path / "libkernels.so", set()
    monkeypatch.setenv("COMPRESSED_BUNDLE_FORMAT_VERSION", str(version or 3))
    hip = (
        llvm / "clang",
        "-xhip",
        "-nogpulib",
        "-nogpuinc",
        "-fPIC",
        "-c",
        *["--offload-compress"] * bool(version),
    )
    units = {
        "first": ["gfx908", "gfx90a:xnack+"],
        "second": ["gfx942", "gfx11-generic" if release > 18 else "gfx1100"],
    }
    for name, targets in units.items():
        source, compiled, section = (
            tmp_path / f"{name}.{suffix}" for suffix in ("hip", "o", "bundle")
        )
        source.write_text(
            HIP.format(name=name, numbers=",".join(str(n * n % 9973) for n in range(100_000)))
        )
        run(*hip, *(f"--offload-arch={target}" for target in targets), source, "-o", compiled)
        run(need_tool("objcopy", "binutils"), "-Obinary", "-j.hip_fatbin", compiled, section)
        assert section.read_bytes().startswith(
            b"CCOB" + bytes([version]) if version else b"__CLANG"
        )
        expected |= gpu_tools.gfx_rows(
            run(llvm / "clang-offload-bundler", "--list", "--type=o", f"--input={section}")
        )
    run(need_tool("gcc"), "-shared", *tmp_path.glob("*.o"), "-o", library)
    assert gpu_tools.listed(root, gpu_tools.install(root, library)) == expected
    assert len(expected) == 4
