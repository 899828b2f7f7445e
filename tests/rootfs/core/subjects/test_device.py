"""Which files' GPU code is collected, and that the lists are those of the vendors' tools."""

import random

import pytest

from envcheck.core.subjects.device import collector as device
from tests.support import gpu_tools, stacks
from tests.support.device import (
    NATIVE,
    bundle,
    compress,
    container,
    entry,
    fatbin,
    kpack_reference,
    plain_bundle,
    section,
)
from tests.support.images import run
from tests.support.linker import without_sections

NO_BITS = '__asm__(".pushsection .hip_fatbin,\\"aw\\",@nobits\\n.zero 4096\\n.popsection");\n'
PTX = ".version {isa}\n.target {target}\n.address_size 64\n.visible .entry kernel() {{ ret; }}\n"


def collected(root, matrix="", tier="static"):
    libraries = root.judge(matrix, tier).facts.device.libraries
    found = {(each.path.rpartition("/")[2], each.stack): each for each in libraries}
    assert len(found) == len(libraries)
    return found


def targets(found):
    return [code.target for code in found.code]


def only(root, source, stack="rocm"):
    root.extension(NATIVE, source)
    root.package("trainer", source="from . import _native")
    return collected(root, 'imports = ["trainer"]')["_native.abi3.so", stack]


def test_what_imports_and_commands_load_is_read_once(root, tier):
    stacks.torch(root, device=fatbin("sm_80", "compute_90:8.4"))
    root.library("/usr/lib/libshared.so.1", source=fatbin("sm_70") + bundle("gfx90a"))
    root.library("/usr/lib/librocblas.so.4", source=bundle("gfx942", compressed=True))
    root.library("/usr/lib/libunused.so.1", source=fatbin("sm_75"))
    shared = {"libshared.so.1": []}
    root.program("/usr/bin/bench", fatbin("sm_90a") + "int main(void) { return 0; }", needs=shared)
    matrix = stacks.needing(root, {**shared, "librocblas.so.4": []}) + 'commands = ["bench"]'
    assert {key: targets(found) for key, found in collected(root, matrix, tier).items()} == {
        ("libtorch_cuda.so", "cuda"): ["sm_80", "sm_90"],
        ("libshared.so.1", "cuda"): ["sm_70"],
        ("libshared.so.1", "rocm"): ["gfx90a"],
        ("librocblas.so.4", "rocm"): ["gfx942"],
        ("bench", "cuda"): ["sm_90a"],
    }


def test_nvidias_own_libraries_are_left_to_the_vendor_table(root):
    names = ("libcufft.so.11", "libcublasLt-f97bfc2c.so.12", "libcudf.so")
    for name in names:
        root.library(f"/usr/lib/{name}", source=fatbin("sm_75"))
    root.library("/usr/lib/libfft.so", soname="libcufft.so.12", source=fatbin("sm_75"))
    matrix = stacks.needing(root, {name: [] for name in (*names, "libfft.so")})
    assert list(collected(root, matrix)) == [("libcudf.so", "cuda")]


def test_relocatable_code_counts_and_damage_elsewhere_is_named(root):
    source = section(".nv_fatbin", b"something else entirely") + section(
        "__nv_relfatbin", container(entry("sm_80"))
    )
    found = only(root, source, "cuda")
    assert targets(found) == ["sm_80"]
    assert found.unknown.startswith(".nv_fatbin: there is no fat binary")


def test_lto_ir_alone_is_unknown(root):
    lto = section(".nv_fatbin", container(entry("sm_80", kind=8)))
    assert "only LTO IR" in only(root, lto, "cuda").unknown
    assert only(root, lto + fatbin("sm_80"), "cuda").unknown == ""


def test_gpu_code_in_a_file_without_a_section_table_is_unknown(root):
    root.library("/usr/lib/libcudart.so.12", ["__cudaRegisterFatBinary"])
    root.library("/usr/lib/libkernels.so", needs={"libcudart.so.12": ["__cudaRegisterFatBinary"]})
    root.library("/usr/lib/libplain.so")
    for path in ("/usr/lib/libkernels.so", "/usr/lib/libplain.so"):
        root.write(path, without_sections(root.at(path).read_bytes()))
    (found,) = collected(
        root, stacks.needing(root, {"libkernels.so": [], "libplain.so": []})
    ).values()
    assert (found.path, found.stack) == ("/usr/lib/libkernels.so", "cuda")
    assert "no section table" in found.unknown


