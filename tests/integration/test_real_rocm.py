"""Debian 13's rocBLAS and RCCL, which unpack to 2.5 GB."""

import pytest

from tests.support import rocm
from tests.support.roots import Root

pytestmark = pytest.mark.integration
MATRIX = 'commands = ["train"]\nrequire = { rocm = "5.7.1", rocblas = "2.47.0", rccl = "2.13.4" }\n'


def judge(root, gpu):
    """What these packages depend on is left out, so only the rules for ROCm are heard."""
    verdict = root.judge(f'{MATRIX}hosts.amd = {{ gpu = "{gpu}" }}')
    assert [found for found in verdict.complaints if found.rule == "component-version"] == []
    return verdict


def test_debians_rocblas_and_rccl(tmp_path):
    root = Root(tmp_path, "trixie")
    rocm.install(root, rocm.debs("trixie", "libamdhip64-5", "librocblas0", "librccl1"))
    root.program(
        "/usr/bin/train",
        needs={"librocblas.so.0": ["rocblas_sgemm"], "librccl.so.1": ["ncclAllReduce"]},
    )
    verdict = judge(root, "MI250X")
    verdict.has("pass", "gfx-target", "train", "2 libraries")
    (files,) = verdict.facts.rocm.tensile
    (code,) = [each.code for each in verdict.facts.device.libraries if each.path == files.library]
    assert files.folder == "/usr/lib/x86_64-linux-gnu/rocblas/2.47.0/library"
    assert set(files.targets) == {each.target for each in code}
    judge(root, "MI300X").has(
        "fail", "gfx-target", "train", "librocblas.so.0.1 and librccl.so.1.0", files.folder
    )
    judge(root, "RX 6700").has("pass", "gfx-target", "train", "gfx1031")
    judge(root, "gfx1103").has("fail", "gfx-target", "train", "gfx1103")
    root.env["ROCBLAS_TENSILE_LIBPATH"] = "/opt/rocm/lib/rocblas/library"
    judge(root, "MI250X").has("fail", "gfx-target", "train", "Unset ROCBLAS_TENSILE_LIBPATH")
