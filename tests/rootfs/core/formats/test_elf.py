"""The ELF reader, against pyelftools and against damage."""

from __future__ import annotations

import io
import random
import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest
from elftools.elf.elffile import ELFFile

from envcheck.core.filesystem import Blob, DirectoryFileSystem
from envcheck.core.formats.elf import ElfError, ForeignElf, read_elf, read_sections
from envcheck.core.formats.elf_symbols import Symbols
from envcheck.core.loader.binaries import Binaries, Binary
from envcheck.core.loader.binding import Binder, DamagedFileError
from envcheck.core.loader.process import Process
from envcheck.core.loader.search import Search
from tests.fuzz.harness import Memory
from tests.support.linker import Linker, Module, damaged, patched, run, without_sections
from tests.support.needs import need, need_tool

PROVIDER = Module("libp.so.1", ("V1", "V2"), ("f@@V1", "g@@V2", "d@@V2", "t@@V1"))
LIBRARY = Module(
    "libx.so.2",
    versions=("X1", "X2"),
    defines=("plain", "both@X1", "both@@X2", "gone@X2", "data"),
    uses=(
        ("f", "call"),
        ("g", "address"),
        ("t", "address"),
        ("loose", "call"),
        ("optional", "weak"),
    ),
    needs=(PROVIDER, Module("libq.so")),
    runpath="$ORIGIN/../lib:/opt/x",
    libc=True,
)
COMPILED = {
    "gnu hash": replace(LIBRARY, options=("--hash-style=gnu",)),
    "sysv hash": replace(LIBRARY, options=("--hash-style=sysv",)),
    "rpath": replace(LIBRARY, rpath="/a::b", runpath=None),
    "rpath and runpath": replace(LIBRARY, rpath="/a"),
    "flags": replace(LIBRARY, options=("-z", "now", "-z", "nodefaultlib", "-z", "execstack")),
    "far from its offsets": replace(LIBRARY, options=("-Ttext-segment=0x7000000",)),
    "long names": Module("l" * 300, defines=("f" * 700,), uses=(("g" * 700, "call"),)),
    "nothing exported": Module(
        uses=LIBRARY.uses, needs=LIBRARY.needs, options=("--hash-style=gnu",)
    ),
    "nothing at all": Module(),
}


@pytest.fixture(scope="module")
def linker(tmp_path_factory: pytest.TempPathFactory) -> Linker:
    return Linker(tmp_path_factory.mktemp("linker"))


@pytest.mark.parametrize(
    "name", ["libc.so.6", "libm.so.6", "libgcc_s.so.1", "libstdc++.so.6", "gcc"]
)
def test_files_of_this_machine_read_as_in_pyelftools(name: str) -> None:
    gcc = need_tool("gcc")
    path = Path(gcc if name == "gcc" else run(gcc, f"-print-file-name={name}").strip())
    need(path.is_absolute(), f"needs {name}")
    data = path.read_bytes()
    assert_reads_as(data, ELFFile(io.BytesIO(data)))


@pytest.mark.parametrize("sections", ["with sections", "without sections"])
@pytest.mark.parametrize("name", COMPILED)
def test_compiled_libraries_read_as_in_pyelftools(linker: Linker, name: str, sections: str) -> None:
    data = linker.library(COMPILED[name])
    assert_reads_as(
        without_sections(data) if sections == "without sections" else data,
        ELFFile(io.BytesIO(data)),
    )


@pytest.mark.parametrize("pie", [True, False])
def test_a_program_needs_the_data_that_it_copies(linker: Linker, pie: bool) -> None:
    data = linker.program(
        Module(uses=(("d", "address"), ("f", "call")), needs=(PROVIDER,)), pie=pie
    )
    assert_reads_as(data, ELFFile(io.BytesIO(data)))
    blob = Memory(data)
    elf = read_elf(blob)
    assert (elf.is_program, elf.interpreter) == (True, "/lib64/ld-linux-x86-64.so.2")
    assert [r[:3] for r in Symbols(blob, elf).references(blob) if r.copied] == [
        ("d", "V2", "libp.so.1")
    ]


