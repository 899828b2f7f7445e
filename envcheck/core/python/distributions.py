"""Python distributions, whether pip, conda or Debian installed them."""

from __future__ import annotations

import posixpath
import re
from dataclasses import replace
from typing import Iterator

from envcheck.core.components.packages import Package, Packages
from envcheck.core.context import TargetContext
from envcheck.core.facts.python import Distribution, Installer
from envcheck.core.filesystem import within
from envcheck.core.formats import metadata
from envcheck.core.formats.metadata import Recorded, normalise
from envcheck.core.frameworks.registry import FRAMEWORKS

DEBIAN_SITE = "/usr/lib/python3/dist-packages"
_INSTALLERS: dict[str, Installer] = {"conda": "conda", "Debian": "debian"}
CONDA_NAMES = {
    framework.conda_name: framework.package for framework in FRAMEWORKS if framework.conda_name
}


class Distributions:
    def __init__(self, context: TargetContext) -> None:
        self._context = context
        self._tree = context.tree
        self.found: list[Distribution] = []
        # Who claims each library, by its path
        self.claims: dict[str, list[tuple[Distribution, Recorded]]] = {}
        self._active_in: dict[str, str] = {}

    def read_folder(self, folder: str) -> None:
        """Folders must be read in the order of sys.path."""
        names: list[str] = []
        with self._context.looking("distributions"):
            names = [
                name
                for name in self._tree.entries(folder)
                if name.endswith((".dist-info", ".egg-info", "EGG-INFO"))
            ]
        # pip leaves "~orch-2.1.dist-info" behind when it is interrupted.
        for name in (name for name in names if not name.startswith("~")):
            with self._context.looking("distributions"):
                self._read(folder, posixpath.join(folder, name))

    def add_undescribed(self, packages: Packages, prefix: str, folders: tuple[str, ...]) -> None:
        """Packages of conda and Debian that bring modules and no metadata for them."""
        with self._context.looking("distributions"):
            for package in packages.conda(prefix):
                self._credit(package, prefix)
                if "py" in package.build:
                    self._add_package(
                        package, CONDA_NAMES.get(package.name, package.name), "site-packages/"
                    )
            for package in packages.debian() if DEBIAN_SITE in folders else ():
                if package.name.startswith("python3-"):
                    self._add_package(package, package.name[len("python3-") :], DEBIAN_SITE + "/")

    def _credit(self, package: Package, prefix: str) -> None:
        """Many of conda's packages were built with pip, and their metadata still says so."""
        release = (normalise(CONDA_NAMES.get(package.name, package.name)), package.version)
        for index, found in enumerate(self.found):
            if (found.name, found.version) == release and within(found.location, prefix):
                self.found[index] = replace(found, installer="conda")

    def _add_package(self, package: Package, name: str, site: str) -> None:
        name = normalise(name)
        listing = "" if name in self._active_in else self._tree.text(package.listing) or ""
        modules = tuple(
            sorted(
                set(re.findall(re.escape(site) + r"([A-Za-z]\w*)(?:/|\.py|\.[\w.-]*so)", listing))
            )
        )
        if (
            (modules or name in CONDA_NAMES.values())
            and listing
            and not re.search(r"\.(dist|egg)-info", listing)
        ):
            self._active_in[name] = package.listing
            self.found.append(
                Distribution(
                    name,
                    package.version,
                    package.listing,
                    _INSTALLERS[package.manager],
                    (),
                    modules,
                )
            )

    def _read(self, folder: str, location: str) -> None:
        def text(name: str) -> str:
            return self._tree.text(f"{location}/{name}") or ""

        fields = metadata.headers(
            text("METADATA") or text("PKG-INFO") or self._tree.text(location) or ""
        )
        named = posixpath.basename(location).rpartition(".")[0].split("-")
        name = normalise(fields.get("name", named)[0])
        version = fields.get("version", named[1:] or [""])[0]
        if not (name and version):
            return
        record = text("RECORD")
        distribution = Distribution(
            name=name,
            version=version,
            location=location,
            installer="debian"
            if folder == DEBIAN_SITE
            else "conda"
            if text("INSTALLER").strip() == "conda"
            else "pip",
            requires=tuple(
                _needed(
                    fields.get("requires-dist") or metadata.egg_requirements(text("requires.txt"))
                )
            ),
            modules=tuple(
                sorted({*metadata.recorded_modules(record), *text("top_level.txt").split()})
            ),
            editable=bool(re.search(r'"editable"\s*:\s*true', text("direct_url.json"))),
            active=self._active_in.setdefault(name, location) == location,
        )
        self.found.append(distribution)
        for library in metadata.recorded_libraries(record):
            path = posixpath.normpath(posixpath.join(folder, library.path))
            self.claims.setdefault(path, []).append((distribution, library))


def _needed(requirements: list[str] | Iterator[str]) -> Iterator[str]:
    """Without the addresses of direct references, which may hold a login."""
    return (re.sub(r"(?<!\s)\s*@\s*\S+", " ", requirement).strip() for requirement in requirements)
