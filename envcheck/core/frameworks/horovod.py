"""Horovod, which has one module for each framework that it was built with.

Source: conda-forge's Horovod 0.28. Read on 2026-12-25.
"""

from __future__ import annotations

import contextlib
import importlib
import json
from typing import TYPE_CHECKING, ClassVar, Mapping, Sequence

from envcheck.core.compat import Literal
from envcheck.core.facts.builds import Build
from envcheck.core.frameworks.base import Framework, RankLauncher

if TYPE_CHECKING:
    from envcheck.core.filesystem import FileSystem
    from envcheck.core.frameworks.protocols import Rank


_REINSTALL = "pip install --no-cache-dir --force-reinstall --no-deps horovod"
# The key of each framework in metadata.json
_STAMPS = {
    "torch": "pytorch",
    "tensorflow": "tensorflow",
}


class Horovodrun(RankLauncher):
    name = "horovodrun"
    modules = ("horovod.runner", "horovod.run")
    ssh_options = ("-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null")
    # With gloo, it repeats every variable on its ranks' command lines (horovod/runner/gloo_run.py).
    own_variables = r"HOROVOD_\w+"

    def arguments(self, hosts: Sequence[tuple[str, int]], ssh_port: int | None = None) -> list[str]:
        slots = ",".join(f"{host}:{ranks}" for host, ranks in hosts)
        arguments = ["-np", str(sum(ranks for _, ranks in hosts)), "-H", slots]

        if ssh_port:
            arguments += ["-p", str(ssh_port)]
        return [*arguments, "--disable-cache"]


class Horovod(Framework):
    title = "Horovod"
    distributions = ("horovod",)
    programs = ("horovodrun",)
    launcher = "horovodrun"
    command_launchers: ClassVar[Mapping[str, tuple[str, str]]] = {
        "horovodrun": (
            "verbose gloo mpi jsrun autotune disable-cache",
            "np num-proc H hosts hostfile p ssh-port start-timeout network-interface",
        )
    }

    questions = tuple(
        (f"{name}_built", f"int(module.{name}_built())") for name in ("nccl", "cuda", "rocm", "mpi")
    )

    rank_launcher = Horovodrun()

    job_variables = (
        r"HOROVOD_(TIMELINE|AUTOTUNE|GLOO|ELASTIC|CONTROLLER|HOSTNAME"
        r"|(LOCAL_|CROSS_)?(RANK|SIZE))\w*"
    )
    same_on_every_node = True
    is_communication_layer = True

    def __init__(self, framework: str) -> None:
        extension = f"{framework}/mpi_lib*.so"

        self.module = f"horovod.{framework}"
        self.only_with = extension
        self.imports_first = (framework,)
        self.import_files = (extension,)
        self.conditional_imports = (f"{self.module}.functions",)

    def read_build(self, tree: FileSystem, directory: str) -> Build:
        path = f"{directory}/metadata.json"

        stamps = {}
        with contextlib.suppress(ValueError, AttributeError, RecursionError):
            stated = json.loads(tree.text(path) or "{}")
            stamps = {name: str(stated[key]) for name, key in _STAMPS.items() if stated.get(key)}

        return Build("horovod", None, evidence=(path,), stamps=stamps)

    def rebuild_command(self, feature: Literal["NCCL", "MPI"], for_gpu: bool) -> str:
        setting = f"HOROVOD_GPU_OPERATIONS={feature}" if for_gpu else f"HOROVOD_WITH_{feature}=1"
        return f"{setting} {_REINSTALL}"


def run_rank(rank: Rank) -> None:
    name = rank.request["module"]

    rank.say(step=f"import {name}")
    framework = importlib.import_module(name.partition(".")[2])
    hvd = importlib.import_module(name)

    rank.say(step="hvd.init")
    hvd.init()

    rank.say(step="hvd.allreduce", rank=hvd.rank(), size=hvd.size())
    values = rank.values(hvd.rank())
    as_sum = {"op": hvd.Sum} if hasattr(hvd, "Sum") else {"average": False}

    if name == "horovod.torch":
        result = hvd.allreduce(framework.tensor(values), **as_sum)
    else:
        result = hvd.allreduce(framework.constant(values), **as_sum)
        result = (
            result.numpy()
            if hasattr(result, "numpy")
            else framework.compat.v1.Session().run(result)
        )

    rank.finish(result.tolist())
    hvd.shutdown()
