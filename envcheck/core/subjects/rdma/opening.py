"""dlopen as C code uses it: several names in turn, where a failure leaves nothing behind."""

from __future__ import annotations

from typing import Iterable, NamedTuple

from envcheck.core.facts.rdma import Attempt
from envcheck.core.formats.sonames import stem
from envcheck.core.loader.process import Mapped
from envcheck.core.loader.simulation import LoadSimulation


class Opened(NamedTuple):
    attempts: tuple[Attempt, ...]
    replay: LoadSimulation  # the process afterwards
    library: Mapped | None


def open_first(replay: LoadSimulation, names: Iterable[str], caller: Mapped | None) -> Opened:
    attempts = []
    for name in dict.fromkeys(filter(None, names)):
        trial = replay.fork()
        trial.open(name, caller=caller)
        library = trial.process.by_name.get(name)
        refused = next(
            (problem.provider for problem in trial.problems if problem.name == name), None
        )
        attempts.append(
            Attempt(name, library.library.copy if library else refused, tuple(trial.problems))
        )
        if library and not trial.problems:
            return Opened(tuple(attempts), trial, library)
    return Opened(tuple(attempts), replay, None)


def named(libraries: Iterable[Mapped], name: str) -> Mapped | None:
    """The first whose soname, or else file name, has this stem."""
    return next(
        (each for each in libraries if stem(each.binary.elf.soname or each.binary.path) == name),
        None,
    )
