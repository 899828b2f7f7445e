"""The packages of conda environments that are built on CUDA, ROCm or MPI."""

from __future__ import annotations

import posixpath
import re
from typing import NamedTuple

from envcheck.core.components.packages import Package, Packages
from envcheck.core.context import TargetContext
from envcheck.core.frameworks.ecosystem import VENDOR_PACKAGE

_GPU_DEPENDENCY = re.compile(r"__cuda|cuda-.*|cudatoolkit|rocm-.*|hip-.*")
_MPI_DEPENDENCY = re.compile(r"openmpi|mpich|mvapich2?|impi_rt")

# A record may have megabytes of checksums, so only the list that is wanted is read.
_JSON_LIST = r'"{key}"\s*:\s*\[((?:\s*"(?:[^"\\]|\\.)*"\s*,?)*)\s*\]'


class CondaPackage(NamedTuple):
    """An installed conda package, with what it depends on."""

    package: Package
    prefix: str
    depends: tuple[str, ...]  # names
    is_top: bool  # no other package depends on it

    @property
    def label(self) -> str:
        return f"{self.package.name} {self.package.version} {self.package.build}"

    @property
    def is_built_on_the_stack(self) -> bool:
        """Whether it may be a job's GPU or MPI code.

        Many libraries have a build for MPI, and their tools are no job.
        """
        if VENDOR_PACKAGE.fullmatch(self.package.name):
            return False
        if any(map(_GPU_DEPENDENCY.fullmatch, self.depends)):
            return True
        return self.is_top and any(map(_MPI_DEPENDENCY.fullmatch, self.depends))

    def list_files(self, context: TargetContext) -> list[str]:
        """Return the paths of the files that it installed."""
        names = _read_list(context, self.package, "files")
        return [posixpath.join(self.prefix, name) for name in names]


def list_conda_packages(
    context: TargetContext, packages: Packages, prefixes: list[str]
) -> list[CondaPackage]:
    """Return the packages of those of the directories that are conda environments."""
    found = []
    for prefix in dict.fromkeys(prefixes):
        depends: dict[Package, tuple[str, ...]] = {}
        with context.gap_on_error("versions"):
            for package in packages.list_conda(prefix):
                specs = _read_list(context, package, "depends")
                depends[package] = tuple(re.split(r"[ =<>\[]", spec)[0] for spec in specs)

        depended_on = set().union(*depends.values())
        for package, names in depends.items():
            is_top = package.name not in depended_on
            found.append(CondaPackage(package, prefix, depends=names, is_top=is_top))

    return found


def _read_list(context: TargetContext, package: Package, key: str) -> list[str]:
    match = re.search(_JSON_LIST.format(key=key), context.tree.text(package.listing) or "")
    return re.findall(r'"((?:[^"\\]|\\.)*)"', match.group(1)) if match else []
