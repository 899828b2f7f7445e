"""The shipped libraries are what the source gives, and they need nothing of the target."""

import pytest
from elftools.elf.elffile import ELFFile

from tests.support.stand_in_build import BUILT, CPUS, SOURCE, build_libraries, format_function_lists

LIBRARIES = sorted(BUILT.iterdir())


@pytest.mark.parametrize("cpu", CPUS)
def test_the_shipped_bytes_match_the_source(cpu, tmp_path):
    build_libraries(cpu, tmp_path)

    rebuilt = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    shipped = {path.name: path.read_bytes() for path in BUILT.glob(f"*-{cpu}.bin")}
    is_same = rebuilt == shipped
    assert is_same, "run `nox -s stand_in`"


def test_nothing_else_is_shipped():
    assert len(LIBRARIES) == 2 * len(CPUS)


@pytest.mark.integration
def test_the_lists_of_functions_are_current():
    for name, text in format_function_lists().items():
        assert (SOURCE / name).read_text() == text, "run `nox -s stand_in`"


@pytest.mark.parametrize("path", LIBRARIES, ids=lambda path: path.name)
def test_a_library_is_small_and_freestanding(path):
    with path.open("rb") as file:
        elf = ELFFile(file)
        tags = {tag.entry.d_tag for tag in elf.get_section_by_name(".dynamic").iter_tags()}
        symbols = list(elf.get_section_by_name(".dynsym").iter_symbols())[1:]
        segments = {segment["p_type"]: segment for segment in elf.iter_segments()}

    imported = [symbol.name for symbol in symbols if symbol["st_shndx"] == "SHN_UNDEF"]
    assert imported == ["environ"]
    assert tags.isdisjoint(["DT_NEEDED", "DT_VERNEED", "DT_RELR", "DT_TEXTREL"])

    # Neither may change what the job's own libraries are able to load.
    assert "PT_TLS" not in segments
    assert not segments["PT_GNU_STACK"]["p_flags"] & 1  # executable

    assert path.stat().st_size < 100_000


@pytest.mark.parametrize("stem", ["driver", "nvml"])
def test_the_arm64_build_fits_pages_of_64_kib(stem):
    with (BUILT / f"{stem}-aarch64.bin").open("rb") as file:
        alignments = {segment["p_align"] for segment in ELFFile(file).iter_segments("PT_LOAD")}

    assert alignments == {64 << 10}
