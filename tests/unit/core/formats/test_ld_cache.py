"""The loader's search, with a damaged ld.so.cache and with none."""

from __future__ import annotations

from pathlib import Path

import pytest

from tests.support.ld_cache import search_in


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "not a cache"),
        (b"/usr/lib\n", "not a cache"),
        (b"ld.so-1.7.0", "truncated"),
        (b"glibc-ld.so.cache1.1", "truncated"),
    ],
)
def test_the_search_says_why_it_has_no_cache(tmp_path: Path, data: bytes, reason: str) -> None:
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/ld.so.cache").write_bytes(data)
    search = search_in(tmp_path)
    assert search.cache == {}
    assert reason in search.cache_error


def test_no_cache_is_no_error(tmp_path: Path) -> None:
    search = search_in(tmp_path)
    assert (search.cache, search.cache_error) == ({}, "")
