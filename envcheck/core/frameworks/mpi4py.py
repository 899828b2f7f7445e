"""mpi4py.

Source: the wheel of mpi4py 4.1. Read on 2026-12-25.
"""

from __future__ import annotations

import posixpath
import re
from typing import TYPE_CHECKING, ClassVar, Mapping

from envcheck.core.frameworks.base import Framework

if TYPE_CHECKING:
    from envcheck.core.frameworks.protocols import ImportSimulation


_LIBRARY_NAMES = ("libmpi.so", "libmpi.so.12", "libmpi.so.40")


class Mpi4py(Framework):
    module = "mpi4py.MPI"  # `import mpi4py` passes with no MPI at all
    title = "mpi4py"
    script_launchers: ClassVar[Mapping[str, str]] = {"mpi4py": "m"}
    distributions = ("mpi4py",)

    alternatives = "MPI."
    variables = r"MPI4PY_\w+"
    # MPI_Init outside a launcher says little about the job, and aborts on many login nodes.
    probe_env: ClassVar[Mapping[str, str]] = {"MPI4PY_RC_INITIALIZE": "0"}

    uses_gpu = False
    starts_mpi = True

    def prepare_import(self, simulation: ImportSimulation) -> None:
        """Follow `_mpiabi.py`.

        A wheel holds one extension for each kind of MPI, and opens libmpi to learn which.
        """
        plain = simulation.find_module(self.module)
        if plain is not None:
            if plain.endswith(".so"):
                simulation.open_extension(plain)
            return

        paths = simulation.usable_extensions("MPI.*.*.so")
        by_abi = {path.rpartition("/MPI.")[2].partition(".")[0]: path for path in paths}
        if not by_abi:
            return

        abi = _stated_abi(simulation.env) or _detect_abi(simulation)
        if abi in by_abi:
            simulation.open_extension(by_abi[abi], is_imported_by_name=False)
        elif abi:
            simulation.fail_unbuilt(f"{simulation.directory}/MPI.{abi}.so")


def _stated_abi(env: Mapping[str, str]) -> str:
    abi = re.sub("[ _-]", "", env.get("MPI4PY_MPIABI", "")).lower()
    return abi.replace("impi", "mpich")


def _detect_abi(simulation: ImportSimulation) -> str:
    """Return the ABI of the MPI that is already in the process, or else of the one it opens."""
    preloaded = (
        binary
        for binary in simulation.loaded(only_global=True)
        if binary.defines("MPI_Get_version")
    )
    library = next(preloaded, None)

    if library is None:
        name = _choose_library(simulation)
        library = simulation.open(name, via="package" if "/" in name else None, blame_package=True)
    if library is None:
        return ""

    return "openmpi" if library.defines("ompi_mpi_comm_self") else "mpich"


def _choose_library(simulation: ImportSimulation) -> str:
    """Return the first candidate that loads.

    If none does, the one to explain is one that is there.
    """
    stated = simulation.env.get("MPI4PY_LIBMPI")
    if stated:
        places = stated.split(":")
    else:
        places = [f"{prefix}/lib" for prefix in simulation.prefixes if prefix != "/usr"]
        places.append("")  # the loader's own search

    candidates = []
    for place in places:
        if not place or simulation.tree.is_directory(place):
            candidates += [posixpath.join(place, name) for name in _LIBRARY_NAMES]
        else:
            candidates.append(place)

    loading = next(filter(simulation.would_load, candidates), None)
    return loading or next(filter(simulation.finds, candidates), stated or "libmpi.so")
