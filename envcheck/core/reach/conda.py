"""The packages of conda environments that are built on CUDA, ROCm or MPI."""

from __future__ import annotations

import json
import posixpath
import re
from typing import NamedTuple

from envcheck.core.components.packages import Package, Packages
from envcheck.core.context import TargetContext
from envcheck.core.filesystem import Unreadable
from envcheck.core.frameworks.ecosystem import VENDOR_PACKAGE

_GPU_DEPENDENCY = re.compile(r"__cuda|cuda-.*|cudatoolkit|rocm-.*|hip-.*")
_MPI_DEPENDENCY = re.compile(r"openmpi|mpich|mvapich2?|impi_rt")

# A record may have megabytes of checksums, so only the list that is wanted is read.
_JSON_LIST = r'"{key}"\s*:\s*\[((?:\s*"(?:[^"\\]|\\.)*"\s*,?)*)\s*\]'


class CondaPackage(NamedTuple):
    """An installed conda package, with what it depends on."""

    package: Package
    prefix: str
    specs: tuple[str, ...]  # its dependencies, such as "numpy >=1.25,<3"
    is_top: bool  # no other package depends on it

    @property
    def depends(self) -> list[str]:
        """The names of the packages that it depends on."""
        return list(map(get_spec_name, self.specs))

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
        specs_by_package: dict[Package, tuple[str, ...]] = {}
        with context.gap_on_error("versions"):
            specs_by_package = dict.fromkeys(packages.list_conda(prefix), ())

        for package in specs_by_package:
            with context.gap_on_error("versions"):
                specs_by_package[package] = tuple(_read_list(context, package, "depends"))

        depended_on = {get_spec_name(spec) for specs in specs_by_package.values() for spec in specs}
        for package, specs in specs_by_package.items():
            is_top = package.name not in depended_on
            found.append(CondaPackage(package, prefix, specs=specs, is_top=is_top))

    return found


def get_spec_name(spec: str) -> str:
    """Return "numpy" for "numpy >=1.25,<3"."""
    return re.split(r"[ =<>!~\[]", spec)[0]


def _read_list(context: TargetContext, package: Package, key: str) -> list[str]:
    match = re.search(_JSON_LIST.format(key=key), context.tree.text(package.listing) or "")
    if match is None:
        return []

    try:
        return [str(item) for item in json.loads(f"[{match.group(1)}]")]
    except ValueError as error:
        raise Unreadable(package.listing, f"its `{key}` is not valid JSON: {error}") from None
