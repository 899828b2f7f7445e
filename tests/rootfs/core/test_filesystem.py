"""Paths and permissions, with the kernel as the oracle."""

from __future__ import annotations

import errno
import os
import random
from collections import Counter
from pathlib import Path

import pytest

from envcheck.core.filesystem import (
    DIRECTORY,
    FILE,
    LINK,
    DirectoryFileSystem,
    Unreadable,
)
from tests.support.needs import need


def test_random_paths_lead_where_the_kernel_says(tmp_path: Path) -> None:
    outcomes: Counter[object] = Counter()
    for seed in range(60):
        chance, base = random.Random(seed), tmp_path.resolve() / str(seed)
        grow(base, chance, base, depth=2)
        tree = DirectoryFileSystem("/")
        for _ in range(100):
            path = f"{base}/{random_path(chance)}"
            for ours, kernels in ((tree.lstat, os.lstat), (tree.stat, os.stat)):
                try:
                    info, failure = kernels(path), 0
                except OSError as error:
                    info, failure = None, error.errno
                node = ours(path)
                assert (node is None) == (info is None), path
                if node and info and node.kind != LINK:
                    assert node.identity == (info.st_dev, info.st_ino), path
            assert tree.has_link_loop(path) == (failure == errno.ELOOP), path
            assert tree.realpath(path) == (None if failure else os.path.realpath(path)), path
            outcomes[failure] += 1
    assert min(outcomes[each] for each in (0, errno.ENOENT, errno.ENOTDIR, errno.ELOOP)) > 100


def random_path(chance: random.Random) -> str:
    rest = chance.choices(["a", "b", "c", "..", ".", ""], k=chance.randrange(4))
    return "/".join([chance.choice("abc"), *rest])


def grow(folder: Path, chance: random.Random, base: Path, depth: int) -> None:
    folder.mkdir()
    for name in "abc":
        kind = chance.choice((FILE, LINK, LINK, DIRECTORY, DIRECTORY, None))
        if kind == FILE:
            (folder / name).touch()
        elif kind == LINK:
            os.symlink(chance.choice(("", "../", f"{base}/")) + random_path(chance), folder / name)
        elif kind == DIRECTORY and depth:
            grow(folder / name, chance, base, depth - 1)


def test_files_of_proc_are_not_empty() -> None:
    need(Path("/proc/version").exists(), "needs /proc")
    assert DirectoryFileSystem().read("/proc/version") == Path("/proc/version").read_bytes() != b""
    with pytest.raises(Unreadable, match="larger than 4 bytes"):
        DirectoryFileSystem().read("/proc/version", limit=4)
