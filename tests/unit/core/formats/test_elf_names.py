"""Hashing and reading the names of symbols, at lengths that compiled samples do not reach."""

import random

import pytest

from envcheck.core.formats.elf import ElfError, StringTable
from envcheck.core.formats.elf_hash import gnu_hash
from tests.fuzz.harness import Memory


@pytest.mark.parametrize("length", [0, 1, 90, 511, 512, 513, 5000])
def test_the_hash_is_that_of_the_plain_loop(length):
    data = random.Random(length).randbytes(length)

    expected = 5381
    for byte in data:
        expected = (expected * 33 + byte) % 2**32

    assert gnu_hash(data.decode("utf-8", "surrogateescape")) == expected


def test_names_are_read_across_windows_and_from_inside_other_names():
    names = [f"name{number}" * (number % 40) for number in range(400)]
    names += ["long" * 5000, "last"]

    table = b""
    expected = {}
    for name in names:
        expected[len(table)] = name
        if name:  # a linker lets a name share the end of a longer one
            expected[len(table) + 2] = name[2:]
        table += name.encode() + b"\0"

    blob = Memory(b"header" + table, reads=50)
    assert StringTable(len("header")).read_many(blob, reversed(expected), len(table)) == expected


@pytest.mark.parametrize("offset", [3, 100])
def test_a_name_without_an_end_is_an_error(offset):
    with pytest.raises(ElfError, match="not terminated"):
        StringTable(0).read_many(Memory(b"ok\0cut"), [0, offset], table_size=6)


@pytest.mark.parametrize("table_size", [0, 4])
def test_a_name_is_read_whole_though_the_table_claims_to_end_sooner(table_size):
    names = StringTable(0).read_many(Memory(b"ok\0late\0"), [0, 3], table_size)
    assert names == {0: "ok", 3: "late"}