def test_code_in_kpack_archives_is_told_by_their_names(root):
    assert "empty" in only(root, NO_BITS).unknown
    moved = NO_BITS + section(".rocm_kpack_ref", kpack_reference("../.kpack/blas_@GFXARCH@.kpack"))
    assert "(../.kpack/blas_@GFXARCH@.kpack), and none is installed" in only(root, moved).unknown
    for name in ("blas_gfx942", "blas_gfx90a:xnack+", "blas_gfx110X", "fft_gfx1100"):
        root.write(f".kpack/{name}.kpack")
    root.link(".kpack/blas_gfx908.kpack", "gone")
    found = only(root, moved)
    assert (targets(found), found.unknown) == (["gfx90a:xnack+", "gfx942"], "")
    root.env["ROCM_KPACK_PATH"] = "/opt/other.kpack"
    assert "ROCM_KPACK_PATH" in only(root, moved).unknown
    assert (
        "all.kpack"
        in only(root, NO_BITS + section(".rocm_kpack_ref", kpack_reference("all.kpack"))).unknown
    )


@pytest.mark.parametrize("limit", ["MAX_PACKED_FILE", "MAX_PACKED"])
def test_past_the_limit_the_rest_is_unknown(root, monkeypatch, limit):
    noise = random.Random(0).randbytes(2000)
    source = section(
        ".hip_fatbin",
        b"".join(compress(plain_bundle(t, payload=noise)) for t in ("gfx90a", "gfx942")),
    )
    assert targets(only(root, source)) == ["gfx90a", "gfx942"]
    monkeypatch.setattr(device, limit, 3000)
    found = only(root, source)
    assert targets(found) == ["gfx90a"]
    assert "exceed the limit" in found.unknown


@pytest.fixture(scope="module")
def assembled(tmp_path_factory):
    """Options for fatbinary, with real cubins and their PTX."""
    folder, options = tmp_path_factory.mktemp("ptxas"), []
    for target, isa in (("80", "7.0"), ("90a", "8.4"), ("100f", "8.8"), ("120", "9.0")):
        ptx, cubin = folder / f"{target}.ptx", folder / f"{target}.cubin"
        ptx.write_text(PTX.format(isa=isa, target=f"sm_{target}"))
        run(gpu_tools.nvidia_tool("ptxas"), f"-arch=sm_{target}", ptx, "-o", cubin)
        options += [
            f"--image3=kind={kind},sm={target},file={file}"
            for kind, file in (("elf", cubin), ("ptx", ptx))
        ]
    return options


@pytest.mark.parametrize(
    "options",
    [
        "--compress=false",
        "--compress-all --compress-mode=speed",
        "--compress-all --compress-mode=size --ident=kernels.cu",
        "--concat",
        "--concat --ident=1234567",
        "--concat --ident=12345678 --cmdline=-O1",
        "--concat --ident=123456789 --cmdline=--verbose",
    ],
)
def test_the_list_is_cuobjdumps(root, tmp_path, assembled, options):
    made = tmp_path / "made.fatbin"
    run(gpu_tools.nvidia_tool("fatbinary"), "-64", f"--create={made}", *options.split(), *assembled)
    found = only(root, section(".nv_fatbin", made.read_bytes()), "cuda")
    assert (gpu_tools.rows(found), found.unknown) == (gpu_tools.cuobjdump(made), "")
    assert {("cubin", "sm_100f", ""), ("ptx", "sm_90a", "8.4")} < gpu_tools.rows(found)


@pytest.mark.integration
def test_the_list_for_rocrand_is_that_of_roc_obj_ls(root):
    library = next(gpu_tools.rocrand().glob("usr/lib/*/librocrand.so.1"))
    root.write("/usr/lib/librocrand.so.1", library.read_bytes())
    found = collected(root, stacks.needing(root, {"librocrand.so.1": []}))[
        "librocrand.so.1", "rocm"
    ]
    assert (gpu_tools.rows(found), found.unknown) == (gpu_tools.roc_obj_ls(library), "")
    assert "gfx90a:xnack+" in targets(found)
