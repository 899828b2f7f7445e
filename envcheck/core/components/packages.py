"""Reads the package databases of conda and dpkg: what is installed, and who installed a file."""

from __future__ import annotations

import posixpath
import re
from typing import NamedTuple

from envcheck.core.compat import Literal
from envcheck.core.context import TargetContext
from envcheck.core.formats.metadata import dpkg_versions, normalise_name, upstream_version

DPKG = "/var/lib/dpkg"


class Package(NamedTuple):
    manager: Literal["conda", "Debian"]
    name: str
    version: str
    build: str
    listing: str  # the file that lists its files


class Packages:
    """The conda and Debian packages of one target."""

    def __init__(self, context: TargetContext) -> None:
        self._context = context
        self._filesystem = context.tree
        self._debian: list[Package] | None = None
        self._conda: dict[str, list[Package]] = {}  # by prefix

    def list_debian(self) -> list[Package]:
        """Return the installed Debian packages, or none if dpkg's database cannot be read."""
        if self._debian is None:
            self._debian = []
            with self._context.gap_on_error("libraries"):
                self._debian = self._read_dpkg_database()
        return self._debian

    def list_conda(self, prefix: str) -> list[Package]:
        """Return the packages of the conda environment in this directory."""
        if prefix not in self._conda:
            listings = self._filesystem.glob(prefix, "conda-meta/*-*-*.json")
            self._conda[prefix] = [_parse_conda_package(listing) for listing in listings]
        return self._conda[prefix]

    def find_owner(self, path: str, pattern: str) -> Package | None:
        """Return the package that installed a file, among those whose names match a pattern."""
        prefix = self._find_conda_prefix(path)
        if prefix is None:
            candidates = self.list_debian()
            # Debian lists a file under /lib or /usr/lib, whichever it was before they were merged.
            entry = re.sub("^/usr", "", path) + "\n"
        else:
            candidates = self.list_conda(prefix)
            relative_path = path[len(prefix) + 1 :]
            entry = f'"{relative_path}"'

        for package in candidates:
            if not re.fullmatch(pattern, normalise_name(package.name)):
                continue

            listing = self._filesystem.text(package.listing) or ""
            if entry in listing:
                return package

        return None

    def _find_conda_prefix(self, path: str) -> str | None:
        """Return the directory of the conda environment that a file is in, if any."""
        directory = posixpath.dirname(path)
        while directory.strip("/"):
            if self._filesystem.is_directory(directory + "/conda-meta"):
                return directory
            directory = posixpath.dirname(directory)
        return None

    def _read_dpkg_database(self) -> list[Package]:
        # A package's files are listed in NAME.list or NAME:ARCHITECTURE.list.
        listing_by_package = {}
        for file_name in self._filesystem.entries(DPKG + "/info"):
            if file_name.endswith(".list"):
                name = re.split(r":|\.list$", file_name)[0]
                listing_by_package[name] = file_name

        status = self._filesystem.text(DPKG + "/status") or ""
        return [
            Package(
                manager="Debian",
                name=name,
                version=upstream_version(version),
                build="",
                listing=f"{DPKG}/info/{listing_by_package.get(name, '')}",
            )
            for name, version in dpkg_versions(status).items()
        ]


def _parse_conda_package(listing: str) -> Package:
    """Return the package that a file such as conda-meta/NAME-VERSION-BUILD.json describes."""
    stem = posixpath.basename(listing)[: -len(".json")]
    name, version, build = stem.rsplit("-", 2)
    return Package(manager="conda", name=name, version=version, build=build, listing=listing)
