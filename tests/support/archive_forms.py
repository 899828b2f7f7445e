"""One image in every form that a target can take."""

import os
import random
import shutil
import threading
from dataclasses import replace
from types import SimpleNamespace

from tests.support import archives, device, stacks
from tests.support.archives import judge, tar
from tests.support.files import Files
from tests.support.images import base_tar, run
from tests.support.roots import SITES

NCCL = "/opt/conda/lib/libnccl.so.2"
ENV = {"PATH": "/usr/bin", "LD_LIBRARY_PATH": "/opt/app/lib:/opt/conda/lib"}
HISTORY = [
    "/bin/sh -c #(nop) ADD file:0123 in / ",
    "RUN |1 PIP_TOKEN=hunter2222 /bin/sh -c pip install torch==2.6.0 # buildkit",
    "ENV LD_LIBRARY_PATH=/opt/conda/lib",
    "RUN /bin/sh -c conda install -c https://me:hunter2222@conda.example nccl=2.14.3 # buildkit",
    "ENV LD_LIBRARY_PATH=/opt/app/lib:/opt/conda/lib",
    "/bin/sh -c rm /opt/conda/lib/libcudart.so.12",
]
HOSTS = ["gpu=H100,driver=550.54.15", "gpu=B200,driver=570.86.10"]


def build(folder, base_files):
    """Four layers, and the root that they add up to.

    The last layer removes a library that would do harm.
    """
    parts = [Files(folder / name, SITES["bookworm"]) for name in ("base", "torch", "conda")]
    parts[0].folder.mkdir()
    run(
        "tar",
        "-xf",
        base_tar("bookworm"),
        "-C",
        parts[0].folder,
        "--exclude=./dev/*",
        "--wildcards",
        *base_files,
    )
    kernels = (
        device.entry(target, payload=random.Random(1).randbytes(20_000))
        for target in ("sm_80", "sm_90")
    )
    stacks.torch(parts[1], device=device.section(".nv_fatbin", device.container(*kernels)))
    stacks.nccl(parts[2], NCCL, "2.14.3")
    for part in parts:
        shutil.copytree(part.folder, folder / "root", symlinks=True, dirs_exist_ok=True)
    parts[2].write("/opt/conda/lib/libcudart.so.12")
    return [
        *(tar({".": part.folder}) for part in parts),
        tar({"opt/conda/lib/.wh.libcudart.so.12": ""}),
    ]


def in_every_form(folder, base_files):
    layers, env = build(folder, base_files), [f"{name}={value}" for name, value in ENV.items()]
    with archives.in_docker(folder, layers, history=HISTORY, Env=env) as tag:
        forms = archives.real_forms(folder, tag)
        yield SimpleNamespace(
            tag=tag, root=folder / "root", forms=forms, verdict=judge(tag, hosts=HOSTS)
        )


def plain_findings(verdict):
    return [
        replace(
            found,
            target="",
            details=tuple(e for e in found.details if e.label not in ("layer", "set by")),
        )
        for found in verdict.report.findings
    ]


def piped(path, data):
    os.mkfifo(path)
    threading.Thread(target=path.write_bytes, args=[data], daemon=True).start()
    return path