def test_flags(linker: Linker) -> None:
    plain = read_elf(Memory(linker.library(LIBRARY)))
    options = ("-z", "now", "-z", "nodefaultlib", "-z", "execstack", "-z", "nodlopen")
    flagged = read_elf(Memory(linker.library(replace(LIBRARY, options=options))))
    for flag in ("bind_now", "no_default_directories", "executable_stack", "no_dlopen"):
        assert (getattr(plain, flag), getattr(flagged, flag)) == (False, True), flag


def test_only_calls_wait(linker: Linker) -> None:
    blob = Memory(linker.library(LIBRARY))
    symbols = Symbols(blob, read_elf(blob))
    names = [
        {r.name for r in symbols.references(blob) if r.position in each}
        for each in symbols.find_relocated(blob)
    ]
    assert names == [{"g", "t"}, {"f", "loose"}]


def test_a_name_with_the_same_hash_is_not_found(linker: Linker) -> None:
    blob = Memory(linker.library(Module(defines=("fab",), options=("--hash-style=gnu",))))
    symbols = Symbols(blob, read_elf(blob))
    assert symbols.candidates("fbA") == symbols.candidates("fab") != []
    assert list(symbols.definitions(blob, "fbA")) == []


def test_the_name_of_a_library_counts_as_a_version(linker: Linker, tmp_path: Path) -> None:
    """`--default-symver` names a version after the library, so any versioned release has it."""
    linked = Module("libp.so.1", defines=("f",), options=("--default-symver",))
    (tmp_path / "libp.so.1").write_bytes(linker.library(Module("libp.so.1", ("V1",), ("f",))))
    binary = written(
        tmp_path, linker.library(Module(uses=(("f", "call"),), needs=(linked,), runpath="/"))
    )
    assert [reference.version for reference in binary.references] == ["libp.so.1"]
    process = process_in(tmp_path)
    load = process.dlopen(binary.path)
    assert (len(load.mapped), Binder().find_unbound(process, load, now=True)) == (2, [])


def test_a_program_never_supplies_its_own_copy(linker: Linker, tmp_path: Path) -> None:
    """It does supply the libraries, and the binder remembers that from one process to the next."""
    (tmp_path / "libp.so").write_bytes(linker.library(Module(uses=(("d", "address"),))))
    linked = Module("libp.so", defines=("d",))
    written(tmp_path, linker.program(Module(uses=(("d", "address"),), needs=(linked,), rpath="/")))
    libc = Path(run("gcc", "-print-file-name=libc.so.6").strip())
    for file in (libc, Path("/lib64/ld-linux-x86-64.so.2")):
        (tmp_path / file.name).write_bytes(file.read_bytes())
    binder, search = Binder(), process_in(tmp_path).search
    for process in (Process(search), Process(search)):
        unbound = binder.find_unbound(
            process, process.start(search.binaries.load("/user.so")), now=False
        )
        assert [(u.consumer.binary.path, r.name) for u in unbound for r in u.references] == [
            ("/user.so", "d")
        ]


def test_files_for_other_cpus_are_foreign(linker: Linker) -> None:
    for data in (linker.library_32("libx.so"), patched(linker.library(LIBRARY), 18, b"\x2b")):
        with pytest.raises(ForeignElf):
            read_elf(Memory(data))


@pytest.mark.parametrize(
    ("keep", "reason"),
    [(0, "too short"), (63, "too short"), (100, "truncated"), (5000, "truncated")],
)
def test_a_file_that_is_cut_short_says_so(linker: Linker, keep: int, reason: str) -> None:
    with pytest.raises(ElfError, match=reason):
        read_elf(Memory(linker.library(LIBRARY)[:keep]))


def test_a_hash_chain_without_end_is_not_followed_through_the_file(linker: Linker) -> None:
    data = linker.library(COMPILED["gnu hash"])
    start = read_sections(Memory(data))[".gnu.hash"].offset
    buckets = start + 16 + 8 * struct.unpack_from("<I", data, start + 8)[0]
    blob = Memory(
        patched(data, buckets, struct.pack("<I", len(data))) + bytes(4 << 20), reads=100_000
    )
    with pytest.raises(ElfError, match="not terminated"):
        Symbols(blob, read_elf(blob))


