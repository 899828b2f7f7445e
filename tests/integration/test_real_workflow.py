"""`init`, `validate` and `diff` on PyPI's torch, before and after a real NCCL 2.14 shadows its own."""

import json

import pytest

from tests.integration.test_real_torch import installed
from tests.lab.images import run
from tests.test_main_job import envcheck

pytestmark = pytest.mark.integration


def test_the_gate_passes_then_fails_and_diff_shows_why(root, tmp_path):
    run("cp", "-al", f"{installed('torch', 'torchvision')}/.", root.at(""))
    good, matrix = tmp_path / "good.json", tmp_path / "envcheck.toml"
    started = envcheck("init", root.folder, "--json", good)
    matrix.write_text(started.stdout)
    print(started.stdout)
    assert started.returncode == envcheck("validate", root.folder, "--matrix", matrix).returncode == 0

    old = installed("nvidia-nccl-cu11==2.14.3")
    root.fresh("/opt/old/libnccl.so.2").hardlink_to(next(old.rglob("libnccl.so.2")))
    swapped = ("--env", "LD_PRELOAD=/opt/old/libnccl.so.2")
    judged = envcheck("validate", root.folder, *swapped, "--matrix", matrix, "--json", tmp_path / "bad.json")
    assert (judged.returncode, "FAIL component-version  nccl" in judged.stdout) == (1, True)
    compared = envcheck("diff", good, tmp_path / "bad.json", "--json", tmp_path / "diff.json")
    print(compared.stdout)
    first = json.loads((tmp_path / "diff.json").read_text())["changes"][0]
    assert (compared.returncode, first["subject"], first["after"]) == (1, "nccl", "2.14.3")
