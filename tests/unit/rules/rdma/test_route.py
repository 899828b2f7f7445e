"""NCCL's and the fabrics' settings, as their owners read them."""

import random

from envcheck.core.subjects.rdma.nccl import parse_nccl_conf
from envcheck.core.subjects.rdma.releases import parse_ofed_release
from envcheck.core.subjects.rdma.verbs import parse_driver_file
from envcheck.rules.rdma.settings import is_nonzero, is_provider_allowed
from tests.support import rdma


def test_settings_are_read_as_their_owners_read_them():
    assert [is_nonzero(v) for v in ("1", " 2", "0x1", "01", "0", "", "true", "0x0")] == [
        True
    ] * 4 + [False] * 4
    values = ("", "efa", "shm,EFA", "^tcp", "tcp", "^efa,tcp")
    assert [is_provider_allowed(value, "efa") for value in values] == [True] * 4 + [False] * 2
    assert parse_nccl_conf("A=1\n#B=2\nA=3\nC = 4") == {"A": "1", "#B": "2", "C ": " 4"}
    installed = 'if [ "$1" == "-s" ]; then echo MLNX_OFED_LINUX-5.9-0.5.6.0:; exit; fi\n'
    assert (
        parse_ofed_release(f"# MLNX_OFED_LINUX-4.0\nOFED-internal-5.9-0.5.6:\n{installed}")
        == "5.9-0.5.6.0"
    )


def test_damaged_text_yields_only_what_it_holds():
    chance = random.Random(7)
    whole = (
        rdma.OFED_INFO.format(name="MLNX_OFED_LINUX", version="24.10-1.1.4.0")
        + "driver mlx5\nNCCL_NET=IB\n"
    )
    for _ in range(500):
        text = "".join(
            chance.choice("\0\n= -.9\udcff") if chance.random() < 0.05 else letter
            for letter in whole
        )
        assert (parse_ofed_release(text) or "") in text
        assert all(name in text for name in parse_driver_file(text))
        assert all(f"{name}={value}" in text for name, value in parse_nccl_conf(text).items())
