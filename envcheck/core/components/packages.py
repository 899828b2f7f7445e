"""The package databases of conda and dpkg: what is installed, and who installed a file."""

from __future__ import annotations

import posixpath
import re
from typing import Iterator, NamedTuple

from envcheck.core.compat import Literal
from envcheck.core.context import TargetContext
from envcheck.core.formats.metadata import dpkg_versions, normalise, upstream_version

DPKG = "/var/lib/dpkg"


class Package(NamedTuple):
    manager: Literal["conda", "Debian"]
    name: str
    version: str
    build: str
    listing: str  # the file that lists its files


class Packages:
    def __init__(self, context: TargetContext) -> None:
        self._context = context
        self._tree = context.tree
        self._debian: list[Package] | None = None

    def debian(self) -> list[Package]:
        if self._debian is None:
            self._debian = []
            with self._context.looking("libraries"):
                lists = {
                    re.split(r":|\.list$", n)[0]: n
                    for n in self._tree.entries(DPKG + "/info")
                    if n.endswith(".list")
                }
                self._debian = [
                    Package(
                        "Debian",
                        name,
                        upstream_version(version),
                        "",
                        f"{DPKG}/info/{lists.get(name, '')}",
                    )
                    for name, version in dpkg_versions(
                        self._tree.text(DPKG + "/status") or ""
                    ).items()
                ]
        return self._debian

    def conda(self, prefix: str) -> Iterator[Package]:
        for path in self._tree.glob(prefix, "conda-meta/*-*-*.json"):
            name, version, build = posixpath.basename(path)[: -len(".json")].rsplit("-", 2)
            yield Package("conda", name, version, build, path)

    def owner(self, path: str, pattern: str) -> Package | None:
        """The package, among those whose names match, that installed a file."""
        prefix = posixpath.dirname(path)
        while prefix != "/" and not self._tree.is_folder(prefix + "/conda-meta"):
            prefix = posixpath.dirname(prefix)
        # Debian lists a file under /lib or /usr/lib, whichever it was before the two were merged.
        listed = (
            f'"{path[len(prefix) + 1 :]}"' if prefix != "/" else re.sub("^/usr", "", path) + "\n"
        )
        for package in self.conda(prefix) if prefix != "/" else self.debian():
            if re.fullmatch(pattern, normalise(package.name)) and listed in (
                self._tree.text(package.listing) or ""
            ):
                return package
        return None
