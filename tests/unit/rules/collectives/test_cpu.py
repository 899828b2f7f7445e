"""Whether an all-reduce that ran out of time is slow or hangs."""

import json

import pytest

from envcheck.core.facts.collectives import Run
from envcheck.core.subjects.collectives.results import read_run


@pytest.mark.parametrize(
    ("said", "was_at_work", "ended"),
    [
        ({"elapsed": 1}, False, "hang"),
        ({"elapsed": 9}, False, "slow"),
        ({"elapsed": 1}, True, "slow"),
        ({"elapsed": 9, "error": "no device"}, True, "hang"),
        ({"elapsed": 9, "size": 1}, True, "hang"),
        ({"elapsed": 9, "sum": 2}, True, "hang"),
    ],
)
def test_a_timeout_is_slow_only_while_the_ranks_move_and_show_no_fault(said, was_at_work, ended):
    answer = json.dumps({"id": "a", "step": "MPI_Init", **said})
    assert read_run(Run("mpi"), answer, None, 10, {}, was_at_work).ended == ended
