"""A search that reads a given ld.so.cache."""

from __future__ import annotations

from pathlib import Path

from envcheck.core.filesystem import DirectoryFileSystem
from envcheck.core.loader.binaries import Binaries
from envcheck.core.loader.search import Search


def search_in(root: Path) -> Search:
    return Search(Binaries(DirectoryFileSystem(str(root))), None, "x86_64", {}, "/")
