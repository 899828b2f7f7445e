"""The facts of many nodes: a real root's, with the records of GPUs and ports put in by code."""

import json
from dataclasses import replace
from pathlib import Path

from envcheck.core.facts.kernels import Driver as Tried
from envcheck.core.facts.kernels import GpuRun, Kernels
from envcheck.core.facts.loading import Copy
from envcheck.core.facts.node import Driver, Gpu, Limits, Node, Port
from envcheck.core.facts.nvidia import DriverFile, DriverSearch, Nvidia
from envcheck.core.facts.python import Distribution
from envcheck.core.facts.target import Facts, Measurement
from envcheck.core.records import decode
from envcheck.model.report import InspectedTarget

STORED = Path(__file__).parent.parent / "stored" / "report-1.json"
BASE = decode(Facts, json.loads(STORED.read_text())["targets"][0]["facts"])


def node(
    number,
    *,
    driver="550.54.15",
    model="NVIDIA H100 80GB HBM3",
    gpus=8,
    rates=(400, 400),
    ecc=0,
    packages=None,
):
    """Its host name, UUIDs and figures are its own."""
    cards = tuple(
        Gpu(
            index,
            model,
            f"GPU-{number:08x}-{index:04x}",
            f"0000:{index:02x}:00.0",
            80 << 30,
            ecc * (index == 0),
        )
        for index in range(gpus)
    )
    ports = tuple(
        Port(f"mlx5_{index}", 1, "infiniband", "ACTIVE", "LinkUp", rate)
        for index, rate in enumerate(rates)
    )
    runs = tuple(GpuRun(card.index, model, "sm_90", card.bus) for card in cards)
    added = tuple(
        Distribution(name, version, f"/site/{name}") for name, version in (packages or {}).items()
    )
    copies = (
        Measurement("copy-to-device", 50 + number / 1000, "GB/s", f"cuda:{card.index}")
        for card in cards
    )
    library = DriverFile(Copy("/usr/lib/libcuda.so.1", "cache"), "driver", driver, cached=True)
    return replace(
        BASE,
        tier="gpu",
        system=replace(BASE.system, kind="node", hostname=f"n{number}.cluster.example"),
        python=replace(BASE.python, distributions=BASE.python.distributions + added),
        nvidia=Nvidia((DriverSearch("libcuda.so.1", "", (library,)),), None, driver, (model,))
        if gpus
        else Nvidia(),
        node=Node(
            (
                Driver("cuda", "NVML", "answered", version=driver, cuda="12.4", gpus=cards)
                if gpus
                else Driver(),
            ),
            driver if gpus else "",
            live=True,
            ports=ports,
            gpudirect="nvidia_peermem",
            limits=Limits(shm=64 << 30),
        ),
        kernels=Kernels((Tried("cuda", "/usr/lib/libcuda.so.1", gpus=runs),)),
        figures=(*copies, Measurement("speed", 40 + number / 1000)),
    )


def as_one_file(path, nodes, group="slurm://gpu"):
    """`nodes` gives the facts by number, or None for a node that was down."""
    targets = [
        InspectedTarget(
            f"slurm://n{n}",
            None,
            facts,
            group=group,
            error=None if facts else f"slurm://n{n}: n{n} is down",
        )
        for n, facts in nodes.items()
    ]
    _write(path, targets)
    return str(path)


def as_files(folder, nodes):
    for number, facts in nodes.items():
        _write(folder / f"n{number}.json", [InspectedTarget("node", None, facts)])
    return [str(folder / f"n{number}.json") for number in nodes]


def _write(path, targets):
    path.write_text(json.dumps({"schema": 1, "targets": [target.to_json() for target in targets]}))
