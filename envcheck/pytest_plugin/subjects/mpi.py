"""The fixture and the marker `mpi`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pytest

from envcheck.pytest_plugin.subjects.base import Installed, Subject, find_or_skip

if TYPE_CHECKING:
    from envcheck.core.facts.target import Facts

SUBJECT = Subject(
    marker="mpi",
    title="MPI, and the UCX and hwloc beneath it",
    names=(
        *("mpi*", "*mpi", "*mpich", "mvapich", "ompi_*", "libmpi*"),
        *("ucx", "ucx_*", "libuc[mpst].so*", "hwloc", "libhwloc*"),
    ),
    rules=("mpi-*", "ucx-*", "hwloc-*", "cray-gtl"),
)


@dataclass(frozen=True)
class Mpi(Installed):
    """The MPI that the job uses. Its `name` is the implementation, such as openmpi."""

    facts: Facts = field(repr=False)

    @property
    def gpu_aware(self) -> bool:
        """Whether it takes buffers in GPU memory. It fails the test if that cannot be told."""
        from envcheck.core.findings import Outcome, worst
        from envcheck.matrix import Matrix
        from envcheck.model.case import Case
        from envcheck.report.text import format_finding
        from envcheck.rules.evaluation import start_evaluation
        from envcheck.rules.mpi.gpu import mpi_gpu_aware

        asked = self.facts.asked
        matrix = Matrix(
            mpi={"gpu_aware": True},
            imports=asked.imports if asked else (),
            commands=asked.commands if asked else (),
        )
        findings = start_evaluation(Case(self.facts, matrix)).findings_of(mpi_gpu_aware)
        if not findings:  # a setting keeps MPI from starting at all
            return False

        verdict = worst(findings)
        if verdict.outcome is Outcome.UNKNOWN:
            pytest.fail(format_finding(verdict), pytrace=False)
        return verdict.outcome is not Outcome.FAIL


@pytest.fixture(scope="session")
def mpi(envcheck_facts: Facts) -> Mpi:
    """The MPI that the job uses. It skips the test if there is none."""
    installed = find_or_skip(envcheck_facts, "mpi")

    library = envcheck_facts.mpi.library(installed.path) if envcheck_facts.mpi else None
    name = library.implementation if library else ""
    return Mpi(
        name=name or "mpi", version=installed.version, path=installed.path, facts=envcheck_facts
    )