def test_the_replay_names_a_damaged_file(linker: Linker, tmp_path: Path) -> None:
    user = Module(
        uses=(("plain", "call"), ("data", "address")), needs=(Module("libx.so"),), runpath="/"
    )
    binary = written(tmp_path, linker.library(user))
    blamed = Counter()
    for data in damaged_copies(
        linker.library(Module(defines=("plain", "data"), uses=LIBRARY.uses)), 1000
    ):
        (tmp_path / "libx.so").write_bytes(data)
        process = process_in(tmp_path)
        load = process.dlopen(binary.path)
        try:
            Binder().find_unbound(process, load, now=True)
        except DamagedFileError as error:
            blamed[error.mapped.binary.path] += 1
    assert set(blamed) == {"/libx.so"}


def written(root: Path, data: bytes) -> Binary:
    (root / "user.so").write_bytes(data)
    return Binary(DirectoryFileSystem(str(root)), "/user.so")


def process_in(root: Path) -> Process:
    return Process(Search(Binaries(DirectoryFileSystem(str(root))), None, "x86_64", {}, "/"))


def damaged_copies(data: bytes, count: int) -> Iterator[bytes]:
    oracle = ELFFile(io.BytesIO(data))
    tables = [
        s for s in oracle.iter_sections() if s["sh_type"] not in ("SHT_PROGBITS", "SHT_NOBITS")
    ]
    spans = [range(s["sh_offset"], s["sh_offset"] + s["sh_size"]) for s in tables if s["sh_size"]]
    spans += [
        range(64),
        range(64, 64 + 56 * oracle["e_phnum"]),
        range(oracle["e_shoff"], len(data)),
    ]
    chance = random.Random(0)
    return (damaged(data, chance, spans) for _ in range(count))


def assert_reads_as(data: bytes, oracle: Any) -> None:
    blob = Memory(data)
    elf = read_elf(blob)
    tags = list(oracle.get_section_by_name(".dynamic").iter_tags())

    def texts(kind: str) -> list[str]:
        return [getattr(tag, kind) for tag in tags if tag["d_tag"] == f"DT_{kind.upper()}"]

    assert list(elf.needed) == texts("needed")
    assert [elf.soname] == (texts("soname") or [None])
    assert [elf.runpath] == (texts("runpath") or [None])
    assert [elf.rpath] == ([None] if texts("runpath") else texts("rpath") or [None])
    sections = {s.name: s["sh_offset"] for s in oracle.iter_sections()} if any(data[40:48]) else {}
    assert {name: section.offset for name, section in read_sections(blob).items()} == sections
    assert_same_symbols(blob, Symbols(blob, elf), oracle)


def assert_same_symbols(blob: Blob, symbols: Symbols, oracle: Any) -> None:
    versions, table = versions_of(oracle), oracle.get_section_by_name(".gnu.version")
    undefined, defined = [], {}
    for position, symbol in enumerate(oracle.get_section_by_name(".dynsym").iter_symbols()):
        index = table.get_symbol(position)["ndx"] if table else 1
        index = index if isinstance(index, int) else 1
        version, library = versions.get(index & 0x7FFF, ("", ""))
        binding = symbol["st_info"]["bind"]
        if symbol["st_shndx"] == "SHN_UNDEF":
            undefined += (
                [(symbol.name, version, library, position)] if binding == "STB_GLOBAL" else []
            )
        elif binding != "STB_LOCAL":
            defined.setdefault(symbol.name, set()).add(
                (version, index > 0x7FFF, symbol["st_value"], symbol["st_size"])
            )
    assert [
        reference[:4] for reference in symbols.references(blob) if not reference.copied
    ] == undefined
    for name in (*defined, *(row[0] for row in undefined), "absent"):
        found = {(d.version, d.hidden, d.address, d.size) for d in symbols.definitions(blob, name)}
        assert found == defined.get(name, set()), name
    assert symbols.defined_versions == {
        index: name for index, (name, library) in versions.items() if not library
    }


def versions_of(oracle: Any) -> dict[int, tuple[str, str]]:
    """By index: the version, and the library that it is needed from."""
    versions = {}
    if section := oracle.get_section_by_name(".gnu.version_d"):
        for version, names in section.iter_versions():
            if not version["vd_flags"] & 1:
                versions[version["vd_ndx"]] = (next(names).name, "")
    if section := oracle.get_section_by_name(".gnu.version_r"):
        for library, needs in section.iter_versions():
            versions.update({need["vna_other"]: (need.name, library.name) for need in needs})
    return versions
