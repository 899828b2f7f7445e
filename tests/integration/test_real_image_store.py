"""The gate on Docker's containerd image store.

Point DOCKER_HOST at Docker 28 or later with that store.
"""

import json
import urllib.request
import uuid
from pathlib import Path

import pytest

from envcheck.cli.main import main
from envcheck.core.plan import DOCKER_PATH
from tests.support import archives
from tests.support.images import base_tar, run
from tests.support.needs import need_docker, need_tool
from tests.support.registry import registry

pytestmark = pytest.mark.integration
MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json"
)


class Store:
    """Loads indexes into the engine, and reads back what reached a registry."""

    def __init__(self, address):
        self.repository = f"{address}/train-{uuid.uuid4().hex[:8]}"
        self.digests = {}

    def load(self, tag, *architectures):
        layout = archives.Layout()
        layers = [base_tar("busybox").read_bytes()]
        env = [f"PATH={DOCKER_PATH}", f"TAG={tag}"]
        manifests = [layout.image(layers, architecture=each, Env=env) for each in architectures]
        index = layout.index(*manifests)
        self.digests = {**dict(zip(architectures, manifests, strict=True)), "index": index}

        name = f"{self.repository}:{tag}"
        files = layout.holding({**index, "annotations": {"io.containerd.image.name": name}})
        run("docker", "load", "--input", archives.write(Path("image.tar"), files))
        return name

    def push(self, *arguments):
        return main(["push", *arguments, "--tier=static", "--json=report.json"])

    def arrived(self, tag):
        """Return the name in `digests` of what the registry has under the tag, or its manifest."""
        url = "http://" + self.repository.replace("/", "/v2/") + f"/manifests/{tag}"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        accepted = MANIFEST_TYPES + ", application/vnd.docker.distribution.manifest.v2+json"
        with opener.open(urllib.request.Request(url, headers={"Accept": accepted})) as answer:
            digest, manifest = answer.headers["Docker-Content-Digest"], json.load(answer)
        return next(
            (name for name, descriptor in self.digests.items() if descriptor["digest"] == digest),
            manifest,
        )


@pytest.fixture
def store(tmp_path, monkeypatch):
    need_docker()
    if "containerd" not in run("docker", "info", "--format={{.DriverStatus}}"):
        pytest.skip("this engine does not use the containerd image store")

    monkeypatch.chdir(tmp_path)
    with registry(tmp_path / "registry") as address:
        made = Store(address)
        yield made
    run(
        "docker",
        "rmi",
        "--force",
        *set(run("docker", "images", "--quiet", made.repository).split()),
    )


def test_an_index_of_one_platform_goes_out_whole_over_an_older_local_tag(store):
    older = store.load("latest", "amd64")
    older_id = store.digests["index"]["digest"]
    assert store.push(store.load("ci", "amd64"), "--to", older) == 0
    assert store.arrived("latest") == "index"
    assert run("docker", "image", "inspect", "--format={{.Id}}", older) == older_id


@pytest.mark.parametrize(
    ("options", "judged", "other"),
    [([], "amd64", "linux/arm64"), (["--platform=arm64"], "arm64", "linux/amd64")],
)
def test_only_the_judged_platform_goes_out_and_the_other_is_named(
    store, monkeypatch, options, judged, other
):
    monkeypatch.setenv("DOCKER_DEFAULT_PLATFORM", "linux/arm64")
    assert store.push(store.load("1", "amd64", "arm64"), *options) == 0
    assert store.arrived("1") == judged

    (target,) = json.loads(Path("report.json").read_text())["targets"]
    assert (target["id"], target["facts"]["other_platforms"]) == (
        store.digests["index"]["digest"],
        [other],
    )


def test_one_platform_of_a_pulled_index(store):
    name = store.load("upstream", "amd64", "arm64")
    run("docker", "push", name)
    run("docker", "rmi", name)
    run("docker", "pull", name)
    assert store.push(name, "--to", f"{store.repository}:mirror") == 0
    assert store.arrived("mirror") == "amd64"


def test_skopeo_sends_the_judged_platform(store):
    need_tool("skopeo")
    assert store.push(store.load("1", "amd64", "arm64"), "--platform=linux/arm64", "--skopeo") == 0
    described = run(
        "skopeo", "inspect", "--tls-verify=false", "--config", f"docker://{store.repository}:1"
    )
    assert json.loads(described)["architecture"] == "arm64"
