"""Sandboxes and SIF files.

Those made without Apptainer are held to the real ones in tests/integration.
"""

import os
import shutil
import struct
import uuid

import pytest

from envcheck.run.options import Options
from envcheck.run.pipeline import validate
from tests.support.images import run
from tests.support.needs import need_tool
from tests.support.roots import Verdict

ENV = "/.singularity.d/env"
HOST = ["runtime=apptainer"]
ALONE = "export PYTHONNOUSERSITE=1\n"
DATA = 32768  # where the first object of a SIF file starts


def sandbox(root, environment=ALONE):
    root.write(f"{ENV}/90-environment.sh", environment)
    root.write(
        f"{ENV}/99-base.sh",
        'export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/.singularity.d/libs"',
    )
    return root


def sif(
    folder,
    path,
    *options,
    system=1,
    role=2,
    kind=0x4004,
    machine=b"02",
    overlay=False,
    identity=None,
):
    """`options` go to mksquashfs. The rest are the fields of the root partition's descriptor."""
    squashfs = path.with_suffix(".squashfs")
    run(
        need_tool("mksquashfs", "squashfs-tools"), folder, squashfs, "-noappend", "-quiet", *options
    )
    size = squashfs.stat().st_size
    rows = [(kind, system, role), *([(0x4004, 2, 4)] * overlay)]
    table = b"".join(
        struct.pack("<i?I8xqq168xii3s373x", row[0], True, number, DATA, size, *row[1:], machine)
        for number, row in enumerate(rows, 1)
    )
    start = (
        b"#!/usr/bin/env run-singularity\n",
        b"SIF_MAGIC",
        b"01",
        machine,
        identity or uuid.uuid4().bytes,
    )
    header = struct.pack(
        "<32s10s3s3s16s16x6q", *start, 48 - len(rows), 48, 4096, 48 * 585, DATA, size
    )
    with path.open("wb") as file, squashfs.open("rb") as data:
        file.write((header.ljust(4096, b"\0") + table).ljust(DATA, b"\0"))
        shutil.copyfileobj(data, file)
    squashfs.unlink()
    return path


def without_apptainer(monkeypatch):
    names = ("apptainer", "singularity")
    folders = os.environ["PATH"].split(":")
    kept = [
        folder for folder in folders if not any(shutil.which(name, path=folder) for name in names)
    ]
    monkeypatch.setenv("PATH", ":".join(kept))


def judge(target, folder, matrix="", **options):
    path = folder / "matrix.toml"
    path.write_text(f"schema = 1\n{matrix}")
    options = Options(matrix=[str(path)], **options)
    return Verdict(validate([str(target)], options, options.load_matrix(), lambda step: None))


def said(verdict):
    """The findings, less what only tells the targets apart."""
    return [
        (f.rule, f.subject, f.outcome, f.message, f.evidence, f.fix)
        for f in verdict.report.ordered_findings()
    ]


@pytest.fixture(autouse=True)
def no_apptainer(monkeypatch):
    without_apptainer(monkeypatch)
