"""UCX's lists of transports, and Open MPI's parameter files."""

import random

import pytest

from envcheck.core.formats import mpi_settings
from envcheck.core.subjects.mpi.data import UCX_ALIASES


@pytest.mark.parametrize(
    ("value", "admitted"),
    [
        ("all", True),
        ("rc,cuda", True),
        ("\\cuda_copy", True),
        ("^gdr_copy", True),
        ("^cuda", False),
        ("^ib,cuda_copy", False),
        ("\\cuda", False),
        ("cuda:aux", False),
        ("sm,cuda_ipc", False),
    ],
)
def test_transport_lists(value, admitted):
    assert mpi_settings.ucx_list_allows(value, "cuda_copy", UCX_ALIASES) is admitted


def test_parameter_files():
    text = "# a = 1\n// b = 1\n/* c = 1\nd = 1 */\n e=1 \ne = ^x,y\n--mca f 0\n-x g=1\nh =\n"
    assert mpi_settings.mca_parameters(text) == {"e": "^x,y", "f": "0", "h": ""}
    text = "UCX_A=1 ; why\n[Grace]\nCPU model=Grace\nUCX_A=2\n[All]\nUCX_B = 3\n#UCX_C=4\n"
    assert mpi_settings.ucx_parameters(text) == {"UCX_A": "1", "UCX_B": "3"}


def test_damage_raises_nothing_and_spares_the_lines_before_it():
    chance = random.Random(5)
    pieces = [*"=#^,;[]\"'\\\n\0 \t1²", "/*", "*/", "--mca ", "-x ", "word"]
    for _ in range(500):
        damage = "".join(chance.choices(pieces, k=chance.randrange(20)))
        assert mpi_settings.mca_parameters(f"kept = 1\n{damage}")["kept"] == "1"
        assert mpi_settings.ucx_parameters(f"UCX_KEPT=1\n{damage}")["UCX_KEPT"] == "1"
        assert mpi_settings.mca_boolean(damage) in (True, False, None)
        assert mpi_settings.ucx_list_allows(f"cuda,{damage}", "cuda_copy", UCX_ALIASES)
