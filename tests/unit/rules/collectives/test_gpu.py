"""The log of each release of NCCL."""

import pytest

from envcheck.core.subjects.collectives.results import read_nccl_network, read_nccl_transports


@pytest.mark.parametrize(
    ("lines", "chosen", "used"),
    [
        (
            [
                "NET/IB : Using [0]mlx5_0:1/IB ; OOB lo:127.0.0.1<0>",
                "Ring 00 : 0[0] -> 1[1] via P2P/IPC",
            ],
            "IB",
            ["P2P"],
        ),
        (["NET/IB : No device found.", "NET/Socket : Using [0]lo:127.0.0.1<0>"], "Socket", []),
        (
            ["Using network IB", "Channel 00 : 0[1a0] -> 1[1b0] via direct shared memory"],
            "IB",
            ["SHM"],
        ),
        (
            ["Using network AWS Libfabric", "Channel 00 : 0[0] -> 1[1] via SHM/direct/direct"],
            "AWS Libfabric",
            ["SHM"],
        ),
        (["Channel 01/0 : 0[0] -> 1[1] [send] via NET/Socket/0"], "", ["NET/Socket"]),
    ],
)
def test_the_log_of_each_release(lines, chosen, used):
    log = "".join(f"node:1:1 [0] NCCL INFO {text}\n" for text in lines)
    assert (read_nccl_network(log), list(read_nccl_transports(log))) == (chosen, used)
