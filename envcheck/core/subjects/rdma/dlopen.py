"""Simulates dlopen as C code uses it: several names in turn, where a failure leaves nothing."""

from __future__ import annotations

from typing import Iterable, NamedTuple

from envcheck.core.facts.loading import Copy
from envcheck.core.facts.rdma import Attempt
from envcheck.core.formats.sonames import stem
from envcheck.core.loader.process import MappedFile
from envcheck.core.loader.simulation import LoadSimulation


class OpenResult(NamedTuple):
    attempts: tuple[Attempt, ...]
    simulation: LoadSimulation  # the process afterwards
    library: MappedFile | None  # None if every attempt failed


def open_first(
    simulation: LoadSimulation, names: Iterable[str], caller: MappedFile | None
) -> OpenResult:
    """Try each name in a fork of the simulation, until one loads. Empty names are left out."""
    attempts = []

    for name in dict.fromkeys(filter(None, names)):
        fork = simulation.fork()
        fork.open(name, caller=caller)

        library = fork.process.by_name.get(name)
        copy = library.library.copy if library else _find_refused_copy(fork, name)
        attempts.append(Attempt(name, copy, tuple(fork.problems)))

        if library and not fork.problems:
            return OpenResult(tuple(attempts), fork, library)

    return OpenResult(tuple(attempts), simulation, library=None)


def find_by_stem(libraries: Iterable[MappedFile], name: str) -> MappedFile | None:
    """Return the first library whose soname, or else file name, has this stem."""
    for library in libraries:
        if stem(library.binary.elf.soname or library.binary.path) == name:
            return library
    return None


def _find_refused_copy(simulation: LoadSimulation, name: str) -> Copy | None:
    """Return the file that the loader found under a name and could not load, if any."""
    for problem in simulation.problems:
        if problem.name == name:
            return problem.provider
    return None
