"""Several targets in one run."""

import signal
import subprocess
import threading

import pytest

from envcheck.errors import UsageError
from envcheck.run import pool
from envcheck.targets.base import ignore_progress
from tests.support import fleet
from tests.support.side_by_side import OWN_TESTS


def test_an_error_in_one_job_ends_the_processes_of_the_others():
    started = threading.Event()
    statuses = []

    def work(index, progress):
        if index:
            started.wait(60)
            raise UsageError("bad")
        with subprocess.Popen(["sleep", "600"]) as process:
            started.set()
        statuses.append(process.returncode)

    with pytest.raises(UsageError):
        pool.run_in_parallel([pool.PoolTask("a", 1), pool.PoolTask("b", 1)], work, ignore_progress)
    assert statuses == [-signal.SIGTERM]


@pytest.mark.integration
def test_saved_facts_reach_the_workers_and_commands_are_skipped(pytester):
    path = fleet.as_one_file(
        pytester.path / "c.json", {1: fleet.node(1), 2: fleet.node(2, driver="550.90")}
    )
    pytester.makepyfile(OWN_TESTS)
    result = pytester.runpytest_subprocess(
        f"--envcheck={path}", "-n1", "-k", "test_facts or test_command or differs"
    )
    result.assert_outcomes(passed=2 + 1, skipped=2)
    result.stdout.fnmatch_lines(
        ["WARN node-differs  driver  (slurm://gpu)", "n2 has driver 550.90*"]
    )
