"""The reader of ld.so.cache, against `ldconfig -p` and against damage."""

from __future__ import annotations

import re
import shutil
from pathlib import Path

import pytest

from envcheck.core.formats.ld_cache import FLAGS, CacheError, read_cache
from tests.support.glibc import find_ldconfig
from tests.support.ld_cache import search_in
from tests.support.linker import Linker, Module, patched, run
from tests.support.needs import need

LAYOUTS = ("new", "compat", "old")
LIBRARIES = (
    "first/libx.so.1",
    "first/glibc-hwcaps/x86-64-v2/libx.so.1",
    "second/libx.so.1",
    "second/libx.so.10",
    "second/lib\N{LATIN SMALL LETTER E WITH ACUTE}.so",
)


@pytest.fixture(scope="module")
def root(tmp_path_factory: pytest.TempPathFactory) -> Path:
    linker, root = Linker(tmp_path_factory.mktemp("linker")), tmp_path_factory.mktemp("root")
    for name in LIBRARIES:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(linker.library(Module(Path(name).name, libc=True)))
    for folder in ("narrow", "etc"):
        (root / folder).mkdir()
    (root / "narrow/libx.so.1").write_bytes(linker.library_32("libx.so.1"))
    (root / "etc/ld.so.conf").write_text("/narrow\n/first\n/second\n")
    return root


def cache_of(root: Path, layout: str) -> Path:
    run(find_ldconfig(), "-r", root, "-X", "-c", layout)
    return root / "etc/ld.so.cache"


def assert_reads_as_ldconfig(cache: Path) -> None:
    printed = re.findall(r"\t(\S+) \((.*)\) => (.*)", run(find_ldconfig(), "-p", "-C", cache))
    expected = [
        (name, path, kind.startswith("libc6,x86-64"), "hwcap" in kind)
        for name, kind, path in printed
    ]
    entries = read_cache(cache.read_bytes())
    assert (
        [(e.name, e.path, e.flags == FLAGS["x86_64"], bool(e.hwcap)) for e in entries]
        == expected
        != []
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("extra", [False, True], ids=["as it is", "one more entry"])
def test_each_layout_reads_as_in_ldconfig(
    root: Path, tmp_path: Path, layout: str, extra: bool
) -> None:
    """An odd or even number of entries decides the padding between the two parts of `compat`."""
    copy = shutil.copytree(root, tmp_path / "root")
    if extra:
        shutil.copy(copy / "second/libx.so.10", copy / "first")
    assert_reads_as_ldconfig(cache_of(copy, layout))


def test_the_cache_of_this_machine_reads_as_in_ldconfig() -> None:
    need(Path("/etc/ld.so.cache").exists(), "needs /etc/ld.so.cache")
    assert_reads_as_ldconfig(Path("/etc/ld.so.cache"))


@pytest.mark.parametrize("layout", ["new", "compat"])
def test_the_search_takes_the_first_entry_that_every_cpu_can_use(root: Path, layout: str) -> None:
    cache_of(root, layout)
    assert search_in(root).cache["libx.so.1"] == "/first/libx.so.1"


@pytest.mark.parametrize(("layout", "offset"), [("new", 20), ("compat", 12), ("old", 12)])
def test_a_count_beyond_the_file_is_refused(root: Path, layout: str, offset: int) -> None:
    with pytest.raises(CacheError, match="truncated"):
        read_cache(patched(cache_of(root, layout).read_bytes(), offset, b"\xff" * 4))
