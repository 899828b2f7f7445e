"""Stand-ins for a node's /dev, /sys and /proc."""

from dataclasses import replace

import pytest

from envcheck.core.facts.node import Limits
from envcheck.core.health import machine
from tests.support.files import Files

MIB = 1 << 20
ROOMY = Limits(shm=8192 * MIB)
KFD = "/sys/class/kfd/kfd/topology/nodes"


class Machine(Files):
    def port(self, device, state="4: ACTIVE", physical="5: LinkUp", layer="InfiniBand"):
        values = {
            "state": state,
            "phys_state": physical,
            "link_layer": layer,
            "rate": "400 Gb/sec (4X NDR)",
        }
        for name, value in values.items():
            self.write(f"/sys/class/infiniband/{device}/ports/1/{name}", value + "\n")
        self.write("/dev/infiniband/uverbs0")

    def gpus(self, count):
        for name in ("ctl", "-uvm", *range(count)):
            self.write(f"/dev/nvidia{name}")

    def read(self, **changes):
        return replace(
            machine.read_machine(str(self.folder), opens=True), **{"limits": ROOMY, **changes}
        )


@pytest.fixture
def host(tmp_path):
    made = Machine(tmp_path / "host", "/")
    made.write("/sys/class/net/lo/operstate", "unknown")
    return made
