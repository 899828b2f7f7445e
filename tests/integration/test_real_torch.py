"""PyPI's CUDA build of torch and torchvision, in a real image."""

import json

import pytest

from envcheck.core.version import version_numbers
from tests.support.command import envcheck
from tests.support.images import run
from tests.support.real_wheels import installed
from tests.support.roots import SITES

pytestmark = pytest.mark.integration
ASK_TORCH = (
    "import json, torch; print(json.dumps("
    "[torch.version.cuda, torch.backends.cudnn.version(), torch.cuda.nccl.version()]))"
)


@pytest.fixture(scope="module")
def image(images):
    return images.derive("bookworm", {SITES["bookworm"]: installed("torch", "torchvision")})


@pytest.mark.parametrize("tier", ["exec", "static"])
def test_it_passes_without_a_warning_and_agrees_with_torch(image, tmp_path, tier):
    done = envcheck(
        "validate", image, "--strict", "--tier", tier, "--json", tmp_path / "report.json"
    )
    assert done.returncode == 0, done.stdout
    report = json.loads((tmp_path / "report.json").read_text())
    passed = {
        found["subject"]
        for found in report["findings"]
        if (found["rule"], found["outcome"]) == ("python-import", "pass")
    }
    assert {"torch", "torchvision"} <= passed
    components = report["targets"][0]["facts"]["components"]

    def loaded(name):
        (version,) = [
            copy["version"] for copy in components[name]["installations"] if copy["loaded_by"]
        ]
        return version_numbers(version)

    cuda, cudnn, nccl = json.loads(
        run("docker", "run", "--rm", "--network=none", image, "python3", "-c", ASK_TORCH)
    )
    assert loaded("cuda")[:2] == version_numbers(cuda)
    assert loaded("cudnn") == (cudnn // 10000, cudnn // 100 % 100, cudnn % 100)
    assert loaded("nccl") == tuple(nccl[:3])


def test_each_host_has_its_own_verdict(image, tmp_path):
    hosts = ("gpu=V100", "driver=535.104.05", "gpu=H100,driver=580")
    done = envcheck(
        "validate",
        image,
        "--tier=static",
        *(f"--host={host}" for host in hosts),
        "--json",
        tmp_path / "r.json",
    )
    assert done.returncode == 1
    report = json.loads((tmp_path / "r.json").read_text())
    complaints = {
        (f["host"], f["rule"], f["outcome"])
        for f in report["findings"]
        if f["outcome"] not in ("pass", "skip")
    }
    assert complaints == {(hosts[0], "gpu-arch", "fail"), (hosts[1], "driver-version", "fail")}
    assert report["targets"][0]["hosts"] == dict(zip(hosts, ("fail", "fail", "pass"), strict=True))
