"""When an Open MPI that misses its own files fails the run."""

from dataclasses import replace

from envcheck.core.facts.mpi import Launcher, Misplacement, Mpi, MpiLibrary
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Outcome
from tests.support.rules import assert_complains, assert_quiet, findings_of, matrix_of

PREFIX = "/opt/hpcx/ompi"
MPIRUN = 'commands = ["mpirun"]'
LAUNCHER = Launcher("mpirun", f"{PREFIX}/bin/mpirun", family="openmpi", prefix=PREFIX)
MOVED = Misplacement(
    built_for="/build/ompi",
    searched="/build/ompi/lib/openmpi",
    components=f"{PREFIX}/lib/openmpi",
    stops_ranks=True,
    repair={"OPAL_PREFIX": PREFIX},
)


def judge(matrix, misplacement, launcher=LAUNCHER):
    library = MpiLibrary(
        path=f"{PREFIX}/lib/libmpi.so.40",
        implementation="openmpi",
        family="openmpi",
        prefix=PREFIX,
        default=True,
        misplacement=misplacement,
    )
    facts = Facts(mpi=Mpi(libraries=(library,), launchers=(launcher,)))
    return findings_of(["mpi-prefix"], facts, matrix_of(matrix))


def test_a_moved_installation_fails_if_the_job_uses_it():
    found = assert_complains("mpi-prefix", judge(MPIRUN, MOVED))
    assert (found.outcome, found.fix) == (Outcome.FAIL, f"Set OPAL_PREFIX={PREFIX}.")

    assert assert_complains("mpi-prefix", judge("", MOVED)).outcome is Outcome.WARN
    assert_quiet("mpi-prefix", judge(MPIRUN, None))


def test_a_launcher_that_sets_the_prefix_puts_it_right():
    assert_quiet("mpi-prefix", judge(MPIRUN, MOVED, replace(LAUNCHER, sets_prefix=True)))


def test_a_lost_prterun_matters_only_to_mpirun():
    lost = replace(MOVED, components="", stops_ranks=False, prterun=f"{PREFIX}/bin/prterun")

    assert assert_complains("mpi-prefix", judge(MPIRUN, lost)).outcome is Outcome.FAIL
    assert_quiet("mpi-prefix", judge('commands = ["srun"]', lost))
