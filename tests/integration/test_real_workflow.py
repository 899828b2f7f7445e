"""`init`, `validate` and `diff` on PyPI's torch, before and after NCCL 2.14 shadows its own."""

import json

import pytest

from tests.support.command import envcheck
from tests.support.images import run
from tests.support.needs import need
from tests.support.real_wheels import installed

pytestmark = pytest.mark.integration


def test_the_gate_passes_then_fails_and_diff_shows_why(root, tmp_path):
    site = installed("torch", "torchvision")
    need(
        site.stat().st_dev == tmp_path.stat().st_dev,
        "needs the test cache on the file system of pytest's folders",
    )
    run("cp", "-al", f"{site}/.", root.at(""))
    good, matrix = tmp_path / "good.json", tmp_path / "envcheck.toml"
    started = envcheck("init", root.folder, "--json", good)
    matrix.write_text(started.stdout)
    assert (
        started.returncode == envcheck("validate", root.folder, "--matrix", matrix).returncode == 0
    )

    old = installed("nvidia-nccl-cu11==2.14.3")
    root.fresh("/opt/old/libnccl.so.2").hardlink_to(next(old.rglob("libnccl.so.2")))
    swapped = ("--env", "LD_PRELOAD=/opt/old/libnccl.so.2")
    judged = envcheck(
        "validate", root.folder, *swapped, "--matrix", matrix, "--json", tmp_path / "bad.json"
    )
    assert (judged.returncode, "FAIL component-version  nccl" in judged.stdout) == (1, True)
    compared = envcheck("diff", good, tmp_path / "bad.json", "--json", tmp_path / "diff.json")
    first = json.loads((tmp_path / "diff.json").read_text())["changes"][0]
    assert (compared.returncode, first["subject"], "2.14.3" in first["after"]) == (1, "nccl", True)


def test_an_entrypoint_is_left_out_on_both_sides_if_one_is_static(images, tmp_path):
    start = {"/start": '#!/bin/sh\nexport LD_LIBRARY_PATH=/opt/x\nexec "$@"\n'}
    old, new = (
        images.derive("bookworm", start, entrypoint=["/start"], env={"NCCL_DEBUG": each})
        for each in "AB"
    )
    saved, result = tmp_path / "old.json", tmp_path / "diff.json"
    assert envcheck("inspect", old, "--tier", "static", "--json", saved).returncode == 0
    for before, tier in ((saved, "static"), (old, "exec")):
        assert envcheck("diff", before, new, "--json", result).returncode == 0
        data = json.loads(result.read_text())
        assert ([each["subject"] for each in data["changes"]], data["after"]["tier"]) == (
            ["NCCL_DEBUG"],
            tier,
        )
        assert data["not_compared"] == []
